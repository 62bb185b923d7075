"""Runs ordinary Qlib parts on a book, one order at a time, as Qlib's ``EnvWrapper`` would."""

from __future__ import annotations

import copy
import weakref
from typing import TYPE_CHECKING, Callable, Sequence, TypeVar

import numpy as np
import pandas as pd
from qlib.rl.data.base import BaseIntradayProcessedData
from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.interpreter import ActionInterpreter, StateInterpreter, _gym_space_contains
from qlib.rl.utils import EnvWrapperStatus, LogCollector

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.engine import saoe
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.days import DAY_NANOSECONDS, UnreadableDataError, features_of, is_qlibs_provider
from qlib_rl_compat.engine.rollout import Decide
from qlib_rl_compat.engine.states import States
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


class _Simulator:
    """What a part finds in ``self.env.simulator``: the state's fields, to be read."""

    def __init__(self, state: SAOEState, twap_price: float) -> None:
        vars(self).update(zip(state._fields, state))
        self._state, self.twap_price = state, twap_price

    def get_state(self) -> SAOEState:
        return self._state

    def done(self) -> bool:
        return self._state.metrics is not None


class Env:
    """What a part finds in ``self.env``. Each row of the book has one, with its own copies of the parts."""

    def __init__(self, parts: OneByOne) -> None:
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

    def begin(self, book: Book, row: int) -> None:
        """Start on the order that now has this row."""
        self.serial, self.ledger = book.serial[row], saoe.Ledger(book, row)
        self.status = EnvWrapperStatus(
            cur_step=0,
            done=False,
            initial_state=book.orders.source[row],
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
    def simulator(self) -> _Simulator:
        return _Simulator(self.state, self._twap_price)


def _validates_as_qlib(part: StateInterpreter | ActionInterpreter) -> bool:
    """Then its space need not be built again for every call, which takes longer than the rest of a step."""
    return is_library_code(type(part).__call__) and is_library_code(part.validate)


class OneByOne:
    """A part that is None runs on arrays. Each of the others is called once for each state, in Qlib's order."""

    def __init__(
        self,
        parts: tuple[StateInterpreter | None, ActionInterpreter | None, Reward | None],
        spaces: tuple[Space, Space],
        observe_on_arrays: Callable[[Book, np.ndarray], Sequence[object]],
        loglevel: int,
    ) -> None:
        self.parts, self.loglevel = parts, loglevel
        self.observation_space, self.action_space = spaces
        self._observe_on_arrays = observe_on_arrays
        self.envs: dict[int, Env] = {}

    def _current(self, book: Book, rows: np.ndarray) -> list[Env]:
        envs = [self.envs.get(row) or self.envs.setdefault(row, Env(self)) for row in rows.tolist()]
        for env, row, steps, is_done in zip(envs, rows.tolist(), book.steps[rows].tolist(), book.done(rows).tolist()):
            if env.serial != book.serial[row]:
                env.begin(book, row)
            env.status.update(cur_step=steps, done=is_done)
        return envs

    def _build_states(self, book: Book, rows: np.ndarray, envs: list[Env]) -> None:
        stale = [index for index, env in enumerate(envs) if env.state_after != env.status["cur_step"]]
        if stale:
            built = saoe.states(book, rows[stale], [envs[index].ledger for index in stale])
            for index, state, twap_price in zip(stale, built, book.twap[rows[stale]].tolist()):
                envs[index].show(state, twap_price)

    def observed(self, book: Book, rows: np.ndarray) -> list[Env]:
        """The rows' environments, whose ``obs_history`` ends with the present observation."""
        envs = self._current(book, rows)
        stale = [index for index, env in enumerate(envs) if env.observed_after != env.status["cur_step"]]
        behind = [envs[index] for index in stale]
        if self.parts[0] is not None:
            self._build_states(book, rows[stale], behind)
            observations: Sequence[object] = [self._observation(env) for env in behind]
        else:
            observations = self._observe_on_arrays(book, rows[stale]) if stale else []
        for env, observation in zip(behind, observations):
            env.status["obs_history"].append(observation)
            env.observed_after = env.status["cur_step"]
        return envs

    def _observation(self, env: Env) -> object:
        if not _validates_as_qlib(env.state_interpreter):
            return env.state_interpreter(env.state)
        observation = env.state_interpreter.interpret(env.state)
        _gym_space_contains(self.observation_space, observation)
        return observation

    def note_actions(self, book: Book, rows: np.ndarray, actions: Sequence[object]) -> list[Env]:
        """A step begins."""
        envs = self.observed(book, rows)
        for env, action in zip(envs, actions):
            env.logger.reset()
            env.status["action_history"].append(action)
        return envs

    def amounts(self, book: Book, rows: np.ndarray, actions: Sequence[object]) -> np.ndarray:
        """From the action interpreters."""
        envs = self.note_actions(book, rows, actions)
        self._build_states(book, rows, envs)
        return _numbers([self._amount(env, action) for env, action in zip(envs, actions)])

    def _amount(self, env: Env, action: object) -> object:
        if not _validates_as_qlib(env.action_interpreter):
            return env.action_interpreter(env.state, action)
        _gym_space_contains(self.action_space, action)
        return env.action_interpreter.interpret(env.state, action)

    def pay(self, book: Book, rows: np.ndarray, paid: np.ndarray | None) -> np.ndarray:
        """The rewards for the step just taken, unless they are `paid` already."""
        envs = self.observed(book, rows)
        if paid is None:
            self._build_states(book, rows, envs)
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
    ledgers: dict[int, saoe.Ledger] = {}

    def decide(states: States) -> np.ndarray:
        book, rows = states.book, states.rows
        own = [ledgers.get(row) or ledgers.setdefault(row, saoe.Ledger(book, row)) for row in rows.tolist()]
        return _numbers([amount(state) for state in saoe.states(book, rows, own)])

    return decide
