"""Changing one object for the length of a block."""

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
