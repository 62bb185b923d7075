"""Many episodes as one environment: what Qlib's ``EnvWrapper`` and ``LogCollector`` do, with a row for each."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Dict, Mapping, NamedTuple, Sequence, Tuple

import numpy as np
from qlib.rl.reward import RewardCombination
from qlib.rl.utils.log import LogLevel
from tianshou.data import Batch

from qlib_rl_compat.envs import spaces, stacking
from qlib_rl_compat.envs.errors import describe, explain_episode
from qlib_rl_compat.envs.protocols import as_reward
from qlib_rl_compat.envs.spaces import QuickCheck, quick_check
from qlib_rl_compat.envs.workers.host import detached_copy
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Space
    from numpy.typing import ArrayLike
    from qlib.rl import ActionInterpreter, Reward, StateInterpreter
    from qlib.rl.utils import LogWriter
    from tianshou.policy import BasePolicy

    from qlib_rl_compat.envs.array_simulator import ArraySimulator
    from qlib_rl_compat.envs.workers.worker_group import WorkerGroup

Log = Dict[str, Tuple[int, Any]]
"""What one episode logged in one step: each name's level and value."""


class ArrayStep(NamedTuple):
    """One step of several episodes, with a row for each."""

    observations: Batch | np.ndarray
    rewards: np.ndarray
    done: np.ndarray
    logs: list[Log]


class ArrayEnv:
    """What `ArrayVectorEnv` runs: a user's `ArraySimulator`, or the order-execution engine."""

    observation_space: Space
    action_space: Space
    may_skip_resets = False
    """Whether `reset` has no effect that a user could see, so that an episode which is never played can skip it."""

    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> Batch | np.ndarray:
        """Begin episodes in these rows, and return their first observations."""
        raise NotImplementedError

    def step(self, rows: np.ndarray, actions: Batch | np.ndarray) -> ArrayStep:
        """Take one step in these rows, with the policy's actions."""
        raise NotImplementedError

    def during_stage(self) -> ContextManager[None]:
        """Entered for a stage's collection and update."""
        return contextlib.nullcontext()

    def evaluate_at_once(self, group: WorkerGroup, policy: BasePolicy, writers: Sequence[LogWriter]) -> None:
        """May use up the group's initial states, if it has a faster way to the same result than single steps."""


class ArrayLogCollector:
    """Qlib's ``LogCollector`` for one step of many episodes: the ``env.logger`` of an `ArraySimulator`'s parts.

    Each method takes a name, a value for each row of the step or one for all, and Qlib's ``loglevel``.
    ``where`` says for each row whether to log it.

    Args:
        min_loglevel: Values of a lower level are dropped.
    """

    def __init__(self, min_loglevel: int) -> None:
        self._min_loglevel = int(min_loglevel)
        self.reset(0)

    def reset(self, count: int) -> None:
        """Begin a step of this many episodes."""
        self.logs: list[Log] = [{} for _ in range(count)]
        self._logged: set[str] = set()

    def add_scalar(
        self, name: str, scalar: ArrayLike, loglevel: int = LogLevel.PERIODIC, where: np.ndarray | None = None
    ) -> None:
        """Log numbers."""
        if loglevel >= self._min_loglevel:
            numbers = np.asarray(scalar)
            if numbers.dtype.kind not in "biuf":
                fix = "For text, call self.env.logger.add_string."
                raise TypeError(f"The log {name!r} needs numbers, and got {describe(scalar)}. {fix}")
            self.add_any(name, self._for_each_row(name, numbers.astype(float)).tolist(), loglevel, where)

    def add_string(
        self, name: str, string: str | Sequence[str], loglevel: int = LogLevel.PERIODIC, where: np.ndarray | None = None
    ) -> None:
        """Log text."""
        if loglevel >= self._min_loglevel:
            texts = self._for_each_row(name, np.asarray(string, object)).tolist()
            if not all(isinstance(text, str) for text in texts):
                raise TypeError(f"The log {name!r} needs text, and got {describe(string)}.")
            self.add_any(name, list(map(str, texts)), loglevel, where)

    def add_any(
        self, name: str, obj: Sequence[object], loglevel: int = LogLevel.PERIODIC, where: np.ndarray | None = None
    ) -> None:
        """Log any objects. Here there must be one for each row."""
        if loglevel < self._min_loglevel:
            return
        if len(obj) != len(self.logs):
            raise ValueError(f"The log {name!r} has {len(obj)} values, and this step has {len(self.logs)} rows.")
        logs, level = self.logs, int(loglevel)
        if isinstance(obj, np.ndarray):
            obj = obj.copy()  # the simulator may write into it at its next step
        if where is not None:
            chosen = np.flatnonzero(self._for_each_row(name, np.asarray(where))).tolist()
            logs, obj = [logs[row] for row in chosen], [obj[row] for row in chosen]
        if name in self._logged and any(name in log for log in logs):
            raise ValueError(f"The name {name!r} has been logged in this step already. Choose another.")
        self._logged.add(name)
        for log, value in zip(logs, obj):
            log[name] = level, value

    add_array = add_any

    def _for_each_row(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.shape not in ((), (len(self.logs),)):
            raise ValueError(f"The log {name!r} has the shape {values.shape}, and this step has {len(self.logs)} rows.")
        return values if values.ndim else np.full(len(self.logs), values)


class ArrayEnvWrapper(ArrayEnv):
    """Runs an `ArraySimulator` with copies of the interpreters and the reward, in the order of Qlib's ``EnvWrapper``.

    Args:
        simulator_fn: Makes the simulator from `size`.
        state_interpreter: With ``on_arrays(states)``.
        action_interpreter: With ``on_arrays(states, actions)``.
        reward_fn: With ``on_arrays(states)``, or a ``RewardCombination`` of such rewards. With None, every reward is 0.
        size: The number of rows.
        loglevel: The lowest level that a writer wants.

    Raises:
        TypeError: A part has no ``on_arrays`` that stands for its method for one episode.
    """

    def __init__(
        self,
        simulator_fn: Callable[[int], ArraySimulator],
        state_interpreter: StateInterpreter,
        action_interpreter: ActionInterpreter,
        reward_fn: Reward | None,
        size: int,
        loglevel: int = LogLevel.PERIODIC,
    ) -> None:
        self.logger = ArrayLogCollector(loglevel)
        self._logs_details = loglevel <= LogLevel.DEBUG
        self.state_interpreter = self._attach(detached_copy(state_interpreter), "interpret")
        self.action_interpreter = self._attach(detached_copy(action_interpreter), "interpret")
        self.reward_fn = None if reward_fn is None else self._attach(detached_copy(reward_fn), "reward")
        self._read_own_spaces()
        self._initial_states: list[Any] = [None] * size
        self._steps = np.zeros(size, int)
        try:
            self.simulator = simulator_fn(size)
        except Exception as error:
            explain_episode(error, ())
            raise
        self.simulator.env = weakref.proxy(self)

    def _attach(self, part: Any, scalar_method: str) -> Any:
        """Make this the part's ``env``, and check that its ``on_arrays`` stands for its `scalar_method`."""
        part.env = weakref.proxy(self)
        if _is_combination(part):
            for each, _ in part.rewards.values():
                self._attach(each, scalar_method)
            return part
        name = type(part).__name__
        if not hasattr(part, "on_arrays"):
            raise TypeError(
                f"{name} has no on_arrays, which an ArraySimulator needs. Add one that does for many episodes "
                f"what its {scalar_method} does for one."
            )
        # The instance and each class, nearest first. The first to define either method must define on_arrays.
        owners = (part, *type(part).__mro__)
        nearest = next((each for each in owners if vars(each).keys() & {scalar_method, "on_arrays"}), part)
        if scalar_method in vars(nearest) and "on_arrays" not in vars(nearest):
            raise TypeError(
                f"{name} overrides {scalar_method} but inherits on_arrays, so an ArraySimulator would skip the "
                "override. Give it an on_arrays that does the same."
            )
        return part

    def _read_own_spaces(self) -> None:
        state, action = self.state_interpreter, self.action_interpreter
        self.observation_space, self.action_space = state.observation_space, action.action_space
        self._observation_check = _check_for(state, self.observation_space)
        self._action_check = _check_for(action, self.action_space)

    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> Batch | np.ndarray:
        for row, state in zip(rows.tolist(), initial_states):
            self._initial_states[row] = state
        self._steps[rows] = 0
        self.logger.reset(len(rows))  # as in Qlib, the writers never see what a reset logs
        rows_copy = rows.copy()  # the user's code may change it
        try:
            self.simulator.reset(rows_copy, list(initial_states))
            observations = self.state_interpreter.on_arrays(self.simulator.get_state(rows_copy))
        except Exception as error:
            explain_episode(error, initial_states)
            raise
        return self._checked_observations(observations, rows)

    def step(self, rows: np.ndarray, actions: Batch | np.ndarray) -> ArrayStep:
        self.logger.reset(len(rows))
        chosen = _without_batches(actions)
        if not self._action_check.holds_rows(chosen, len(rows)):
            self._validate_rows(self.action_interpreter, stacking.unstack(actions), rows)
        logged_actions = stacking.unstack(actions) if self._logs_details else None
        simulator, rows_copy = self.simulator, rows.copy()
        try:
            simulator.step(rows_copy, self.action_interpreter.on_arrays(simulator.get_state(rows_copy), chosen))
            done = simulator.done(rows_copy)
            states = simulator.get_state(rows_copy)
            observed = self.state_interpreter.on_arrays(states)
            unchecked = np.zeros(len(rows)) if self.reward_fn is None else _reward_rows(self.reward_fn, states)
        except Exception as error:
            explain_episode(error, [self._initial_states[row] for row in rows])
            raise
        done = _one_per_row(done, rows, f"{type(simulator).__name__}.done").astype(bool)
        observations = self._checked_observations(observed, rows)
        rewards = self._checked_rewards(unchecked, rows)
        self._steps[rows] += 1
        if done.any():
            self.logger.add_scalar("steps_per_episode", self._steps[rows], where=done)
        self.logger.add_scalar("reward", rewards)
        if logged_actions is not None:
            self.logger.add_any("obs", self.split(observed, len(rows)), LogLevel.DEBUG)
            self.logger.add_any("policy_act", logged_actions, LogLevel.DEBUG)
        return ArrayStep(observations, rewards, done, self.logger.logs)

    def split(self, observations: object, count: int) -> list[Any]:
        """The observation of each episode, from what the state interpreter's ``on_arrays`` gave."""
        return _split(observations, self.observation_space, count, f"{type(self.state_interpreter).__name__}.on_arrays")

    def _checked_observations(self, observations: Any, rows: np.ndarray) -> Batch | np.ndarray:
        """A copy in the form that a collector takes, since the simulator may reuse its arrays."""
        if self._observation_check.holds_rows(observations, len(rows)):
            return _copied(observations)
        each = self.split(observations, len(rows))
        self._validate_rows(self.state_interpreter, each, rows)
        stacked: Batch | np.ndarray = stacking.stack(each, as_batch=True)
        return stacked

    def _validate_rows(
        self, part: StateInterpreter | ActionInterpreter, values: Sequence[Any], rows: np.ndarray
    ) -> None:
        """Call the interpreter's own ``validate`` on each episode's value."""
        for row, value in zip(rows, values):
            try:
                part.validate(value)
            except Exception as error:
                explain_episode(error, [self._initial_states[row]])
                raise
        self._read_own_spaces()  # they may have changed

    def _checked_rewards(self, unchecked: object, rows: np.ndarray) -> np.ndarray:
        rewards = _one_per_row(unchecked, rows, f"{type(self.reward_fn).__name__}.on_arrays")
        if rewards.dtype.kind in "biuf" and np.isfinite(rewards).all():
            return rewards
        states = (self._initial_states[row] for row in rows)
        return np.array([as_reward(each, self.reward_fn, state) for each, state in zip(rewards.tolist(), states)])


def _check_for(interpreter: StateInterpreter | ActionInterpreter, space: Space) -> QuickCheck:
    """The space's quick check. It passes nothing if the interpreter has its own ``validate``, which must run."""
    return quick_check(space) if is_library_code(interpreter.validate) else QuickCheck()


def _is_combination(reward: object) -> bool:
    """Whether it is a ``RewardCombination`` with Qlib's own sum, which `_reward_rows` then does on arrays."""
    is_plain = isinstance(reward, RewardCombination) and not hasattr(reward, "on_arrays")
    return is_plain and is_library_code(reward.reward)  # type: ignore[attr-defined]


def _reward_rows(reward: Reward, states: object) -> Any:
    if not _is_combination(reward):
        return reward.on_arrays(states)
    total = 0.0
    for name, (part, weight) in reward.rewards.items():
        weighted = np.asarray(_reward_rows(part, states)) * weight
        total = total + weighted
        reward.log(name, weighted)
    return total


def _one_per_row(values: object, rows: np.ndarray, source: str) -> np.ndarray:
    """A copy of the values. Raises ValueError, naming `source`, unless there is one for each row."""
    array = np.array(values)
    if array.shape != rows.shape:
        raise ValueError(
            f"{source} gave the shape {array.shape}, but must give one value for each of {len(rows)} rows."
        )
    return array


def _without_batches(actions: Any) -> Any:
    """The actions with dicts in place of tianshou's Batch, as an action interpreter expects them."""
    return {key: _without_batches(part) for key, part in actions.items()} if isinstance(actions, Batch) else actions


def _copied(observations: Any) -> Any:
    if isinstance(observations, dict):
        return Batch({key: _copied(part) for key, part in observations.items()})
    return observations.copy()


def _split(values: Any, space: Space | None, count: int, source: str) -> list[Any]:
    """Each row of an array, or of each array in a dict or a tuple."""
    parts: Any = getattr(space, "spaces", ())
    if isinstance(values, (Mapping, Batch)):
        by_key = parts if isinstance(parts, Mapping) else {}
        columns = {key: _split(part, by_key.get(key), count, f"{source}[{key!r}]") for key, part in values.items()}
        return [{key: column[row] for key, column in columns.items()} for row in range(count)]
    if isinstance(values, tuple) and spaces.kind(space) == "Tuple" and len(values) == len(parts):
        return list(zip(*(_split(part, own, count, source) for part, own in zip(values, parts))))
    array = np.array(values)
    if array.shape[:1] != (count,):
        raise ValueError(f"{source} has the shape {array.shape}, but must have one row for each of {count} episodes.")
    if spaces.kind(space) == "Box":
        return [array[row, ...] for row in range(count)]  # an array, even if the Box has no dimensions
    return array.tolist() if array.dtype.kind == "U" else list(array)
