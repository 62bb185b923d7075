"""Applies the table's patches and remembers what became of each."""

from __future__ import annotations

import importlib
import sys
import warnings
from functools import lru_cache
from types import ModuleType

from qlib_rl_compat import patching, stack
from qlib_rl_compat.activation import hook, switch
from qlib_rl_compat.activation.table import PATCHES, Patch

_BY_NAME = {patch.name: patch for patch in PATCHES}
_outcomes: dict[str, tuple[str, str]] = {}
_selection = lru_cache(maxsize=None)(switch.read)


def _obstacle(patch: Patch) -> str:
    """Why the patch is not wanted in this process; empty if it is."""
    if patch.kind not in _selection().kinds or patch.name in _selection().excluded:
        return f"switched off by {switch.VARIABLE}"
    if patch.condition and not stack.satisfies(patch.condition):
        return f"not needed here (only where: {patch.condition})"
    for name in patch.needs:
        if _obstacle(_BY_NAME[name]) or _outcomes.get(name, ("applied", ""))[0] != "applied":
            return f"needs {name}, which is not applied"
    return ""


def is_target(module_name: str) -> bool:
    return any(patch.target == module_name for patch in PATCHES)


def outcome(patch: Patch) -> tuple[str, str]:
    """``(state, detail)``; the state is applied, skipped, failed, or pending until the target is imported."""
    if patch.name in _outcomes:
        return _outcomes[patch.name]
    obstacle = _obstacle(patch)
    return ("skipped", obstacle) if obstacle else ("pending", f"{patch.target} is not imported")


def _apply(patch: Patch, module: ModuleType) -> None:
    obstacle = _obstacle(patch)
    if obstacle:
        _outcomes[patch.name] = ("skipped", obstacle)
        return
    module_name, function_name = patch.function.split(":")
    try:
        getattr(importlib.import_module(f"qlib_rl_compat.{module_name}"), function_name)(module)
    except patching.ShapeError as error:
        _outcomes[patch.name] = ("skipped", str(error))
    except Exception as error:
        # An ordinary Qlib backtest imports some of these modules, and must not fail on our account.
        _outcomes[patch.name] = ("failed", f"{type(error).__name__}: {error}")
        warnings.warn(
            f"qlib-rl-compat could not apply {patch.name} ({error!r}). Run `qlib-rl-compat doctor`.",
            RuntimeWarning,
            stacklevel=2,
        )
    else:
        _outcomes[patch.name] = ("applied", "")
        patching.applied.add(patch.name)


def before_import(module: ModuleType) -> None:
    if module.__name__ == "qlib.rl.utils.finite_env":
        stack.warn_if_unknown()
    for patch in PATCHES:
        if patch.target == module.__name__ and patch.before:
            _apply(patch, module)


def after_import(module: ModuleType) -> None:
    for patch in PATCHES:
        if patch.target == module.__name__ and not patch.before:
            _apply(patch, module)


def _adopt_orphans() -> None:
    """A failed import leaves finished submodules behind, which their re-imported package would not know."""
    for name in list(sys.modules):
        if name.startswith("qlib.rl.") and name.rpartition(".")[0] not in sys.modules:
            parent, _, child = name.rpartition(".")
            setattr(importlib.import_module(parent), child, sys.modules[name])


def install() -> None:
    if hook.PatchFinder not in sys.meta_path:
        _selection.cache_clear()
    if not _selection().kinds:
        return
    hook.add_finders()
    for patch in PATCHES:
        if patch.name not in _outcomes and patch.target in sys.modules:
            _apply(patch, sys.modules[patch.target])
    if "qlib.rl.utils.finite_env" in sys.modules:
        stack.warn_if_unknown()
    _adopt_orphans()


def require(purpose: str, *names: str) -> None:
    """Install the patches, and raise ValueError if the switch leaves out a named row that this stack needs."""
    install()
    for name in names:
        obstacle = _obstacle(_BY_NAME[name])
        if obstacle and not obstacle.startswith("not needed"):
            raise ValueError(f"{purpose} needs the patch {name}, which {switch.VARIABLE} leaves out. Unset it.")
