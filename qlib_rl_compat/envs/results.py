"""What a finite vector env returns from tianshou 0.5 on: tuples that name the fix when they are used as 0.4's were."""

from __future__ import annotations

import sys
from typing import Any, Iterator, NoReturn, Tuple

import numpy as np

from qlib_rl_compat.envs.call_site import is_running

_FIX = "If this code converts reset and step for a newer tianshou, remove it: qlib-rl-compat does that already."
_RESET = f"A finite vector env's reset returns (obs, info) here: write `obs, info = env.reset()`. {_FIX}"
_STEP = (
    "A finite vector env's step returns five values here: write "
    f"`obs, rew, terminated, truncated, info = env.step(actions)`. {_FIX}"
)


class _Result(Tuple[Any, ...]):
    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)


class ResetResult(_Result):
    """``(obs, info)``, which refuses to pass for the array of observations."""

    __slots__ = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A tuple has no {name!r}. {_RESET}")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(_RESET)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (np.ndarray, list, tuple)):
            raise TypeError(_RESET)
        return super().__getitem__(index)


class StepResult(_Result):
    """Five values, which refuse to be unpacked into four."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        if is_running(sys._getframe(1), "UNPACK_SEQUENCE", 4):
            raise ValueError(_STEP)
        return super().__iter__()
