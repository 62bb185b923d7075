"""From 0.5 on, tianshou's own vector envs and workers take environments and calls that were written for 0.4."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Sequence

import gymnasium
import numpy as np
from tianshou.env import (
    BaseVectorEnv,
    ContinuousToDiscrete,
    MultiDiscreteToDiscrete,
    VectorEnvNormObs,
    VectorEnvWrapper,
)
from tianshou.env.worker import DummyEnvWorker, EnvWorker, SubprocEnvWorker

from qlib_rl_compat import stack
from qlib_rl_compat.envs.gymnasium_env import AdaptingFactory, GymnasiumAdapter
from qlib_rl_compat.envs.protocols import ResetResult, has_infos
from qlib_rl_compat.envs.workers.base import FiniteFactory
from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.tianshou._meaning import is_old_call
from qlib_rl_compat.policies.generation import WorkerMessage, means_04

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from gym import Env


def plain_vector_envs() -> None:
    wrap(BaseVectorEnv, "__init__", _init)
    wrap(SubprocEnvWorker, "__init__", _init_worker)
    for cls in (BaseVectorEnv, VectorEnvWrapper, VectorEnvNormObs):
        wrap(cls, "reset", _reset)
    for cls in (ContinuousToDiscrete, MultiDiscreteToDiscrete):
        wrap(cls, "__init__", _init_action_wrapper)
    if stack.has("algorithms"):
        wrap(DummyEnvWorker, "get_env_attr", _get_env_attr)


def _init(
    original: Callable[..., None],
    self: BaseVectorEnv,
    env_fns: Sequence[Callable[[], Env]],
    worker_fn: Callable[..., EnvWorker],
    *args: Any,
    **kwargs: Any,
) -> None:
    if not all(map(callable, env_fns)):
        original(self, env_fns, worker_fn, *args, **kwargs)
    elif all(isinstance(make, FiniteFactory) for make in env_fns):
        unwrapped = iter(env_fns)  # 0.5 would put a wrapper of its own around each
        original(self, env_fns, lambda _: worker_fn(next(unwrapped)), *args, **kwargs)
    else:
        original(self, [AdaptingFactory(make) for make in env_fns], worker_fn, *args, **kwargs)
        self._env_fns = env_fns


def _init_worker(
    original: Callable[..., None], self: SubprocEnvWorker, env_fn: Callable[[], Env], *args: Any, **kwargs: Any
) -> None:
    original(self, AdaptingFactory(env_fn), *args, **kwargs)
    self.parent_remote = _CommandPipe(self.parent_remote)


class _CommandPipe:
    """The pipe to a worker process. Each message also tells it which generation of tianshou to speak."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "_pipe"), name)

    def send(self, message: object) -> None:
        self._pipe.send(WorkerMessage(message))


def _reset(original: Callable[..., Any], self: BaseVectorEnv, *args: object, **kwargs: object) -> object:
    if "id" in kwargs and not args and means_04():  # from 1.1 on it would pass for an option, and all would be reset
        args = (kwargs.pop("id"),)
    result = original(self, *args, **kwargs)
    if type(result) is not tuple:
        return result
    observations, infos = result
    if isinstance(infos, np.ndarray) and is_old_call():
        infos = list(infos)
    return (observations, infos) if has_infos(infos) else ResetResult((observations, infos))


def _init_action_wrapper(
    original: Callable[..., None], self: gymnasium.Wrapper, env: Env, *args: object, **kwargs: object
) -> None:
    if not isinstance(env, gymnasium.Env):
        raise TypeError(
            f"This release's {type(self).__name__} takes only a gymnasium.Env. "
            'Map the discrete action in your ActionInterpreter, or pip install "tianshou<0.5".'
        )
    original(self, env, *args, **kwargs)


def _get_env_attr(original: Callable[..., object], self: DummyEnvWorker, key: str) -> object:
    """2.x asks the innermost environment, and so misses a wrapper's spaces."""
    return getattr(self.env, key) if isinstance(self.env, GymnasiumAdapter) else original(self, key)
