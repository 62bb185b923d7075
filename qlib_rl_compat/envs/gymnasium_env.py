"""A Qlib simulator, or an environment written for gym, as a ``gymnasium.Env``."""

from __future__ import annotations

import collections
import copy
import sys
import weakref
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Callable, Sequence

import gymnasium
import numpy as np

from qlib_rl_compat.envs import spaces
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.protocols import Step, with_info, with_truncated
from qlib_rl_compat.envs.workers.base import FiniteFactory
from qlib_rl_compat.envs.workers.host import EnvHost, detached_copy

if TYPE_CHECKING:
    from gym import Env, Space
    from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
    from qlib.rl.utils import EnvWrapper


def _conform(value: Any, space: gymnasium.Space) -> Any:
    """A copy of `value` with exactly the types that gymnasium promises for `space`."""
    kind = spaces.kind(space)
    if kind == "Dict":
        return {key: _conform(value[key], part) for key, part in space.spaces.items()}
    if kind == "Tuple":
        return tuple(_conform(each, part) for each, part in zip(value, space.spaces))
    if kind == "Text":
        return value
    return np.int64(value) if kind == "Discrete" else np.array(value, dtype=space.dtype)


class QlibEnv(gymnasium.Env):
    """What `make_env` returns: one of Qlib's ``EnvWrapper``, which is given an initial state at each reset."""

    metadata: dict[str, Any] = {"render_modes": []}

    def __init__(self, factory: Callable[[], EnvWrapper], initial_states: Sequence[Any]) -> None:
        self._initial_states = initial_states
        self._host = EnvHost()
        self.action_space = copy.deepcopy(spaces.convert(self._host.build(factory, None), "gymnasium"))
        self.observation_space = copy.deepcopy(spaces.convert(self._host.env.observation_space, "gymnasium"))
        self._running = False

    def __deepcopy__(self, memo: dict[int, object]) -> QlibEnv:
        """The simulator, interpreters and reward hold a weak proxy of their EnvWrapper, which copies wrongly."""
        wrapper = self._host.env
        duplicate, new_wrapper = object.__new__(type(self)), object.__new__(type(wrapper))
        proxy = weakref.proxy(wrapper)  # the very one that they hold
        memo.update({id(self): duplicate, id(wrapper): new_wrapper, id(proxy): weakref.proxy(new_wrapper)})
        for original, copied in ((wrapper, new_wrapper), (self, duplicate)):
            copied.__dict__ = copy.deepcopy(vars(original), memo)
        return duplicate

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start from an initial state drawn at random, or from ``options["initial_state"]``."""
        super().reset(seed=seed)
        self._host.env.np_random = self.np_random
        if options and "initial_state" in options:
            state = options["initial_state"]
        else:
            state = self._initial_states[int(self.np_random.integers(len(self._initial_states)))]
        start = self._host.reset((copy.deepcopy(state),), {})
        assert start is not None  # only an environment with its own initial states runs out
        observation, info = start
        self._running = True
        return _conform(observation, self.observation_space), info

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset() first.")
        observation, reward, terminated, truncated, info = self._host.step(action)
        self._running = not (terminated or truncated)
        # Arrays become lists, since gymnasium's vector envs would want them all of one shape.
        log = {name: each.tolist() if isinstance(each, np.ndarray) else each for name, (_, each) in info["log"].items()}
        info = {**info, "log": log}
        return _conform(observation, self.observation_space), float(reward), terminated, truncated, info


def make_env(
    simulator_fn: Callable[[Any], Simulator],
    state_interpreter: StateInterpreter,
    action_interpreter: ActionInterpreter,
    initial_states: Sequence[Any],
    reward: Reward | None = None,
) -> gymnasium.Env:
    """The body of ``qlib_rl_compat.make_env``, whose docstring explains the arguments."""
    from qlib.rl.utils import EnvWrapper  # late: native tianshou programs import this module too

    if not (hasattr(initial_states, "__len__") and hasattr(initial_states, "__getitem__") and len(initial_states)):
        raise ValueError(f"initial_states must be a list or dataset that is not empty; got {describe(initial_states)}.")
    state, action, reward = map(detached_copy, (state_interpreter, action_interpreter, reward))
    return QlibEnv(lambda: EnvWrapper(simulator_fn, state, action, (), reward), initial_states)


def _for_shared_memory(space: Space) -> Space:
    """tianshou lays shared memory out for gymnasium's Dict and Tuple only, and before 1.2 needs an OrderedDict."""
    if spaces.kind(space) == "Tuple":
        return gymnasium.spaces.Tuple([spaces.convert(_for_shared_memory(part), "gymnasium") for part in space.spaces])
    if spaces.kind(space) == "Dict":
        parts = [(key, spaces.convert(_for_shared_memory(part), "gymnasium")) for key, part in space.spaces.items()]
        space = gymnasium.spaces.Dict(parts)
        space.spaces = collections.OrderedDict(parts)
    return space


class GymnasiumAdapter(gymnasium.Env):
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
    """Makes an environment, and puts it in a `GymnasiumAdapter` if it may speak gym's protocol."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        env = self._make()
        # An EnvWrapper is a gymnasium.Env where a script has put gymnasium in gym's place.
        wrapper = getattr(sys.modules.get("qlib.rl.utils.env_wrapper"), "EnvWrapper", ())
        is_qlibs = isinstance(self._make, FiniteFactory) or isinstance(getattr(env, "unwrapped", env), wrapper)
        may_be_old = is_qlibs or not isinstance(env, gymnasium.Env)
        return GymnasiumAdapter(env) if may_be_old and not isinstance(env, GymnasiumAdapter) else env
