"""What ``reset`` and ``step`` return, in gym's protocol of four values and in gymnasium's of five."""

from __future__ import annotations

import math
from typing import Any, Dict, Iterable, NoReturn, Tuple

import numpy as np

from qlib_rl_compat import stack
from qlib_rl_compat.envs.errors import describe

Step = Tuple[Any, Any, bool, bool, Dict[str, Any]]
"""Observation, reward, terminated, truncated and info."""

_REMOVE_CONVERSION = (
    "If this code converts reset and step for a newer tianshou, remove it: qlib-rl-compat does that already."
)
_RESET_FIX = f"A vector env's reset returns (obs, info) here: write `obs, info = env.reset()`. {_REMOVE_CONVERSION}"
STEP_FIX = (
    "A vector env's step returns five values here: write "
    f"`obs, rew, terminated, truncated, info = env.step(actions)`. {_REMOVE_CONVERSION}"
)
markers_made = 0
"""How many markers this process has made. Qlib's ``EnvWrapper`` resets to a marker when it has no state left.

They are counted because a marker of booleans or text looks like any other observation.
"""


class NoInfo(Dict[str, Any]):
    """Stands for the info of a reset that gave none, which 0.4's collector treats otherwise than an empty one."""


def has_infos(infos: Iterable[object]) -> bool:
    """Whether the environments' own resets gave these infos, and not all are `NoInfo`."""
    return not all(type(info) is NoInfo and not info for info in infos)


def with_info(start: Any) -> tuple[Any, dict[str, Any]]:
    """One environment's reset as (obs, info). tianshou takes no tuple as an observation, so a pair is just that."""
    has_info = isinstance(start, (tuple, list)) and len(start) == 2 and isinstance(start[1], dict)
    return tuple(start) if has_info else (start, NoInfo())


def with_truncated(step: tuple[Any, ...]) -> Step:
    """One environment's step as five values, whether it gave four or five."""
    if len(step) == 4:
        observation, reward, done, info = step
        truncated = done and info.get("TimeLimit.truncated", False)
        terminated = done and not truncated
    else:
        observation, reward, terminated, truncated, info = step
    return observation, reward, bool(terminated), bool(truncated), info


def as_reward(value: Any, reward_fn: object, initial_state: object) -> object:
    """A finite number as it is, and an array or tensor of one as a float.

    Raises:
        ValueError: For anything else, which would spoil the weights. It names `reward_fn` and `initial_state`.
    """
    try:
        single = value.item() if hasattr(value, "item") else value
        number = math.nan if isinstance(single, (str, bytes)) else float(single)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not math.isfinite(number):
        name = getattr(reward_fn, "__name__", type(reward_fn).__name__)
        raise ValueError(
            f"{name} returned the reward {describe(value)} for the initial state {describe(initial_state)}. "
            "A reward must be one finite number."
        ) from None
    return value if isinstance(value, (int, float, np.number, np.bool_)) else number


def explain_unpacking(error: BaseException | None) -> None:
    """Add the likely fix to Python's error for more values than four."""
    is_unpacking = type(error) is ValueError and str(error).startswith("too many values to unpack (expected 4")
    if error and is_unpacking and stack.has("reset_returns_info") and STEP_FIX not in str(error):
        error.args = (f"{error}. If these come from a step: {STEP_FIX}",)


class ResetResult(Tuple[Any, ...]):
    """``(obs, info)``, which refuses to pass for the array of observations."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A tuple has no {name!r}. {_RESET_FIX}")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(_RESET_FIX)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (np.ndarray, list, tuple)):
            raise TypeError(_RESET_FIX)
        return super().__getitem__(index)


def _leaves(value: object) -> list[np.ndarray]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for part in value for leaf in _leaves(part)]
    return [np.asarray(value)]


def looks_like_marker(observation: object) -> bool:
    """Whether it is Qlib's marker for the end of the data: every float is NaN, every integer its type's largest."""
    numbers = [leaf for leaf in _leaves(observation) if leaf.dtype.kind in "fiu"]
    invalid = (np.isnan(leaf) if leaf.dtype.kind == "f" else leaf == np.iinfo(leaf.dtype).max for leaf in numbers)
    return observation is None or (bool(numbers) and all(map(np.all, invalid)))
