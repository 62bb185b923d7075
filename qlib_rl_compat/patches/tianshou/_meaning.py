"""Gives a call, or the name of an attribute, the meaning that it has in the caller's generation of tianshou."""

from __future__ import annotations

import sys

from qlib_rl_compat.patches._changes import assign
from qlib_rl_compat.policies.generation import is_qlib_program, means_04


def calling_module() -> str:
    """The module whose code called the patched method."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("qlib_rl_compat.patches."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def is_old_call() -> bool:
    """Whether the patched method was called with 0.4's meaning."""
    return means_04() and not calling_module().startswith("tianshou.")


def keep_old_name(cls: type, old: str, new: str) -> None:
    """In a Qlib program `old` stands for `new`. An object that 0.4 pickled answers to `new` too."""

    def read(self: object) -> object:
        state = vars(self)
        if new in state and is_qlib_program():
            return state[new]
        if old not in state:
            raise AttributeError(old)
        return state[old]

    def write(self: object, value: object) -> None:
        vars(self)[new if is_qlib_program() else old] = value

    assign(cls, old, property(read, write))
    assign(cls, new, _FromOldState(old))


class _FromOldState:
    """Asked only while the instance has no attribute of the new name."""

    def __init__(self, old: str) -> None:
        self._old = old

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is None or self._old not in vars(instance):
            raise AttributeError(self._old)
        return vars(instance)[self._old]
