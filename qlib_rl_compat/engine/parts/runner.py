"""Runs the interpreters and the reward on a batch: on arrays where they can, and otherwise order by order."""

from __future__ import annotations

import logging
import weakref
from typing import TYPE_CHECKING, Callable, Mapping, Sequence, TypeVar

import numpy as np
import pandas as pd
from qlib.rl.data.base import BaseIntradayProcessedData
from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.interpreter import ActionInterpreter, GymSpaceValidationError, StateInterpreter, _gym_space_contains
from qlib.rl.utils import EnvWrapperStatus, LogCollector, LogLevel
from tianshou.data import Batch

from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS, UnreadableDataError, features_of, is_qlibs_provider
from qlib_rl_compat.engine.parts import interpreters, rewards  # noqa: F401 (they define the array counterparts)
from qlib_rl_compat.engine.parts.protocol import ArrayMethod, Observations
from qlib_rl_compat.engine.parts.protocol import array_method as array_method
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import Decide, States
from qlib_rl_compat.engine.simulation.simulator import StateCache, saoe_states
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.workers.host import detached_copy
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Space
    from qlib.rl import Reward
    from qlib.rl.order_execution.state import SAOEState

    from qlib_rl_compat.envs.array_env import Log

Part = TypeVar("Part", "StateInterpreter", "ActionInterpreter", "Reward")
_logger = logging.getLogger(__name__)


class PartRunner:
    """For each step, call `amounts`, step the batch, and call `rewards` if there is a reward. `observe` at any time.

    Args:
        state: The state interpreter.
        action: The action interpreter.
        reward: None pays 0.
        loglevel: The lowest level that a writer wants.
    """

    def __init__(
        self,
        state: StateInterpreter,
        action: ActionInterpreter,
        reward: Reward | None = None,
        loglevel: int = LogLevel.PERIODIC,
    ) -> None:
        self.state = state
        self.action = action
        self.reward = reward
        self._observation_space = state.observation_space
        self._action_space = action.action_space
        self._observe = _array_method(state, "interpret")
        self._amounts = _array_method(action, "interpret")
        self._rewards = _no_reward if reward is None else _array_method(reward, "reward")
        self.on_arrays = None not in (self._observe, self._amounts, self._rewards)
        """Whether all of the parts run on arrays."""
        self._per_order = _PerOrderRunner(
            state=None if self._observe else state,
            action=None if self._amounts else action,
            reward=None if self._rewards else reward,
            spaces=(self._observation_space, self._action_space),
            observe_on_arrays=self.observe,
            loglevel=int(loglevel),
        )
        self._checks_observations = not type(state).__module__.startswith(("qlib.", "qlib_rl_compat."))

    def observe(self, batch: OrderBatch, rows: np.ndarray) -> Observations | Batch:
        """The observations of these orders, stacked."""
        if self._observe is None:
            envs = self._per_order.observed(batch, rows)
            return stacking.stack([env.status["obs_history"][-1] for env in envs], as_batch=True)
        observations = self._observe(States(batch, rows))
        if self._checks_observations:
            what = f"An observation of {type(self.state).__name__}"
            _check_in_space(self._observation_space, observations, len(rows), what)
        return observations

    def amounts(self, batch: OrderBatch, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each order's action asks to trade."""
        if self._amounts is None:
            return self._per_order.amounts(batch, rows, stacking.unstack(actions))
        if not self.on_arrays:
            self._per_order.begin_step(batch, rows, stacking.unstack(actions))
        _check_in_space(self._action_space, actions, len(rows), "The action")
        return one_each(self._amounts(States(batch, rows), actions), rows, self.action)

    def rewards(self, batch: OrderBatch, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rewards for the step just taken, and what a reward on arrays logs."""
        states = States(batch, rows)
        paid = one_each(self._rewards(states), rows, self.reward) if self._rewards else None
        if paid is None or not self.on_arrays:
            paid = self._per_order.end_step(batch, rows, paid)
        for row in rows[~np.isfinite(paid)]:
            order = batch.orders.name(row)
            raise ValueError(f"The reward for {order} is not a finite number. Check that day's prices.")
        return paid, states.logs

    def per_order_logs(self, rows: np.ndarray) -> list[Log]:
        """After `rewards`: what the parts that are not on arrays logged for each row. Empty if there are none."""
        return [] if self.on_arrays else [self._per_order.envs[row].logger._logged for row in rows.tolist()]

    def start_afresh(self) -> None:
        """Discard the copies of the parts that are called for each order, with whatever they remember."""
        self._per_order.envs.clear()


class _PerOrderRunner:
    """Calls ordinary Qlib parts once for each order and step, in the sequence of Qlib's ``EnvWrapper``.

    A part that is given as None runs on arrays. Its results still go into the ``status`` that the others can read.
    """

    def __init__(
        self,
        state: StateInterpreter | None,
        action: ActionInterpreter | None,
        reward: Reward | None,
        spaces: tuple[Space, Space],
        observe_on_arrays: Callable[[OrderBatch, np.ndarray], Observations | Batch],
        loglevel: int,
    ) -> None:
        self.state = state
        self.action = action
        self.reward = reward
        self.observation_space, self.action_space = spaces
        self._observe_on_arrays = observe_on_arrays
        self.loglevel = loglevel
        self.envs: dict[int, _EnvView] = {}

    def observed(self, batch: OrderBatch, rows: np.ndarray) -> list[_EnvView]:
        """The rows' environments, once each one's ``obs_history`` ends with the present observation."""
        envs = self._envs_of(batch, rows)
        stale = [index for index, env in enumerate(envs) if env.observed_at_step != env.status["cur_step"]]
        stale_envs = [envs[index] for index in stale]
        if self.state is not None:
            self._build_states(batch, rows[stale], stale_envs)
            observations: Sequence[object] = [self._observation(env) for env in stale_envs]
        else:
            observations = stacking.unstack(self._observe_on_arrays(batch, rows[stale])) if stale else []
        for env, observation in zip(stale_envs, observations):
            env.status["obs_history"].append(observation)
            env.observed_at_step = env.status["cur_step"]
        return envs

    def begin_step(self, batch: OrderBatch, rows: np.ndarray, actions: Sequence[object]) -> list[_EnvView]:
        """Clear the rows' logs and record their actions. Returns their environments."""
        envs = self.observed(batch, rows)
        for env, action in zip(envs, actions):
            env.logger.reset()
            env.status["action_history"].append(action)
        return envs

    def amounts(self, batch: OrderBatch, rows: np.ndarray, actions: Sequence[object]) -> np.ndarray:
        """Begin a step, and ask each row's action interpreter for its amount."""
        envs = self.begin_step(batch, rows, actions)
        self._build_states(batch, rows, envs)
        return _as_floats([self._amount(env, action) for env, action in zip(envs, actions)])

    def end_step(self, batch: OrderBatch, rows: np.ndarray, paid: np.ndarray | None) -> np.ndarray:
        """Record and return the step's rewards: `paid` if a reward on arrays has given them, or else each row's own."""
        envs = self.observed(batch, rows)
        if paid is None:
            self._build_states(batch, rows, envs)
            paid = _as_floats([env.reward_fn(env.state) for env in envs])
        for env, reward in zip(envs, paid.tolist()):
            env.status["reward_history"].append(reward)
        return paid

    def _envs_of(self, batch: OrderBatch, rows: np.ndarray) -> list[_EnvView]:
        """The rows' environments, each with the step number of the order that now has its row."""
        envs = []
        for row, steps, is_done in zip(rows.tolist(), batch.steps[rows].tolist(), batch.done(rows).tolist()):
            if row not in self.envs:
                self.envs[row] = _EnvView(self)
            env = self.envs[row]
            if env.serial != batch.serial[row]:
                env.begin(batch, row)
            env.status.update(cur_step=steps, done=is_done)
            envs.append(env)
        return envs

    def _build_states(self, batch: OrderBatch, rows: np.ndarray, envs: list[_EnvView]) -> None:
        """Give a new ``SAOEState`` to each environment whose order has taken a step since its last."""
        stale = [index for index, env in enumerate(envs) if env.state_at_step != env.status["cur_step"]]
        if stale:
            states = saoe_states(batch, rows[stale], [envs[index].cache for index in stale])
            for index, state in zip(stale, states):
                envs[index].set_state(state)

    def _observation(self, env: _EnvView) -> object:
        if not _validates_as_qlib(env.state_interpreter):
            return env.state_interpreter(env.state)
        observation = env.state_interpreter.interpret(env.state)
        _gym_space_contains(self.observation_space, observation)
        return observation

    def _amount(self, env: _EnvView, action: object) -> object:
        if not _validates_as_qlib(env.action_interpreter):
            return env.action_interpreter(env.state, action)
        _gym_space_contains(self.action_space, action)
        return env.action_interpreter.interpret(env.state, action)


class _EnvView:
    """What a part finds in ``self.env``, in place of an ``EnvWrapper``. Each row has one, with copies of the parts."""

    def __init__(self, runner: _PerOrderRunner) -> None:
        self.logger = LogCollector(runner.loglevel)
        self.logger.reset()
        self.observation_space = runner.observation_space
        self.action_space = runner.action_space
        self.state_interpreter = self._own_copy(runner.state)
        self.action_interpreter = self._own_copy(runner.action)
        self.reward_fn = self._own_copy(runner.reward)
        provider = getattr(self.state_interpreter, "processed_data_provider", None)
        if is_qlibs_provider(provider):
            provider.__class__ = _OneDayProvider
        self.serial = 0

    def _own_copy(self, part: Part | None) -> Part:
        if part is None:
            return None
        own = detached_copy(part)
        own.env = weakref.proxy(self)
        return own

    def begin(self, batch: OrderBatch, row: int) -> None:
        """Start on the order that now has this row."""
        self.serial = batch.serial[row]
        self.cache = StateCache(batch, row)
        self._twap_price = batch.twap[row].item()
        self.status = EnvWrapperStatus(
            cur_step=0,
            done=False,
            initial_state=batch.orders.source[row],
            obs_history=[],
            action_history=[],
            reward_history=[],
        )
        self.state_at_step = -1
        """The number of steps that had been taken when `state` was built."""
        self.observed_at_step = -1
        """The same for the latest observation."""

    def set_state(self, state: SAOEState) -> None:
        self.state = state
        self.state_at_step = state.cur_step

    @property
    def simulator(self) -> _SimulatorView:
        return _SimulatorView(self.state, self._twap_price)


class _SimulatorView:
    """What a part finds in ``self.env.simulator``: the state's fields, to be read."""

    def __init__(self, state: SAOEState, twap_price: float) -> None:
        vars(self).update(zip(state._fields, state))
        self._state = state
        self.twap_price = twap_price

    def get_state(self) -> SAOEState:
        return self._state

    def done(self) -> bool:
        return self._state.metrics is not None


class _OneDayProvider(HandlerProcessedDataProvider):
    """Serves one row's features from the engine's arrays, and keeps the latest day.

    Qlib's provider keeps 100 days, which is fewer than a batch has, and reads a stock's whole file for each.
    """

    _latest: tuple[object, BaseIntradayProcessedData] | None = None

    def get_data(
        self, stock_id: str, date: pd.Timestamp, feature_dim: int, time_index: pd.Index
    ) -> BaseIntradayProcessedData:
        files = features_of(self)
        key = files, stock_id, date
        if self._latest is None or self._latest[0] != key:
            try:
                stock = files.stock(stock_id)
                position, _, bars = stock.find(np.array(date.value // DAY_NANOSECONDS))
            except (UnreadableDataError, OSError, KeyError):
                bars = np.array(0)
            if not bars:  # Qlib reads what the engine cannot, and has its own answer to a missing day
                return super().get_data(stock_id, date, feature_dim, time_index)
            frame = stock.frame(int(position))
            today_columns = len(self.feature_columns_today)
            day = BaseIntradayProcessedData()
            day.today = frame.iloc[:, :today_columns].copy()
            day.yesterday = frame.iloc[:, today_columns:].copy()
            self._latest = key, day
        return self._latest[1]


def by_state(amount: Callable[[SAOEState], float]) -> Decide:
    """Turn a function from one order's state to its next amount into a `Decide`, which serves one batch."""
    caches: dict[int, StateCache] = {}

    def decide(states: States) -> np.ndarray:
        batch, rows = states.batch, states.rows
        for row in rows.tolist():
            if row not in caches:
                caches[row] = StateCache(batch, row)
        each = saoe_states(batch, rows, [caches[row] for row in rows.tolist()])
        return _as_floats([amount(state) for state in each])

    return decide


def one_each(values: np.ndarray, rows: np.ndarray, part: object) -> np.ndarray:
    """What the part's ``on_arrays`` gave, as floats. Raises ValueError unless that is one number for each row."""
    if np.shape(values) != rows.shape:
        raise ValueError(
            f"{type(part).__name__}.on_arrays gave the shape {np.shape(values)}, but must give one number for each "
            f"of the {len(rows)} orders."
        )
    return np.asarray(values, float)


def _array_method(part: object, one_order: str) -> ArrayMethod:
    method = array_method(part, one_order)
    if method is None:
        _logger.debug("%s has no on_arrays that stands for it, so it is called for each order.", type(part).__name__)
    return method


def _no_reward(states: States) -> np.ndarray:
    return np.zeros(len(states))


def _validates_as_qlib(part: StateInterpreter | ActionInterpreter) -> bool:
    """Whether the part only checks values against its space, as Qlib's interpreters do.

    Then the space need not be built again for every call, which takes longer than the rest of a step.
    """
    return is_library_code(type(part).__call__) and is_library_code(part.validate)


def _as_floats(values: Sequence[object]) -> np.ndarray:
    """One array from what a part gave for each order: a number, or an array or a tensor of one number."""
    return np.array([value.item() if hasattr(value, "item") else value for value in values], float)


def _check_in_space(space: Space, values: Observations, count: int, what: str) -> None:
    """Qlib's validation of one value, for a stack of `count` values. `what` begins the error's message."""
    if isinstance(getattr(space, "spaces", None), Mapping):
        if not isinstance(values, (Mapping, Batch)) or set(values.keys()) != set(space.spaces):
            raise GymSpaceValidationError(f"{what} does not have the keys of its space.", space, values)
        for key, part in space.spaces.items():
            _check_in_space(part, values[key], count, f"{what}, under {key},")
        return
    stack = np.asarray(values)
    if space.shape is not None and stack.shape != (count, *space.shape):
        raise GymSpaceValidationError(f"{what} does not have the shape of its space.", space, stack[:1])
    if hasattr(space, "low"):
        in_space = stack.astype(space.dtype) if space.dtype.kind == "f" else stack
        valid = ((in_space >= space.low) & (in_space <= space.high)).reshape(count, -1).all(axis=1)
    elif space.shape == ():
        start = getattr(space, "start", 0)
        valid = (stack >= start) & (stack < start + space.n) & (stack.dtype.kind in "iub")
    else:
        valid = np.array([space.contains(each) for each in stack])
    if not valid.all():
        raise GymSpaceValidationError(f"{what} is not in its space.", space, stack[valid.argmin()])
