"""Applies the table's rows, and remembers what became of each."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from functools import lru_cache
from types import TracebackType
from typing import NamedTuple

from qlib_rl_compat import stack
from qlib_rl_compat.activation import switch
from qlib_rl_compat.activation.table import PATCHES, Patch
from qlib_rl_compat.patches import _changes
from qlib_rl_compat.patches._upstream import ShapeError, UnknownCodeError

TRAINER = "qlib.rl.trainer"
_SWITCHED_OFF = f"switched off by {switch.VARIABLE}"


class Outcome(NamedTuple):
    state: str
    """applied, skipped, failed, or pending until its module is imported."""
    detail: str = ""


_BY_NAME = {patch.name: patch for patch in PATCHES}
_outcomes: dict[str, Outcome] = {}
selection = lru_cache(maxsize=None)(switch.read)


def _obstacle(patch: Patch) -> str:
    """Why a row that this stack needs cannot be applied; empty if it can."""
    if patch.kind not in selection().kinds or patch.name in selection().excluded:
        return _SWITCHED_OFF
    for needed in map(_BY_NAME.__getitem__, patch.needs):
        if stack.satisfies(needed.condition) and outcome(needed).state in ("skipped", "failed"):
            return f"needs {needed.name}, which is not applied"
    return ""


def outcome(patch: Patch) -> Outcome:
    """What became of a row, or what will when its module is imported."""
    if patch.name in _outcomes:
        return _outcomes[patch.name]
    if not stack.satisfies(patch.condition):
        return Outcome("skipped", f"not needed here (only where: {patch.condition})")
    obstacle = _obstacle(patch)
    return Outcome("skipped", obstacle) if obstacle else Outcome("pending", f"{patch.trigger} is not imported")


def _apply(patch: Patch) -> None:
    if outcome(patch).state != "pending":
        return
    _outcomes[patch.name] = Outcome("applied")  # already now, since its imports may set off rows that need it
    try:
        with _changes.applying(patch.name):
            getattr(importlib.import_module(f"qlib_rl_compat.patches.{patch.target}"), patch.name)()
        return
    except ShapeError as error:
        result, matters = Outcome("skipped", str(error)), isinstance(error, UnknownCodeError) and patch.kind != "speed"
    except Exception as error:  # an ordinary backtest imports some of these modules, and must not fail on our account
        result, matters = Outcome("failed", f"{type(error).__name__}: {error}"), True
    _outcomes[patch.name] = result
    _withdraw_dependants(patch)
    if matters:
        message = f"qlib-rl-compat did not apply {patch.name}: {result.detail}. Run `qlib-rl-compat doctor`."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _withdraw(patch: Patch) -> None:
    _changes.undo(patch.name)
    _outcomes.pop(patch.name, None)


def _withdraw_dependants(patch: Patch) -> None:
    """So that the order in which modules are imported does not matter."""
    for dependant in PATCHES:
        if patch.name in dependant.needs:
            _withdraw(dependant)
            _withdraw_dependants(dependant)


def is_trigger(module_name: str) -> bool:
    """Whether importing this module sets anything off."""
    return module_name == TRAINER or any(patch.trigger == module_name for patch in PATCHES)


def before_import(module_name: str) -> None:
    """Apply the rows that must come before the module's own code. Raises ValueError if the switch rules it out."""
    selection()
    if module_name == TRAINER:
        check_before_training()
    for patch in PATCHES:
        if patch.trigger == module_name:
            _withdraw(patch)  # the module is being reloaded
            if patch.before:
                _apply(patch)


def after_import(module_name: str) -> None:
    """Apply the rows that have waited for this module."""
    for patch in PATCHES:
        if patch.trigger == module_name:
            _apply(patch)
    if os.environ.get(switch.VARIABLE) and _left_out() and not isinstance(sys.excepthook, _Reminder):
        sys.excepthook = _Reminder()


def check_before_training() -> None:
    """Raise ValueError if the switch leaves out a row that nothing can train without."""
    stack.warn_if_unknown()
    refuse_without("Qlib's trainer", [patch for patch in PATCHES if patch.vital and stack.satisfies(patch.vital)])


def refuse_without(purpose: str, patches: list[Patch]) -> None:
    """Raise ValueError if one of these rows is needed on this stack, and is left out."""
    for patch in patches:
        if stack.satisfies(patch.condition) and _obstacle(patch):
            raise ValueError(
                f"{purpose} cannot work on this stack without the patch {patch.name}, which {switch.VARIABLE} leaves "
                f"out{'' if _obstacle(patch) == _SWITCHED_OFF else f' (it {_obstacle(patch)})'}. Unset that variable."
            )


def _left_out() -> list[str]:
    """The rows whose absence may cause an error."""
    return [patch.name for patch in PATCHES if patch.kind != "speed" and outcome(patch).detail == _SWITCHED_OFF]


class _Reminder:
    """Follows the traceback of an uncaught error, which may be the one that a row left out would have cured."""

    def __init__(self) -> None:
        self.previous = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        self.previous(kind, error, traceback)
        if isinstance(error, Exception) and switch.VARIABLE not in str(error):
            names = ", ".join(_left_out())
            print(f"{switch.VARIABLE} leaves out {names}. If that is the cause, unset it.", file=sys.stderr)


def withdraw_all() -> None:
    """Take back every row."""
    for patch in PATCHES:
        _withdraw(patch)
    if isinstance(sys.excepthook, _Reminder):
        sys.excepthook = sys.excepthook.previous
