"""DataFrames that are built when someone reads them. Until then, the fast paths work on what they are made from.

Once built, a frame is the only truth, so whatever its reader does to it has the usual effect.
"""

from __future__ import annotations

import copy
from typing import Any, Iterator


class Deferred:
    built: Any = None

    def build(self) -> Any:
        raise NotImplementedError

    def frame(self) -> Any:
        if self.built is None:
            self.built = self.build()
        return self.built

    def __reduce__(self) -> Any:
        return copy.copy, (self.frame(),)  # So a pickle holds a DataFrame and nothing of this package.

    def __repr__(self) -> str:
        return repr(self.frame())


def resolved(value: Any) -> Any:
    return value.frame() if isinstance(value, Deferred) else value


def unread(owner: Any, name: str) -> Any:
    """The `Deferred` that an object or a named tuple holds under this name, if it is not built yet."""
    if isinstance(owner, tuple):
        fields = getattr(owner, "_fields", ())
        value = tuple.__getitem__(owner, fields.index(name)) if name in fields else None
    else:
        value = getattr(owner, "__dict__", {}).get(name)
    return value if isinstance(value, Deferred) and value.built is None else None


class FrameAttribute:
    """An attribute of one of Qlib's classes that may hold a `Deferred`, and always reads as a DataFrame."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if self._name not in vars(instance):
            raise AttributeError(self._name)
        return resolved(vars(instance)[self._name])

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


def assign(instance: Any, name: str, value: Deferred) -> None:
    """Set the attribute; to the frame itself if a subclass has made something else of it."""
    can_wait = type(getattr(type(instance), name, None)) is FrameAttribute
    setattr(instance, name, value if can_wait else value.frame())


def deferring_state(state_class: Any) -> Any:
    """A subclass of SAOEState that may hold deferred tables, and shows DataFrames however it is read."""

    def table(name: str) -> property:
        position = state_class._fields.index(name)
        return property(lambda self: resolved(tuple.__getitem__(self, position)))

    class SAOEState(state_class):
        __slots__ = ()

        history_exec = table("history_exec")
        history_steps = table("history_steps")

        def __iter__(self) -> Iterator[Any]:
            return map(resolved, tuple.__iter__(self))

        def __getitem__(self, key: Any) -> Any:
            return tuple(self)[key]

        def __reduce__(self) -> Any:
            return state_class, tuple(self)

    return SAOEState
