"""The few tools that every patch is written with."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from typing import Any, Callable, Iterator, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

applied: set[str] = set()
"""The names of the patches in force."""


class ShapeError(Exception):
    """A patch's target is missing or has another signature, so the patch is skipped."""


def require(owner: Any, path: str, *parameters: str) -> Any:
    """Return ``owner.path``, which must exist and, if `parameters` are given, take exactly those.

    Call this for everything a patch touches before it changes anything.
    """
    found = owner
    for part in path.split("."):
        if not hasattr(found, part):
            raise ShapeError(f"{owner.__name__}.{path} does not exist in this release")
        found = getattr(found, part)
    if parameters and tuple(inspect.signature(found).parameters) != parameters:
        raise ShapeError(f"{owner.__name__}.{path} no longer takes ({', '.join(parameters)})")
    return found


def replace(owner: Any, name: str) -> Callable[[Function], Function]:
    """Decorator: the function becomes ``owner.name``, under that name, so that it pickles as upstream's."""

    def decorate(function: Function) -> Function:
        if hasattr(owner, name):
            original = getattr(owner, name)
            functools.update_wrapper(function, original)
            if inspect.ismodule(owner) and getattr(original, "__module__", None) == owner.__name__:
                _rebind_aliases(name, original, function)
        setattr(owner, name, function)
        return function

    return decorate


def _rebind_aliases(name: str, original: Any, function: Any) -> None:
    """After a late ``install()``, Qlib's other modules and the user's notebook have imported the function already."""
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in ("qlib", "__main__") and module and vars(module).get(name) is original:
            setattr(module, name, function)


def wrap(owner: Any, name: str) -> Callable[[Function], Function]:
    """Decorator: as `replace`, and the function gets what it replaces as its first argument."""

    def decorate(function: Function) -> Function:
        original = getattr(owner, name)

        @replace(owner, name)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        return function

    return decorate


@contextlib.contextmanager
def shadowing(instance: Any, name: str, value: Any) -> Iterator[None]:
    """Give one object its own `name` for the length of a block."""
    attributes, missing = vars(instance), object()
    previous = attributes.get(name, missing)
    attributes[name] = value
    try:
        yield
    finally:
        if previous is missing:
            attributes.pop(name, None)
        else:
            attributes[name] = previous
