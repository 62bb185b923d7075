"""Qlib's finite vector envs, changed in place to speak the installed tianshou's protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Iterable

import numpy as np
from qlib.rl.utils import finite_env as upstream
from qlib.rl.utils.finite_env import FiniteVectorEnv
from tianshou.env import RayVectorEnv

from qlib_rl_compat.envs import finite, protocols
from qlib_rl_compat.patches._changes import assign, replace, wrap

if TYPE_CHECKING:
    from gym import Env


def finite_env() -> None:
    replace(FiniteVectorEnv, "__init__", finite.init)
    replace(FiniteVectorEnv, "reset", finite.reset)
    replace(FiniteVectorEnv, "step", finite.step)
    wrap(FiniteVectorEnv, "seed", finite.seed)
    replace(FiniteVectorEnv, "collector_guard", lambda self: finite.CollectorGuard(self))
    replace(upstream, "vectorize_env", _vectorize_env)
    assign(FiniteVectorEnv, "num_envs", property(len))
    assign(FiniteVectorEnv, "_alive_env_ids", property(lambda self: self._group.alive, _set_alive))
    assign(FiniteVectorEnv, "_zombie", property(lambda self: not self._group.alive, _set_zombie))
    on_ray = type("FiniteRayVectorEnv", (FiniteVectorEnv, RayVectorEnv), {"__module__": upstream.__name__})
    assign(upstream, on_ray.__name__, on_ray)


def any_marker() -> None:
    wrap(upstream, "fill_invalid", _fill_invalid)
    replace(upstream, "check_nan_observation", lambda obs: protocols.looks_like_marker(obs))


def _set_alive(self: FiniteVectorEnv, ids: Iterable[int]) -> None:
    self._group.revive(set(ids))


def _set_zombie(self: FiniteVectorEnv, has_ended: bool) -> None:
    """A program clears this mark to use a vector env again. Qlib then takes all its environments to be alive."""
    self._group.revive(set() if has_ended else self._group.alive or set(range(len(self))))


def _vectorize_env(
    env_factory: Callable[[], Env], env_type: str, concurrency: int, logger: finite.Loggers
) -> FiniteVectorEnv:
    from qlib.rl.utils.env_wrapper import EnvWrapper

    if isinstance(env_factory, EnvWrapper) and concurrency == 1:
        return finite.class_for(env_type)(logger, [lambda: env_factory])
    return finite.class_for(env_type)(logger, [env_factory] * concurrency)


def _fill_invalid(original: Callable[..., object], obj: object) -> object:
    protocols.markers_made += 1
    has_no_invalid_value = isinstance(obj, (str, bool, np.bool_)) or (isinstance(obj, np.ndarray) and obj.dtype == bool)
    return obj if has_no_invalid_value else original(obj)
