"""Attributes that are built when someone reads them. Until then, the shortcuts work on what they are made from.

Once built, the value is the only truth, so whatever its reader does to it has the usual effect.
"""

from __future__ import annotations

import copy
from typing import Any

from qlib_rl_compat.patches._changes import assign


class Lazy:
    built: Any = None

    def build(self) -> object:
        raise NotImplementedError

    def value(self) -> Any:
        """The same object each time."""
        if self.built is None:
            self.built = self.build()
        return self.built

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self.value(),)  # so that a pickle holds nothing of this package

    def __repr__(self) -> str:
        return repr(self.value())


def resolved(value: object) -> Any:
    """What a `Lazy` stands for. Anything else as it is."""
    return value.value() if isinstance(value, Lazy) else value


def unread(owner: object, name: str) -> Any:
    """The `Lazy` that an object holds under this name, if it is not built yet; otherwise None."""
    value = vars(owner).get(name)
    return value if isinstance(value, Lazy) and value.built is None else None


class _Attribute:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self._name not in vars(instance):
            raise AttributeError(self._name)
        return resolved(vars(instance)[self._name])

    def __set__(self, instance: object, value: object) -> None:
        vars(instance)[self._name] = value

    def __delete__(self, instance: object) -> None:
        del vars(instance)[self._name]


def allow_in(cls: type, *names: str) -> None:
    """Let these instance attributes of one of Qlib's classes hold a `Lazy`, and read as its value."""
    for name in names:
        assign(cls, name, _Attribute(name))
