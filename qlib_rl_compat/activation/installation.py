"""Switching the patches on and off in a running program."""

from __future__ import annotations

import importlib
import sys

from qlib_rl_compat.activation import hook, loader, registry
from qlib_rl_compat.activation.table import NEEDED_BY_LOAD, NEEDED_BY_WORKFLOW, PATCHES
from qlib_rl_compat.envs.workers import startup_calls


def install() -> None:
    """Patch the modules that are imported already, and have the others patched when they are."""
    if hook.PatchFinder not in sys.meta_path:
        registry.selection.cache_clear()
    if not registry.selection().kinds:
        return
    if registry.TRAINER in sys.modules:
        registry.check_before_training()
    hook.add_finders()
    startup_calls.add(install)
    loader.catch_up()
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
    startup_calls.discard(install)
    registry.withdraw_all()


def require_for_workflow(command: str) -> None:
    """Install the patches, and raise ValueError if one that the workflow needs on this stack is not applied."""
    install()
    names = NEEDED_BY_LOAD if command == "load" else NEEDED_BY_WORKFLOW
    needed = [patch for patch in PATCHES if patch.name in names]
    registry.refuse_without(command, needed)
    with registry.holding_warnings():
        for patch in needed:  # only then is it known whether a row steps aside
            importlib.import_module(patch.trigger)
        registry.refuse_without(command, needed)
