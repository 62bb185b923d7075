"""`wrap`, `replace` and `assign`, and the one record of what they have changed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, Callable, Iterator, NamedTuple

from qlib_rl_compat.patches import _upstream
from qlib_rl_compat.patches._upstream import Owner, UnknownCodeError

_MISSING = object()


class _Layer(NamedTuple):
    """What one row does to a function."""

    function: Callable[..., object]
    wraps: bool
    depth: int


@dataclass
class _Change:
    undo: Callable[[], object]
    rows: set[str] = field(default_factory=set)
    value: object = _MISSING
    """What was assigned. Rows may share an assignment only by naming the same thing."""
    stack: _Stack | None = None


class _Stack:
    """The rows' functions around one upstream function. Their order does not depend on when they were applied.

    A replacement is innermost. A row lies outside the rows that it needs, and otherwise the first name is outermost.
    """

    def __init__(self, original: Callable[..., object]) -> None:
        self.layers: dict[str, _Layer] = {}
        self.outermost = self._original = original

    def compose(self) -> None:
        by_name = [self.layers[row] for row in sorted(self.layers, reverse=True)]
        inside_out = sorted(by_name, key=lambda layer: (layer.wraps, layer.depth))
        call = self._original
        for function, wraps in {layer.function: layer.wraps for layer in inside_out}.items():
            call = functools.partial(function, call) if wraps else function
        self.outermost = call


applied: set[str] = set()
"""The rows in force."""
_changes: dict[str, _Change] = {}
_applying: list[tuple[str, int]] = []


@contextlib.contextmanager
def applying(row: str, depth: int = 0) -> Iterator[None]:
    """Record the block's changes under `row`, which ends a chain of `depth` needs. A failure takes them all back."""
    _applying.append((row, depth))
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
        if change.stack and change.stack.layers.pop(row, None):
            change.stack.compose()
        if not change.rows:
            _changes.pop(label).undo()


def changed() -> dict[str, list[str]]:
    """The full name of everything that is changed, with the rows that changed it."""
    return {label: sorted(change.rows) for label, change in sorted(_changes.items())}


def record(label: str, undo: Callable[[], object]) -> None:
    """Note a change that is no assignment of an attribute, and how to take it back."""
    _changes[label] = _Change(undo, {_applying[-1][0]})


def assign(owner: Owner, name: str, value: object) -> None:
    """Set an attribute of a class or module. Use it for what is new there, or is no function."""
    label = _upstream.label(owner, name)
    if label not in _changes:
        _changes[label] = _Change(_swap(owner, name, value), value=value)
    if _changes[label].value is not value:
        raise _conflict(label)
    _changes[label].rows.add(_applying[-1][0])


def wrap(owner: Owner, name: str, function: Callable[..., object]) -> None:
    """Have calls of ``owner.name`` go to `function`, which gets what was there as its first argument."""
    _add_layer(owner, name, function, wraps=True)


def replace(owner: Owner, name: str, function: Callable[..., object]) -> None:
    """Put `function` in the place of ``owner.name``, if that is the code which it was written against."""
    _upstream.require_known(owner, name)
    if isinstance(owner, type):
        decorate(owner, name, lambda original: _copy_of(function))
    else:
        _add_layer(owner, name, function, wraps=False)


def decorate(owner: Owner, name: str, decorator: Callable[[Callable[..., Any]], Callable[..., object]]) -> None:
    """Put ``decorator(owner.name)`` in its place. Unlike `wrap`, this adds one frame to a call, and not two.

    Use it for what runs at every step, or lies between a user's script and a user's simulator.
    """
    label = _upstream.label(owner, name)
    if label not in _changes:
        current = _upstream.require(owner, name)
        wrapper = decorator(_original(owner, name))
        _check_parameters(label, current, wrapper, skip=False)
        functools.update_wrapper(wrapper, current)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        _changes[label] = _Change(_swap(owner, name, staticmethod(wrapper) if is_static else wrapper), value=decorator)
    if _changes[label].value is not decorator:
        raise _conflict(label)
    _changes[label].rows.add(_applying[-1][0])


def _copy_of(function: Any) -> Callable[..., object]:
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _original(owner: Owner, name: str) -> Callable[..., Any]:
    def inherited(self: Any, *args: object, **kwargs: object) -> object:
        # Looked up at each call, so that a later assignment on a base class counts, and so does a mixin.
        return getattr(super(owner, self), name)(*args, **kwargs)

    return getattr(owner, name) if name in vars(owner) else inherited


def _conflict(label: str) -> RuntimeError:
    return RuntimeError(f"{label} is changed by {', '.join(sorted(_changes[label].rows))} already.")


def _add_layer(owner: Owner, name: str, function: Callable[..., object], wraps: bool) -> None:
    label, (row, depth) = _upstream.label(owner, name), _applying[-1]
    _check_parameters(label, _upstream.require(owner, name), function, skip=wraps)
    if label not in _changes:
        _changes[label] = _start_stack(owner, name)
    stack = _changes[label].stack
    if stack is None or not (wraps or all(layer.wraps for layer in stack.layers.values())):
        raise _conflict(label)
    _changes[label].rows.add(row)
    stack.layers[row] = _Layer(function, wraps, depth)
    stack.compose()


def _start_stack(owner: Owner, name: str) -> _Change:
    current = getattr(owner, name)
    stack = _Stack(_original(owner, name))

    # Under upstream's name, so that it pickles as upstream's. Whoever still holds it after an undo gets the original.
    @functools.wraps(current)
    def wrapper(*args: object, **kwargs: object) -> object:
        return stack.outermost(*args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    return _Change(_swap(owner, name, staticmethod(wrapper) if is_static else wrapper), stack=stack)


def _swap(owner: Owner, name: str, after: object) -> Callable[[], None]:
    """Set the attribute, and return how to take that back."""
    before = vars(owner).get(name, _MISSING)
    has_aliases = inspect.ismodule(owner) and getattr(before, "__module__", None) == owner.__name__

    def swap(old: object, new: object) -> None:
        if vars(owner).get(name, _MISSING) is old:  # a user's later assignment stays
            delattr(owner, name) if new is _MISSING else setattr(owner, name, new)
        if has_aliases:
            _rebind_aliases(name, old, new)

    swap(before, after)
    return lambda: swap(after, before)


def _rebind_aliases(name: str, old: object, new: object) -> None:
    """Qlib's other modules, and a program that calls ``install()`` late, may have imported the function already."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get(name) is old:
            setattr(module, name, new)


def _check_parameters(label: str, upstream: Callable[..., object], ours: Callable[..., object], skip: bool) -> None:
    """Callers may pass arguments by name, so ours must have upstream's names."""
    theirs = inspect.getfullargspec(inspect.unwrap(upstream))
    spec = inspect.getfullargspec(ours)
    names = spec.args[skip:]
    if not theirs.varargs and names != (theirs.args[: len(names)] if spec.varargs else theirs.args):
        raise UnknownCodeError(f"{label} no longer takes ({', '.join(names)})")
