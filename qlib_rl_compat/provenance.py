"""Whether code is a library's own or a user's, as far as that can be checked exactly."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Iterator

_LIBRARIES = {"qlib", "tianshou", "torch", "gym", "gymnasium", "numba", "cachetools", "qlib_rl_compat"}
_STANDARD = {"builtins", "abc", "typing", "typing_extensions", "warnings", "contextlib", "collections"}
_CACHED = type(functools.lru_cache(print))


def layers(value: object) -> Iterator[object]:
    """A method's function, then each function that it wraps."""
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    while value is not None:
        yield value
        value = getattr(value, "__wrapped__", None)


def is_library_code(value: object) -> bool:
    """Whether a function, and all that it wraps, was compiled in one of the libraries. A copied name does not count."""
    for layer in layers(value):
        home = layer.__globals__.get("__name__") if type(layer) is FunctionType else type(layer).__module__
        package = str(home).partition(".")[0]
        if package not in _LIBRARIES and package not in _STANDARD and type(layer) is not _CACHED:
            return False
    return True


def runs_library_code_only(thing: object) -> bool:
    """Whether no method of a class or an instance is a user's: in a subclass, on a class or on the instance."""
    cls = thing if isinstance(thing, type) else type(thing)
    if thing is not cls and any(callable(getattr(cls, name, None)) for name in getattr(thing, "__dict__", ())):
        return False
    return cls.__module__.partition(".")[0] in _LIBRARIES and all(
        is_library_code(member)
        for base in cls.__mro__
        for member in vars(base).values()
        if (callable(member) or hasattr(member, "__get__")) and not isinstance(member, type)
    )
