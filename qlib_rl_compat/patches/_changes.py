"""`wrap`, `replace` and `assign`, and the one record of what they have changed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Callable, Iterator

from qlib_rl_compat.patches import _upstream
from qlib_rl_compat.patches._upstream import Owner, ShapeError

_MISSING = object()


@dataclass
class _Change:
    undo: Callable[[], object]
    rows: set[str]
    source: object = None
    """What the rows asked for. Rows may share a change only by naming the same thing."""


applied: set[str] = set()
"""The rows in force. A function that several rows share asks here which of its parts to run."""
_changes: dict[str, _Change] = {}
_applying: list[str] = []


@contextlib.contextmanager
def applying(row: str) -> Iterator[None]:
    """Record the block's changes under `row`. If the block fails, all of them are taken back."""
    _applying.append(row)
    try:
        yield
    except BaseException:
        undo(row)
        raise
    finally:
        _applying.pop()
    applied.add(row)


def undo(row: str) -> None:
    """Take back a row's changes, except those that another row shares."""
    applied.discard(row)
    for label, change in reversed(list(_changes.items())):
        change.rows.discard(row)
        if not change.rows:
            _changes.pop(label).undo()


def changed() -> dict[str, list[str]]:
    """The full name of everything that is changed, with the rows that changed it."""
    return {label: sorted(change.rows) for label, change in sorted(_changes.items())}


def record(label: str, undo: Callable[[], object]) -> None:
    """Note a change that is no assignment of an attribute, and how to take it back."""
    _changes[label] = _Change(undo, {_applying[-1]})


def assign(owner: Owner, name: str, value: object) -> None:
    """Set an attribute of a class or module. Use it for what is new there, or is no function."""
    _change(owner, name, value, lambda _: value)


def wrap(owner: Owner, name: str, function: Callable[..., object]) -> None:
    """Have calls of ``owner.name`` go to `function`, which gets what was there as its first argument."""
    _change(owner, name, function, functools.partial(_wrapper, owner, name, function, True))


def replace(owner: Owner, name: str, function: Callable[..., object]) -> None:
    """Put `function` in the place of ``owner.name``, if that is the code which it was written against."""
    _upstream.require_known(owner, name)
    _change(owner, name, function, functools.partial(_wrapper, owner, name, function, False))


def _change(owner: Owner, name: str, source: object, make: Callable[[set[str]], object]) -> None:
    label = _upstream.label(owner, name)
    earlier = _changes.get(label)
    if earlier is not None:
        if earlier.source is not source:
            raise RuntimeError(f"{label} is changed by {', '.join(earlier.rows)}. Let one function serve both rows.")
        earlier.rows.add(_applying[-1])
        return
    rows = {_applying[-1]}
    before, after = vars(owner).get(name, _MISSING), make(rows)
    has_aliases = inspect.ismodule(owner) and getattr(before, "__module__", None) == owner.__name__

    def swap(old: object, new: object) -> None:
        if vars(owner).get(name, _MISSING) is old:  # a user's later assignment stays
            delattr(owner, name) if new is _MISSING else setattr(owner, name, new)
        if has_aliases:
            _rebind_aliases(name, old, new)

    swap(before, after)
    _changes[label] = _Change(lambda: swap(after, before), rows, source)


def _rebind_aliases(name: str, old: object, new: object) -> None:
    """Qlib's other modules, and a program that calls ``install()`` late, may have imported the function already."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(name) is old:
            setattr(module, name, new)


def _wrapper(owner: Owner, name: str, function: Callable[..., object], wraps: bool, rows: set[str]) -> object:
    current = _upstream.require(owner, name)
    _check_parameters(_upstream.label(owner, name), current, function, skip=wraps)

    def inherited(self: Any, *args: object, **kwargs: object) -> object:
        # Looked up at each call, so that a later assignment on a base class counts, and so does a mixin.
        return getattr(super(owner, self), name)(*args, **kwargs)

    original = current if name in vars(owner) else inherited
    patched = functools.partial(function, original) if wraps else function

    # Under upstream's name, so that it pickles as upstream's. Whoever still holds it after an undo gets the original.
    @functools.wraps(current)
    def wrapper(*args: object, **kwargs: object) -> object:
        return (patched if rows else original)(*args, **kwargs)

    return staticmethod(wrapper) if isinstance(inspect.getattr_static(owner, name), staticmethod) else wrapper


def _check_parameters(label: str, upstream: Callable[..., object], ours: Callable[..., object], skip: bool) -> None:
    """Callers may pass arguments by name, so ours must have upstream's names."""
    theirs = inspect.getfullargspec(inspect.unwrap(upstream))
    spec = inspect.getfullargspec(ours)
    names = spec.args[skip:]
    if not theirs.varargs and names != (theirs.args[: len(names)] if spec.varargs else theirs.args):
        raise ShapeError(f"{label} no longer takes ({', '.join(names)})")
