"""Environments written for gym, in tianshou's own workers from 0.5 on."""

from __future__ import annotations

import collections
import sys
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Callable

import gymnasium

from qlib_rl_compat.envs import spaces
from qlib_rl_compat.envs.results import Step, with_info, with_truncated
from qlib_rl_compat.envs.tianshou_workers import FiniteFactory

if TYPE_CHECKING:
    from gym import Env, Space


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

    # gymnasium's defaults would hide these.
    metadata = property(attrgetter("_env.metadata"))
    reward_range = property(attrgetter("_env.reward_range"))
    spec = property(attrgetter("_env.spec"))

    def __init__(self, env: Env) -> None:
        object.__setattr__(self, "_env", env)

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
        if options.get("options") is None:  # gymnasium's wrappers pass it unasked
            options.pop("options", None)
        return with_info(self._env.reset(**options))

    def step(self, action: object) -> Step:
        return with_truncated(self._env.step(action))

    def render(self, **options: object) -> object:
        return self._env.render(**options)

    def close(self) -> object:
        return self._env.close()


class AdaptingFactory:
    """Gives the new protocol to every environment that may lack it."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        env = self._make()
        # An EnvWrapper is a gymnasium.Env where a script has put gymnasium in gym's place.
        wrapper = getattr(sys.modules.get("qlib.rl.utils.env_wrapper"), "EnvWrapper", ())
        is_qlibs = isinstance(self._make, FiniteFactory) or isinstance(getattr(env, "unwrapped", env), wrapper)
        may_be_old = is_qlibs or not isinstance(env, gymnasium.Env)
        return NewProtocol(env) if may_be_old and not isinstance(env, NewProtocol) else env
