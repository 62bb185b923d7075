"""gym's and gymnasium's spaces: unrelated classes with the same names and attributes."""

from __future__ import annotations

import importlib
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gym import Space

FAMILIES = ("gym", "gymnasium")
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple", "Text")


@lru_cache(maxsize=None)
def _classify(cls: type) -> tuple[str, str]:
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if package in FAMILIES and base.__name__ in (*_KINDS, "Space"):
            return package, base.__name__
    return "", ""


def family(space: Space) -> str:
    """gym or gymnasium; empty for what is no space."""
    return _classify(space.__class__)[0]


def kind(space: Space) -> str:
    """Box, Discrete and so on, whichever the family."""
    return _classify(space.__class__)[1]


def convert(space: Space, target: str) -> Space:
    """The same space in the `target` family."""
    if family(space) == target:
        return space
    name = kind(space)
    if name not in _KINDS:
        raise TypeError(f"{space!r} cannot be turned into a {target} space. Use one of {', '.join(_KINDS)}.")
    cls = getattr(importlib.import_module(f"{target}.spaces"), name)
    if name == "Box":
        return cls(space.low, space.high, space.shape, space.dtype)
    if name == "Discrete":
        return cls(int(space.n), start=int(getattr(space, "start", 0)))
    if name == "MultiDiscrete":
        return cls(space.nvec, dtype=space.dtype)
    if name == "MultiBinary":
        return cls(space.n)
    if name == "Dict":
        return cls([(key, convert(part, target)) for key, part in space.spaces.items()])
    if name == "Tuple":
        return cls([convert(part, target) for part in space.spaces])
    characters = space.character_set if hasattr(space, "character_set") else space.charset
    return cls(space.max_length, min_length=space.min_length, charset=characters)


def with_dtypes(observation: object, space: Space) -> object:
    """The observation's arrays in their spaces' dtypes, as tianshou's shared memory holds them."""
    if kind(space) == "Dict" and type(observation) is dict:
        return {key: with_dtypes(part, space.spaces.get(key)) for key, part in observation.items()}
    if isinstance(observation, np.ndarray) and kind(space) in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        return observation.astype(space.dtype, copy=False)
    return observation
