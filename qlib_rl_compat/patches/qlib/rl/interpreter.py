"""A quick yes for observations and actions that are plainly valid. Anything else gets Qlib's own verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

import numpy as np
from qlib.rl import interpreter as upstream

from qlib_rl_compat.envs.spaces import FAMILIES
from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known

if TYPE_CHECKING:
    from gym import spaces


def cheap_validation() -> None:
    def contains(original: Callable[..., None], space: spaces.Space, x: object) -> None:
        # Qlib's function calls itself for a space's parts, so a user's replacement must be reached from there.
        if upstream._gym_space_contains is not installed or not _plainly_contains(space, x):
            original(space, x)

    require_known(upstream, "_gym_space_contains")
    wrap(upstream, "_gym_space_contains", contains)
    installed = upstream._gym_space_contains


def _in_box(space: spaces.Box, value: object) -> bool:
    if type(value) is not np.ndarray or value.dtype != space.dtype or value.shape != space.shape:
        return False
    if not value.ndim:
        return bool(space.low.item() <= value.item() <= space.high.item())
    return bool(np.count_nonzero((value >= space.low) & (value <= space.high)) == value.size)


def _in_discrete(space: spaces.Discrete, value: object) -> bool:
    if type(value) not in (int, np.int64) or space.dtype != np.int64:
        return False
    start = getattr(space, "start", 0)
    return bool(start <= value < start + space.n)  # type: ignore[operator]


def _in_dict(space: spaces.Dict, value: object) -> bool:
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
_verified: dict[type, object] = {}


def _plainly_contains(space: spaces.Space, value: object) -> bool:
    cls = type(space)
    check = _CHECKS.get((cls.__module__, cls.__name__))
    if check is None or "contains" in vars(space):
        return False
    if _verified.get(cls) is not cls.contains:
        if not is_library_code(cls.contains):
            return False
        _verified[cls] = cls.contains
    return check(space, value)
