"""Applies the table's rows, and remembers what became of each."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import multiprocessing
import os
import sys
import warnings
from functools import lru_cache
from types import TracebackType
from typing import Iterator, NamedTuple

from qlib_rl_compat import stack
from qlib_rl_compat.activation import switch
from qlib_rl_compat.activation.table import NEEDED_BY_LOAD, NEEDED_BY_WORKFLOW, PATCHES, Patch
from qlib_rl_compat.patches import _changes
from qlib_rl_compat.patches._upstream import ShapeError, UnknownCodeError

TRAINER = "qlib.rl.trainer"
TRIGGERS = {TRAINER, *(patch.trigger for patch in PATCHES)}
"""The modules whose import sets something off."""
_SWITCHED_OFF = f"switched off by {switch.VARIABLE}"


class Outcome(NamedTuple):
    """What became of a row, and why."""

    state: str
    """applied, skipped, failed, or pending until its module is imported."""
    detail: str = ""


_BY_NAME = {patch.name: patch for patch in PATCHES}
_outcomes: dict[str, Outcome] = {}
_faulty: set[str] = set()
"""The rows that should apply here, and cannot."""
_held_warnings: list[list[str]] = []
_too_old = lru_cache(maxsize=None)(stack.too_old)


@lru_cache(maxsize=None)
def selection() -> switch.Selection:
    """The rows that ``QLIB_RL_COMPAT`` selects, read once."""
    selected = switch.read()
    unknown = sorted(selected.excluded - _BY_NAME.keys())
    if unknown and multiprocessing.current_process().name == "MainProcess":  # a worker's parent has warned
        on = [patch.name for patch in PATCHES if patch.kind in selected.kinds and patch.name not in selected.excluded]
        _warn_once(" ".join(_no_such_row(name, on) for name in unknown))
    return selected


def _no_such_row(name: str, still_on: list[str]) -> str:
    """An unknown name is no error: its row may have been deleted since the user switched it off."""
    message = f"{switch.VARIABLE} names no such patch: {name}. That name is ignored."
    for similar in difflib.get_close_matches(name, still_on, n=1):
        message += f" The patch {similar} has a similar name, and is still on."
    return message


@lru_cache(maxsize=None)
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _needs(patch: Patch) -> list[Patch]:
    return [_BY_NAME[name] for name in patch.needs if stack.satisfies(_BY_NAME[name].condition)]


def _is_out(patch: Patch) -> bool:
    return outcome(patch).state in ("skipped", "failed")


def _cause(patch: Patch) -> Patch:
    """Of a row that is left out: the row that took it along, or itself."""
    return next((_cause(needed) for needed in _needs(patch) if _is_out(needed)), patch)


def outcome(patch: Patch) -> Outcome:
    """What became of a row, or what will when its module is imported."""
    if patch.name in _outcomes:
        return _outcomes[patch.name]
    if _too_old():
        return Outcome("skipped", _too_old()[0][0])
    if not stack.satisfies(patch.condition):
        return Outcome("skipped", f"not needed here (only where: {patch.condition})")
    if patch.kind not in selection().kinds or patch.name in selection().excluded:
        return Outcome("skipped", _SWITCHED_OFF)
    for needed in filter(_is_out, _needs(patch)):
        return Outcome("skipped", f"needs {needed.name}, which is not applied")
    return Outcome("pending", f"{patch.trigger} is not imported")


def _apply(patch: Patch) -> None:
    if outcome(patch).state != "pending":
        return
    _outcomes[patch.name] = Outcome("applied")  # already now, since its imports may set off rows that need it
    try:
        with _changes.applying(patch.name):
            getattr(importlib.import_module(f"qlib_rl_compat.patches.{patch.target}"), patch.name)()
    except ShapeError as error:
        result, is_fault = Outcome("skipped", str(error)), isinstance(error, UnknownCodeError) and patch.kind != "speed"
    except Exception as error:  # an ordinary backtest imports some of these modules, and must not fail on our account
        result, is_fault = Outcome("failed", f"{type(error).__name__}: {error}"), True
    else:
        if any(map(_is_out, _needs(patch))):  # its own imports set off a row that it needs, which stepped aside
            _withdraw(patch)
        return
    _outcomes[patch.name] = result
    _withdraw_dependants(patch)
    if is_fault:
        _faulty.add(patch.name)
        _warn(f"qlib-rl-compat did not apply {patch.name}: {result.detail}. Run `qlib-rl-compat doctor`.")


def _warn(message: str) -> None:
    if _held_warnings:
        _held_warnings[-1].append(message)
    else:
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextlib.contextmanager
def holding_warnings() -> Iterator[None]:
    """Warn of the rows that step aside only if the block ends without an error, which would say the same."""
    _held_warnings.append([])
    try:
        yield
    finally:
        messages = _held_warnings.pop()
    for message in messages:
        _warn(message)


def _withdraw(patch: Patch) -> None:
    _changes.undo(patch.name)
    _outcomes.pop(patch.name, None)
    _faulty.discard(patch.name)


def _withdraw_dependants(patch: Patch) -> None:
    """So that the order in which modules are imported does not matter."""
    for dependant in PATCHES:
        if patch.name in dependant.needs:
            _withdraw(dependant)
            _withdraw_dependants(dependant)


def before_import(module_name: str) -> None:
    """Apply the rows that must come before the module's own code. Raises ValueError if the switch rules it out."""
    selection()
    if _too_old():
        if module_name == "qlib.rl":
            _warn("qlib-rl-compat patches nothing here: {} Run: {}".format(*_too_old()[0]))
        return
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
    vital = [patch for patch in PATCHES if patch.vital and stack.satisfies(patch.vital)]
    refuse_without("Qlib's trainer", [patch for patch in vital if outcome(_cause(patch)).detail == _SWITCHED_OFF])


def refuse_without(purpose: str, patches: list[Patch]) -> None:
    """Raise ValueError if one of these rows is needed on this stack, and is left out."""
    for cause, fix in _too_old() if patches else ():
        raise ValueError(f"{purpose} cannot work here: {cause} Run: {fix}")
    for patch in patches:
        if stack.satisfies(patch.condition) and _is_out(patch):
            missing = _cause(patch)
            problem = f"{purpose} cannot work on this stack without the patch {missing.name}"
            detail = outcome(missing).detail
            if detail == _SWITCHED_OFF:
                raise ValueError(f"{problem}, which {switch.VARIABLE} leaves out. Unset that variable.")
            raise ValueError(f"{problem}, which is not applied: {detail}. Run: {stack.known_good_command()}")


def problems() -> list[tuple[str, str]]:
    """For ``doctor``: each row that should apply and cannot, with what will not work, and the fix."""
    found = []
    for faulty in (patch for patch in PATCHES if patch.name in _faulty):
        along = [patch for patch in PATCHES if patch is not faulty and _is_out(patch) and _cause(patch) is faulty]
        lost = [faulty, *(patch for patch in along if stack.satisfies(patch.condition))]
        lines = [f"The patch {faulty.name} is not applied: {outcome(faulty).detail}."]
        if any(patch.vital and stack.satisfies(patch.vital) for patch in lost):
            lines.append("Qlib's trainer will not work.")
        if any(patch.name in NEEDED_BY_WORKFLOW for patch in lost):
            lines.append("The commands train and evaluate will refuse to run.")
        if any(patch.name in NEEDED_BY_LOAD for patch in lost):
            lines.append("So will the function load.")
        lines += [f"Without {patch.name}: {patch.reason}" for patch in lost]
        found.append(("\n    ".join(lines), stack.known_good_command()))
    return found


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
