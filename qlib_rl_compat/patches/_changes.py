"""The four ways in which a patch changes other people's code, and the one record of what they have changed.

A "row" is a patch, as it stands in ``activation/table.py``.

An upstream function gets one wrapper. Rows that change the same function name the same wrapper, which asks `applied`
which of them are in force.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, Callable, Iterator

from qlib_rl_compat.patches import _upstream
from qlib_rl_compat.patches._upstream import Owner, UnknownCodeError

Function = Callable[..., Any]

_MISSING = object()


@dataclass
class _Change:
    """One changed attribute."""

    undo: Callable[[], object]
    given: object = _MISSING
    """The function or value that the first row named. Further rows must name the same."""
    rows: set[str] = field(default_factory=set)
    function: Function | None = None
    """What stands in the place of an upstream function. Its docstring names the rows."""
    upstream_doc: str | None = None


applied: set[str] = set()
"""The rows in force."""
_changes: dict[str, _Change] = {}
"""By the full name of what was changed."""
_applying: list[str] = []
"""The rows whose functions are running. One row's imports may set off another."""


@contextlib.contextmanager
def applying(row: str) -> Iterator[None]:
    """Record the block's changes under `row`. A failure takes them all back."""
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
        if row in change.rows:
            change.rows.remove(row)
            _describe(change)
            if not change.rows:
                _changes.pop(label).undo()


def changed() -> dict[str, list[str]]:
    """The full name of everything that is changed, with the rows that changed it."""
    return {label: sorted(change.rows) for label, change in sorted(_changes.items())}


def record(label: str, undo: Callable[[], object]) -> None:
    """Note a change that is no assignment of an attribute, and how to take it back."""
    _changes[label] = _Change(undo, rows={_applying[-1]})


def assign(owner: Owner, name: str, value: object) -> None:
    """Set an attribute of a class or module. Use it for what is new there, or is no function."""
    _change(owner, name, value, lambda: value)


def wrap(owner: Owner, name: str, function: Function) -> None:
    """Have calls of ``owner.name`` go to `function`, which gets what was there as its first argument."""
    _check_parameters(owner, name, function, takes_original=True)
    _redirect(owner, name, function, takes_original=True)


def replace(owner: Owner, name: str, function: Function) -> None:
    """Put `function` in the place of ``owner.name``, if that is the code which it was written against."""
    _upstream.require_known(owner, name)
    _check_parameters(owner, name, function)
    if isinstance(owner, type):
        _change(owner, name, function, lambda: _named_as_upstream(owner, name, _copy_of(function)))
    else:
        _redirect(owner, name, function)


def decorate(owner: Owner, name: str, decorator: Callable[[Function], Function]) -> None:
    """Put ``decorator(owner.name)`` in its place. Unlike `wrap`, this adds one frame to a call, and not two.

    Use it for what runs at every step, or lies between a user's script and a user's simulator.
    """

    def make() -> object:
        wrapper = decorator(_original(owner, name))
        _check_parameters(owner, name, wrapper)
        return _named_as_upstream(owner, name, wrapper)

    _change(owner, name, decorator, make)


def _redirect(owner: Owner, name: str, function: Function, takes_original: bool = False) -> None:
    """Have calls of ``owner.name`` go to `function`. Whoever still holds it after an undo gets the original."""
    original = _original(owner, name)
    target = functools.partial(function, original) if takes_original else function

    def wrapper(*args: object, **kwargs: object) -> object:
        return (target if change.rows else original)(*args, **kwargs)

    change = _change(owner, name, function, lambda: _named_as_upstream(owner, name, wrapper))


def _change(owner: Owner, name: str, given: object, make: Callable[[], object]) -> _Change:
    """Set ``owner.name`` to what `make` returns, unless another row has done so with the same `given` object."""
    label = _upstream.label(owner, name)
    if label not in _changes:
        before = getattr(owner, name, None)
        after = make()
        change = _changes[label] = _Change(_swap(owner, name, after), given)
        function = getattr(after, "__func__", after)
        if type(function) is FunctionType and before is not None and hasattr(function, "__wrapped__"):
            change.function = function
            change.upstream_doc = inspect.getdoc(before)
    change = _changes[label]
    if change.given is not given:
        raise RuntimeError(f"{label} is changed by {', '.join(sorted(change.rows))} already. Share its wrapper.")
    change.rows.add(_applying[-1])
    _describe(change)
    return change


def _describe(change: _Change) -> None:
    """Have ``help`` on a changed function name the rows, and the file that holds their code."""
    if change.function is None:
        return
    paragraphs = [change.upstream_doc] if change.upstream_doc else []
    if change.rows:
        code = getattr(change.given, "__code__", change.function.__code__)
        paragraphs.append(
            f"Changed by qlib-rl-compat: {', '.join(sorted(change.rows))}.\n"
            f"The code is at {code.co_filename}:{code.co_firstlineno}."
        )
    change.function.__doc__ = "\n\n".join(paragraphs) or None


def _named_as_upstream(owner: Owner, name: str, function: Function) -> object:
    """Give `function` the name and signature of ``owner.name``, so that it pickles as upstream's."""
    functools.update_wrapper(function, getattr(owner, name))
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    return staticmethod(function) if is_static else function


def _copy_of(function: Function) -> Function:
    """A function that can take upstream's name, while the given one keeps its own."""
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _original(owner: Owner, name: str) -> Function:
    """What ``owner.name`` runs now. Raises UnknownCodeError if there is no such function."""

    def inherited(self: Any, *args: object, **kwargs: object) -> object:
        # Looked up at each call, so that a later assignment on a base class counts, and so does a mixin.
        return getattr(super(owner, self), name)(*args, **kwargs)

    current: Function = _upstream.require(owner, name)
    return current if name in vars(owner) else inherited


def _swap(owner: Owner, name: str, after: object) -> Callable[[], None]:
    """Set the attribute, and return how to take that back."""
    before = vars(owner).get(name, _MISSING)
    has_aliases = inspect.ismodule(owner) and getattr(before, "__module__", None) == owner.__name__

    def swap(old: object, new: object) -> None:
        if vars(owner).get(name, _MISSING) is old:  # a user's later assignment stays
            if new is _MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, new)
        if has_aliases:
            _rebind_aliases(name, old, new)

    swap(before, after)
    return lambda: swap(after, before)


def _rebind_aliases(name: str, old: object, new: object) -> None:
    """Qlib's other modules, and a program that calls ``install()`` late, may have imported the function already."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(name) is old:
            setattr(module, name, new)


def _check_parameters(owner: Owner, name: str, ours: Function, takes_original: bool = False) -> None:
    """Callers may pass arguments by name, so ours must have upstream's names."""
    theirs = inspect.getfullargspec(inspect.unwrap(_upstream.require(owner, name)))
    spec = inspect.getfullargspec(ours)
    names = spec.args[1:] if takes_original else spec.args
    expected = theirs.args[: len(names)] if spec.varargs else theirs.args
    if not theirs.varargs and names != expected:
        raise UnknownCodeError(f"{_upstream.label(owner, name)} no longer takes ({', '.join(names)})")
    unknown = [keyword for keyword in theirs.kwonlyargs if keyword not in (*names, *spec.kwonlyargs)]
    if unknown and not spec.varkw:
        raise UnknownCodeError(f"{_upstream.label(owner, name)} now also takes ({', '.join(unknown)})")
