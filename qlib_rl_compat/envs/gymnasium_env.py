"""A Qlib simulator as a ``gymnasium.Env``, for any other RL library."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.utils import EnvWrapper

from qlib_rl_compat.envs import spaces
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.host import EnvHost, detached_copy
from qlib_rl_compat.extras import import_extra

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "make_env", "gymnasium>=0.28")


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
        twin, wrapper_twin = object.__new__(type(self)), object.__new__(type(wrapper))
        proxy = weakref.proxy(wrapper)  # the very one that they hold
        memo.update({id(self): twin, id(wrapper): wrapper_twin, id(proxy): weakref.proxy(wrapper_twin)})
        for original, copied in ((wrapper, wrapper_twin), (self, twin)):
            copied.__dict__ = copy.deepcopy(vars(original), memo)
        return twin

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
        log = {name: v.tolist() if isinstance(v, np.ndarray) else v for name, (_, v) in info["log"].items()}
        info = {**info, "log": log}
        return _conform(observation, self.observation_space), float(reward), terminated, truncated, info


def make_env(
    simulator_fn: Callable[[Any], Simulator],
    state_interpreter: StateInterpreter,
    action_interpreter: ActionInterpreter,
    initial_states: Sequence[Any],
    reward: Reward | None = None,
) -> gymnasium.Env:
    """A ``gymnasium.Env`` whose resets draw from `initial_states`, with replacement, and so never run out.

    The interpreters and the reward are copied, so one set of them can serve many environments.
    """
    if not (hasattr(initial_states, "__len__") and hasattr(initial_states, "__getitem__") and len(initial_states)):
        raise ValueError(f"initial_states must be a list or dataset that is not empty; got {describe(initial_states)}.")
    state, action, pay = map(detached_copy, (state_interpreter, action_interpreter, reward))
    return QlibEnv(lambda: EnvWrapper(simulator_fn, state, action, (), pay), initial_states)
