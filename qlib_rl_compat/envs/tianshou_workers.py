"""Qlib's environments in tianshou's own workers: in a plain vector env, or in a finite one with a ``worker_fn``."""

from __future__ import annotations

import collections
import sys
from typing import TYPE_CHECKING, Any, Callable

import gymnasium

from qlib_rl_compat.envs import markers, spaces
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.host import Step
from qlib_rl_compat.envs.worker_base import Worker

if TYPE_CHECKING:
    from gym import Env, Space
    from tianshou.env import BaseVectorEnv
    from tianshou.env.worker import EnvWorker

_MARK = "qlib_rl_compat.adapted"


def _with_info(start: Any) -> tuple[Any, dict[str, Any]]:
    """tianshou's workers take no tuple as an observation, so a pair that ends in a dict is (obs, info)."""
    has_info = isinstance(start, (tuple, list)) and len(start) == 2 and isinstance(start[1], dict)
    return tuple(start) if has_info else (start, {})


def _with_truncated(step: tuple[Any, ...]) -> Step:
    observation, reward, *ends, info = step
    if len(ends) == 1:
        truncated = ends[0] and info.get("TimeLimit.truncated", False)
        ends = [ends[0] and not truncated, truncated]
    return observation, reward, bool(ends[0]), bool(ends[1]), info


def _for_shared_memory(space: Space) -> Space:
    """tianshou lays shared memory out for gymnasium's Dict and Tuple only, and before 1.2 needs an OrderedDict."""
    if spaces.kind(space) == "Tuple":
        return gymnasium.spaces.Tuple([spaces.convert(_for_shared_memory(part), "gymnasium") for part in space.spaces])
    if spaces.kind(space) == "Dict":
        parts = [(key, spaces.convert(_for_shared_memory(part), "gymnasium")) for key, part in space.spaces.items()]
        space = gymnasium.spaces.Dict(parts)
        space.spaces = collections.OrderedDict(parts)
    return space


class NewProtocol(gymnasium.Env):
    """An environment of either protocol, as tianshou needs it from 0.5 on. Its attributes are the environment's."""

    def __init__(self, env: Env) -> None:
        object.__setattr__(self, "_env", env)
        object.__setattr__(self, "metadata", {**getattr(env, "metadata", {}), _MARK: True})

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_env"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._env, name, value)

    @property
    def unwrapped(self) -> Env:
        return getattr(self._env, "unwrapped", self._env)

    @property
    def observation_space(self) -> Space:
        return _for_shared_memory(self._env.observation_space)

    def reset(self, **options: object) -> tuple[Any, dict[str, Any]]:
        return _with_info(self._env.reset(**options))

    def step(self, action: object) -> Step:
        return _with_truncated(self._env.step(action))

    def render(self, **options: object) -> object:
        return self._env.render(**options)

    def close(self) -> object:
        return self._env.close()


class FiniteFactory:
    """Makes an environment of a finite vector env, as it is: the user's worker may expect either protocol."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        return self._make()


class AdaptingFactory:
    """Gives the new protocol to an EnvWrapper and to any environment of a finite vector env, and to nothing else."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        env = self._make()
        wrapper = getattr(sys.modules.get("qlib.rl.utils.env_wrapper"), "EnvWrapper", ())
        is_qlibs = isinstance(self._make, FiniteFactory) or isinstance(getattr(env, "unwrapped", env), wrapper)
        return NewProtocol(env) if is_qlibs and not isinstance(env, NewProtocol) else env


def holds_adapted_envs(vector_env: BaseVectorEnv) -> bool:
    """Whether the first environment of one of tianshou's vector envs is behind `NewProtocol`."""
    env = getattr(vector_env.workers[0], "env", None)
    if isinstance(env, gymnasium.Env):
        return isinstance(env, NewProtocol)
    return _MARK in (vector_env.workers[0].get_env_attr("metadata") or ())


class UsersWorker(Worker):
    """A worker with tianshou's interface, as a `Fleet` addresses it."""

    def __init__(self, worker: EnvWorker) -> None:
        super().__init__()
        self._worker, self._command = worker, ""

    def begin(self, command: str, *args: Any) -> None:
        self._command = command
        if command == "step":
            self._worker.send(args[0])
        elif args[0]:
            raise TypeError(f"{type(self._worker).__name__} cannot be dealt the initial state {describe(args[0][0])}.")
        else:
            self._worker.send(None, **args[1])

    def finish(self) -> Any:
        result = self._worker.recv()
        if self._command == "step":
            return _with_truncated(result)
        start = _with_info(result)
        return None if markers.looks_like_marker(start[0]) else start
