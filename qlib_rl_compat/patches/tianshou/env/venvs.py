"""From 0.5 on, tianshou's own vector envs and workers take Qlib's EnvWrapper, which has gym's old protocol."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable, Sequence

from tianshou.env import BaseVectorEnv
from tianshou.env.worker import EnvWorker, SubprocEnvWorker

from qlib_rl_compat.envs.tianshou_workers import AdaptingFactory, FiniteFactory
from qlib_rl_compat.patches._changes import wrap

if TYPE_CHECKING:
    from gym import Env


def plain_vector_envs() -> None:
    wrap(BaseVectorEnv, "__init__", _init)
    wrap(SubprocEnvWorker, "__init__", _init_worker)


def _init(
    original: Callable[..., None],
    self: BaseVectorEnv,
    env_fns: Sequence[Callable[[], Env]],
    worker_fn: Callable[..., EnvWorker],
    *args: Any,
    **kwargs: Any,
) -> None:
    if "qlib.rl" not in sys.modules or not all(map(callable, env_fns)):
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
    original(self, AdaptingFactory(env_fn) if "qlib.rl" in sys.modules else env_fn, *args, **kwargs)
