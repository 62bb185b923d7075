"""A quick yes for observations and actions that are plainly valid. Anything else gets Qlib's own verdict."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

import numpy as np

from qlib_rl_compat.envs.spaces import FAMILIES
from qlib_rl_compat.patching import require, wrap


def _in_box(space: Any, value: Any) -> bool:
    if type(value) is not np.ndarray or value.dtype != space.dtype or value.shape != space.shape:
        return False
    if not value.ndim:
        return bool(space.low.item() <= value.item() <= space.high.item())
    return bool(np.count_nonzero((value >= space.low) & (value <= space.high)) == value.size)


def _in_discrete(space: Any, value: Any) -> bool:
    if type(value) is not int:
        if not isinstance(value, (np.signedinteger, np.ndarray)) or value.ndim or value.dtype.kind != "i":
            return False
        if space.dtype != np.int64:
            return False
        value = int(value)
    start = int(getattr(space, "start", 0))
    return bool(start <= value < start + int(space.n))


def _in_dict(space: Any, value: Any) -> bool:
    parts = space.spaces
    return (
        type(value) is dict
        and len(value) == len(parts)
        and all(key in value and _plainly_contains(part, value[key]) for key, part in parts.items())
    )


# By exact class: a subclass may have a `contains` of its own.
_CHECKS = {
    (f"{package}.spaces.{name.lower()}", name): check
    for package in FAMILIES
    for name, check in (("Box", _in_box), ("Discrete", _in_discrete), ("Dict", _in_dict))
}


def _plainly_contains(space: Any, value: Any) -> bool:
    check = _CHECKS.get((type(space).__module__, type(space).__name__))
    return check is not None and check(space, value)


def make_cheap(module: ModuleType) -> None:
    require(module, "_gym_space_contains", "space", "x")

    @wrap(module, "_gym_space_contains")
    def contains(original: Callable[..., None], space: Any, x: Any) -> None:
        if not _plainly_contains(space, x):
            original(space, x)
