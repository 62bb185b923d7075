"""Switching the patches on and off in a running program."""

from __future__ import annotations

import importlib
import sys

from qlib_rl_compat.activation import hook, registry
from qlib_rl_compat.activation.table import PATCHES
from qlib_rl_compat.envs import startup


def install() -> None:
    """Patch the modules that are imported already, and have the others patched when they are."""
    if hook.PatchFinder not in sys.meta_path:
        registry.selection.cache_clear()
    if not registry.selection().kinds:
        return
    if registry.TRAINER in sys.modules:
        registry.check_before_training()
    hook.add_finders()
    startup.calls.add(install)
    # tianshou first: a patch of Qlib may import a module that needs ``tianshou.policy``.
    for trigger in sorted({patch.trigger for patch in PATCHES} & set(sys.modules), key=lambda n: (n != "tianshou", n)):
        registry.after_import(trigger)
    _adopt_orphans()


def _adopt_orphans() -> None:
    """A failed import leaves finished submodules behind, which their re-imported package would not know."""
    for name in list(sys.modules):
        if name.startswith("qlib.rl.") and name.rpartition(".")[0] not in sys.modules:
            parent, _, child = name.rpartition(".")
            setattr(importlib.import_module(parent), child, sys.modules[name])


def uninstall() -> None:
    """The reverse of `install`."""
    hook.remove_finders()
    startup.calls.discard(install)
    registry.withdraw_all()


def require(purpose: str, *names: str) -> None:
    """Install the patches, and raise ValueError if the switch leaves out a named row that this stack needs."""
    install()
    registry.refuse_without(purpose, [patch for patch in PATCHES if patch.name in names])
