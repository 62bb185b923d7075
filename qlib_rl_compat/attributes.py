"""Giving an object a stand-in for an attribute within a block, and the error for one that was never called."""

from __future__ import annotations

import contextlib
from typing import Iterator


@contextlib.contextmanager
def shadowing(instance: object, name: str, value: object) -> Iterator[None]:
    """Give `instance` its own `name` inside the block. A value that the block itself assigns is kept."""
    attributes, missing = vars(instance), object()
    previous = attributes.get(name, missing)
    attributes[name] = value
    try:
        yield
    finally:
        if attributes.get(name, missing) is value:
            if previous is missing:
                del attributes[name]
            else:
                attributes[name] = previous


def never_called(name: str, caller: str, rows: str) -> RuntimeError:
    """The error for a stand-in that upstream's code, which must have changed, did not call.

    Args:
        name: The method that was shadowed.
        caller: The upstream code that is known to call it.
        rows: The patches that rely on that.
    """
    return RuntimeError(
        f"{caller} did not call {name}, on which qlib-rl-compat relies ({rows}), so the result would be wrong. "
        "It is not the code that this package was written against. Run `qlib-rl-compat doctor`."
    )
