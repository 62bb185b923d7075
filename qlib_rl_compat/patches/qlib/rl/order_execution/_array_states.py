"""Qlib's own interpreters and rewards on a state whose history has not been built.

Such a state exists only inside an EnvWrapper whose every part is Qlib's own code. A user's code always gets DataFrames.
"""

from __future__ import annotations

import functools
import math
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.order_execution import interpreter as interpreters
from qlib.rl.order_execution import reward as rewards
from qlib.rl.order_execution import simulator_simple
from qlib.rl.order_execution.interpreter import FullHistoryStateInterpreter
from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.order_execution.state import SAOEState
from qlib.rl.utils import EnvWrapper, LogCollector

from qlib_rl_compat.patches._upstream import Untouched
from qlib_rl_compat.patches.qlib.rl._lazy import resolved, unread
from qlib_rl_compat.patches.qlib.rl.data._days import Day
from qlib_rl_compat.patches.qlib.rl.order_execution import _array_steps, _parts
from qlib_rl_compat.patches.qlib.rl.order_execution._array_steps import History, mean_price, midnight
from qlib_rl_compat.patches.qlib.rl.utils.env_wrapper import running

_PARTS = {cls: Untouched(cls, *names) for cls, names in _parts.METHODS.items()}
_ENV = Untouched(EnvWrapper, "reset", "step")
_PROVIDER = Untouched(HandlerProcessedDataProvider, "get_data")
_HELPERS = Untouched(interpreters, *_parts.HELPERS)
LOGGER = Untouched(LogCollector, "add_any")
SKIPPED = (*_PARTS.values(), _ENV, _PROVIDER, _HELPERS, LOGGER)
_fields = itemgetter(*SAOEState._fields)
_total = np.add.reduce


def _is_qlibs(part: object) -> bool:
    return type(part) in _PARTS and _PARTS[type(part)](part)


def unbuilt_state(simulator: Simulator) -> SAOEState | None:
    """The state with its two tables left unbuilt, if none but Qlib's own code will see it."""
    env, leaving = running.get()
    if (
        env is not None
        and simulator is vars(env).get("simulator")
        and simulator is not leaving
        and _array_steps.unread_steps(simulator) is not None
        and _ENV(env)
        and _array_steps.SIMULATOR(simulator)
        and simulator_simple.SAOEState is SAOEState
        and _is_qlibs(env.state_interpreter)
        and _is_qlibs(env.action_interpreter)
        and (env.reward_fn is None or _is_qlibs(env.reward_fn))
        and env.aux_info_collector is None
    ):
        return SAOEState._make(_fields(vars(simulator)))
    return None


def is_unbuilt(state: SAOEState) -> bool:
    """Whether the state came from `unbuilt_state`."""
    return type(state) is SAOEState and type(state.history_steps) is History


def built(state: SAOEState) -> SAOEState:
    """The state as Qlib's own code needs it."""
    if not is_unbuilt(state):
        return state
    return state._replace(history_exec=resolved(state.history_exec), history_steps=resolved(state.history_steps))


def _steps(state: SAOEState) -> tuple[_array_steps.Step, ...] | None:
    is_unread = is_unbuilt(state) and state.history_exec.built is None and state.history_steps.built is None
    return state.history_steps.steps if is_unread else None


def observe(interpreter: FullHistoryStateInterpreter, state: SAOEState) -> dict[str, np.ndarray] | None:
    """FullHistoryStateInterpreter's observation, if the case is plain and the observation plainly in its space."""
    steps, provider = _steps(state), interpreter.processed_data_provider
    if steps is None or not (_PROVIDER(provider) and _HELPERS() and _array_steps.QUOTES(state.backtest_data)):
        return None
    order, now, quotes = state.order, state.cur_time, unread(state.backtest_data, "df")
    if quotes is None or quotes.index is not state.ticks_index or type(now) is not pd.Timestamp or now.tzinfo:
        return None
    most, shape = interpreter.max_step, (interpreter.data_ticks, interpreter.data_dim)
    try:
        data = provider.get_data(order.stock_id, midnight(order.start_time.date()), shape[1], state.ticks_index)
    except (FileNotFoundError, KeyError):
        return None
    today, yesterday = unread(data, "today"), unread(data, "yesterday")
    if today is None or yesterday is None or not (_fits(today, shape) and _fits(yesterday, shape)):
        return None
    amounts = [order.amount, *(step.position for step in steps)]
    if len(steps) > most or state.cur_step < 0 or not (min(amounts) >= 0 and state.position >= 0):
        return None
    known = today.float32.copy(order="K")
    known[today.clock.ticks_before(now) :] = 0.0
    positions = np.zeros(most, np.float32)
    positions[: len(amounts)] = amounts[:most]
    return {
        "data_processed": known,
        "data_processed_prev": yesterday.float32.copy(order="K"),
        "acquiring": np.array(order.direction == order.BUY, np.int32),
        "cur_tick": np.array(min(quotes.clock.ticks_before(now), shape[0] - 1), np.int32),
        "cur_step": np.array(min(state.cur_step, most - 1), np.int32),
        "num_step": np.array(most, np.int32),
        "target": np.array(order.amount, np.float32),
        "position": np.array(state.position, np.float32),
        "position_history": positions,
    }


def _fits(day: Day, shape: tuple[int, int]) -> bool:
    return day.is_complete and (len(day.records), len(day.names)) == shape


def penalised_advantage(reward: rewards.PAPenaltyReward, state: SAOEState) -> float | None:
    """PAPenaltyReward's result, if the case is plain."""
    steps, whole = _steps(state), state.order.amount
    if not steps or not (whole > 0 and isinstance(steps[-1].amount, (float, int))):
        return None
    last = steps[-1]
    if len(steps) > 1 and steps[-2].time >= last.time:  # someone has turned the clock back
        return None
    advantage = last.terms.advantage(mean_price(_total(last.price * last.dealt), _total(last.dealt)))
    advantage = advantage * float(last.amount) / whole
    penalty = -reward.penalty * _total((last.dealt / whole) ** 2)
    if not math.isfinite(advantage + penalty):
        return None
    reward.log("reward/pa", advantage)
    reward.log("reward/penalty", penalty)
    return (advantage + penalty) * reward.scale  # type: ignore[no-any-return]


class _Prices:
    """All that PPOReward asks of the day's data."""

    def __init__(self, prices: np.ndarray) -> None:
        self.get_deal_price = functools.partial(pd.Series, prices, copy=True)


def for_ppo_reward(state: SAOEState) -> SAOEState:
    """A state on which PPOReward's own code runs without any frame being built. It reads only whole columns."""
    steps, data = _steps(state), state.backtest_data
    day = unread(data, "df") if _array_steps.QUOTES(data) else None
    if not steps or day is None or data.price_column not in day.names:
        return built(state)
    dealt, price = map(np.concatenate, zip(*((step.dealt, step.price) for step in steps)))
    columns: Any = {"deal_amount": dealt, "market_price": price}
    return state._replace(history_exec=columns, backtest_data=_Prices(day.records[data.price_column]))
