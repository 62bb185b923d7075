"""Runs ordinary Qlib parts on a book, one order at a time, as Qlib's ``EnvWrapper`` would."""

from __future__ import annotations

import copy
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

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS, UnreadableDataError, features_of, is_qlibs_provider
from qlib_rl_compat.engine.errors import UnsupportedPartError as UnsupportedPartError
from qlib_rl_compat.engine.parts import interpreters as _actions  # noqa: F401 (these three define the stand-ins for Qlib's parts)
from qlib_rl_compat.engine.parts import rewards as _rewards  # noqa: F401
from qlib_rl_compat.engine.parts.protocol import ArrayMethod, Observations
from qlib_rl_compat.engine.parts.protocol import array_method as array_method
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import Decide, States
from qlib_rl_compat.engine.simulation.simulator import StateCache, saoe_states
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Space
    from qlib.rl import Reward
    from qlib.rl.order_execution.state import SAOEState

Part = TypeVar("Part", "StateInterpreter", "ActionInterpreter", "Reward")


class _LatestDay(HandlerProcessedDataProvider):
    """Qlib's provider keeps 100 days, which is fewer than a batch has, and reads a stock's whole file for each."""

    _latest: tuple[object, BaseIntradayProcessedData] | None = None

    def get_data(
        self, stock_id: str, date: pd.Timestamp, feature_dim: int, time_index: pd.Index
    ) -> BaseIntradayProcessedData:
        table = features_of(self)
        if self._latest is None or self._latest[0] != (table, stock_id, date):
            try:
                stock = table.stock(stock_id)
                position, _, bars = stock.find(np.array(date.value // DAY_NANOSECONDS))
            except (UnreadableDataError, OSError, KeyError):
                bars = np.array(0)
            if not bars:  # Qlib reads what the engine cannot, and has its own answer to a missing day
                return super().get_data(stock_id, date, feature_dim, time_index)
            day, frame, split = BaseIntradayProcessedData(), stock.frame(int(position)), len(self.feature_columns_today)
            day.today, day.yesterday = frame.iloc[:, :split].copy(), frame.iloc[:, split:].copy()
            self._latest = (table, stock_id, date), day
        return self._latest[1]


class _SimulatorView:
    """What a part finds in ``self.env.simulator``: the state's fields, to be read."""

    def __init__(self, state: SAOEState, twap_price: float) -> None:
        vars(self).update(zip(state._fields, state))
        self._state, self.twap_price = state, twap_price

    def get_state(self) -> SAOEState:
        return self._state

    def done(self) -> bool:
        return self._state.metrics is not None


class EnvView:
    """What a part finds in ``self.env``. Each row of the book has one, with its own copies of the parts."""

    def __init__(self, parts: PerOrderRunner) -> None:
        self.logger = LogCollector(parts.loglevel)
        self.logger.reset()
        self.observation_space, self.action_space = parts.observation_space, parts.action_space
        self.state_interpreter, self.action_interpreter, self.reward_fn = map(self._own_copy, parts.parts)
        provider = getattr(self.state_interpreter, "processed_data_provider", None)
        if is_qlibs_provider(provider):
            provider.__class__ = _LatestDay
        self.serial = 0

    def _own_copy(self, part: Part | None) -> Part:
        if part is None:
            return None
        with shadowing(part, "env", None):  # an earlier environment cannot be copied
            own = copy.deepcopy(part)
        own.env = weakref.proxy(self)
        return own

    def begin(self, batch: OrderBatch, row: int) -> None:
        """Start on the order that now has this row."""
        self.serial, self.cache = batch.serial[row], StateCache(batch, row)
        self.status = EnvWrapperStatus(
            cur_step=0,
            done=False,
            initial_state=batch.orders.source[row],
            obs_history=[],
            action_history=[],
            reward_history=[],
        )
        self.state_after, self.observed_after = -1, -1
        """The numbers of steps that had been taken when the state was last built, and last observed."""

    def show(self, state: SAOEState, twap_price: float) -> None:
        """Take the order's present state."""
        self.state, self.state_after, self._twap_price = state, state.cur_step, twap_price

    @property
    def simulator(self) -> _SimulatorView:
        return _SimulatorView(self.state, self._twap_price)


def _validates_as_qlib(part: StateInterpreter | ActionInterpreter) -> bool:
    """Then its space need not be built again for every call, which takes longer than the rest of a step."""
    return is_library_code(type(part).__call__) and is_library_code(part.validate)


class PerOrderRunner:
    """A part that is None runs on arrays. Each of the others is called once for each state, in Qlib's order."""

    def __init__(
        self,
        parts: tuple[StateInterpreter | None, ActionInterpreter | None, Reward | None],
        spaces: tuple[Space, Space],
        observe_on_arrays: Callable[[OrderBatch, np.ndarray], Sequence[object]],
        loglevel: int,
    ) -> None:
        self.parts, self.loglevel = parts, loglevel
        self.observation_space, self.action_space = spaces
        self._observe_on_arrays = observe_on_arrays
        self.envs: dict[int, EnvView] = {}

    def _current(self, batch: OrderBatch, rows: np.ndarray) -> list[EnvView]:
        envs = [self.envs.get(row) or self.envs.setdefault(row, EnvView(self)) for row in rows.tolist()]
        for env, row, steps, is_done in zip(envs, rows.tolist(), batch.steps[rows].tolist(), batch.done(rows).tolist()):
            if env.serial != batch.serial[row]:
                env.begin(batch, row)
            env.status.update(cur_step=steps, done=is_done)
        return envs

    def _build_states(self, batch: OrderBatch, rows: np.ndarray, envs: list[EnvView]) -> None:
        stale = [index for index, env in enumerate(envs) if env.state_after != env.status["cur_step"]]
        if stale:
            built = saoe_states(batch, rows[stale], [envs[index].cache for index in stale])
            for index, state, twap_price in zip(stale, built, batch.twap[rows[stale]].tolist()):
                envs[index].show(state, twap_price)

    def observed(self, batch: OrderBatch, rows: np.ndarray) -> list[EnvView]:
        """The rows' environments, whose ``obs_history`` ends with the present observation."""
        envs = self._current(batch, rows)
        stale = [index for index, env in enumerate(envs) if env.observed_after != env.status["cur_step"]]
        behind = [envs[index] for index in stale]
        if self.parts[0] is not None:
            self._build_states(batch, rows[stale], behind)
            observations: Sequence[object] = [self._observation(env) for env in behind]
        else:
            observations = self._observe_on_arrays(batch, rows[stale]) if stale else []
        for env, observation in zip(behind, observations):
            env.status["obs_history"].append(observation)
            env.observed_after = env.status["cur_step"]
        return envs

    def _observation(self, env: EnvView) -> object:
        if not _validates_as_qlib(env.state_interpreter):
            return env.state_interpreter(env.state)
        observation = env.state_interpreter.interpret(env.state)
        _gym_space_contains(self.observation_space, observation)
        return observation

    def note_actions(self, batch: OrderBatch, rows: np.ndarray, actions: Sequence[object]) -> list[EnvView]:
        """A step begins."""
        envs = self.observed(batch, rows)
        for env, action in zip(envs, actions):
            env.logger.reset()
            env.status["action_history"].append(action)
        return envs

    def amounts(self, batch: OrderBatch, rows: np.ndarray, actions: Sequence[object]) -> np.ndarray:
        """From the action interpreters."""
        envs = self.note_actions(batch, rows, actions)
        self._build_states(batch, rows, envs)
        return _numbers([self._amount(env, action) for env, action in zip(envs, actions)])

    def _amount(self, env: EnvView, action: object) -> object:
        if not _validates_as_qlib(env.action_interpreter):
            return env.action_interpreter(env.state, action)
        _gym_space_contains(self.action_space, action)
        return env.action_interpreter.interpret(env.state, action)

    def pay(self, batch: OrderBatch, rows: np.ndarray, paid: np.ndarray | None) -> np.ndarray:
        """The rewards for the step just taken, unless they are `paid` already."""
        envs = self.observed(batch, rows)
        if paid is None:
            self._build_states(batch, rows, envs)
            paid = _numbers([env.reward_fn(env.state) for env in envs])
        for env, reward in zip(envs, paid.tolist()):
            env.status["reward_history"].append(reward)
        return paid

    def logs(self, rows: np.ndarray) -> list[dict[str, tuple[int, object]]]:
        """What the parts have logged since the step began: each name's level and value."""
        return [self.envs[row].logger._logged for row in rows.tolist()]


def _numbers(values: Sequence[object]) -> np.ndarray:
    """A part may give an array or a tensor of one number."""
    return np.array([value.item() if hasattr(value, "item") else value for value in values], float)


def by_state(amount: Callable[[SAOEState], float]) -> Decide:
    """For one book: lets a function of one order's state decide."""
    caches: dict[int, StateCache] = {}

    def decide(states: States) -> np.ndarray:
        batch, rows = states.batch, states.rows
        own = [caches.get(row) or caches.setdefault(row, StateCache(batch, row)) for row in rows.tolist()]
        return _numbers([amount(state) for state in saoe_states(batch, rows, own)])

    return decide


_logger = logging.getLogger(__name__)


class PartRunner:
    """For each step, call `amounts`, step the book, and call `pay` if there is a reward. `observe` at any time."""

    def __init__(
        self,
        state: StateInterpreter,
        action: ActionInterpreter,
        reward: Reward | None = None,
        loglevel: int = LogLevel.PERIODIC,
    ) -> None:
        self.state, self.action, self.reward = state, action, reward
        self._spaces = state.observation_space, action.action_space
        self._observe, self._amounts = _method(state, "interpret"), _method(action, "interpret")
        self._pay = _nothing if reward is None else _method(reward, "reward")
        self.on_arrays = None not in (self._observe, self._amounts, self._pay)
        """Whether all of the parts run on arrays."""
        slow = (None if self._observe else state, None if self._amounts else action, None if self._pay else reward)
        self._one_by_one = PerOrderRunner(slow, self._spaces, self._observe_each, int(loglevel))
        self._checks_observations = not type(state).__module__.startswith(("qlib.", "qlib_rl_compat."))

    def observe(self, batch: OrderBatch, rows: np.ndarray) -> Observations | Batch:
        """The observations, stacked."""
        if self._observe is None:
            envs = self._one_by_one.observed(batch, rows)
            return stacking.stack([env.status["obs_history"][-1] for env in envs], as_batch=True)
        observations = self._observe(States(batch, rows))
        if self._checks_observations:
            _check(self._spaces[0], observations, len(rows), f"An observation of {type(self.state).__name__}")
        return observations

    def _observe_each(self, batch: OrderBatch, rows: np.ndarray) -> Sequence[object]:
        each: Sequence[object] = stacking.unstack(self.observe(batch, rows))
        return each

    def amounts(self, batch: OrderBatch, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """What each order's action asks to trade."""
        if self._amounts is None:
            return self._one_by_one.amounts(batch, rows, stacking.unstack(actions))
        if not self.on_arrays:
            self._one_by_one.note_actions(batch, rows, stacking.unstack(actions))
        _check(self._spaces[1], actions, len(rows), "The action")
        return one_each(self._amounts(States(batch, rows), actions), rows, self.action)

    def pay(self, batch: OrderBatch, rows: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rewards for the step just taken, and what a reward on arrays logs."""
        states = States(batch, rows)
        paid = one_each(self._pay(states), rows, self.reward) if self._pay else None
        if paid is None or not self.on_arrays:
            paid = self._one_by_one.pay(batch, rows, paid)
        for row in rows[~np.isfinite(paid)]:
            raise ValueError(
                f"The reward for {batch.orders.name(row)} is not a finite number. Check that day's prices."
            )
        return paid, states.logs

    def start_afresh(self) -> None:
        """Parts that are called for each order forget all orders so far."""
        self._one_by_one.envs.clear()

    def own_logs(self, rows: np.ndarray) -> list[dict[str, tuple[int, object]]]:
        """After `pay`: what the other parts logged for each row, as a level and a value by name. Empty if none."""
        return [] if self.on_arrays else self._one_by_one.logs(rows)


def _method(part: object, one_order: str) -> ArrayMethod:
    method = array_method(part, one_order)
    if method is None:
        _logger.debug("%s has no on_arrays that stands for it, so it is called for each order.", type(part).__name__)
    return method


def _nothing(states: States) -> np.ndarray:
    return np.zeros(len(states))


def one_each(values: np.ndarray, rows: np.ndarray, part: object) -> np.ndarray:
    """What an ``on_arrays`` gave, if it is a number for each order."""
    if np.shape(values) != rows.shape:
        raise ValueError(
            f"{type(part).__name__}.on_arrays gave the shape {np.shape(values)}, but must give one number for each "
            f"of the {len(rows)} orders."
        )
    return np.asarray(values, float)


def _check(space: Space, values: Observations, count: int, what: str) -> None:
    """Qlib's validation, for a stack of dicts, boxes or choices."""
    if isinstance(getattr(space, "spaces", None), Mapping):
        if not isinstance(values, (Mapping, Batch)) or set(values.keys()) != set(space.spaces):
            raise GymSpaceValidationError(f"{what} does not have the keys of its space.", space, values)
        for key, part in space.spaces.items():
            _check(part, values[key], count, f"{what}, under {key},")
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
