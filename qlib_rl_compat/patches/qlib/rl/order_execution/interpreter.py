"""The order-execution interpreters: NumPy 1's numbers, a valid last observation, and clear errors."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import pandas as pd
from qlib.rl.interpreter import GymSpaceValidationError
from qlib.rl.order_execution.interpreter import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    TwapRelativeActionInterpreter,
)
from qlib.utils.time import Freq

from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches._upstream import runs_library_code_only
from qlib_rl_compat.patches.qlib._numbers import widen
from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute, fault_in, unknown_stock
from qlib_rl_compat.policies.native_losses import AttributeProxy

if TYPE_CHECKING:
    from qlib.rl.data.base import BaseIntradayProcessedData
    from qlib.rl.order_execution.state import SAOEState


def action_amounts() -> None:
    wrap(TwapRelativeActionInterpreter, "interpret", _twap_amount)
    wrap(CategoricalActionInterpreter, "interpret", _widen_shares)


def twap_step_count() -> None:
    wrap(TwapRelativeActionInterpreter, "interpret", _twap_amount)


def last_step_observation() -> None:
    wrap(CurrentStepStateInterpreter, "interpret", _current_step)


def feature_errors() -> None:
    wrap(FullHistoryStateInterpreter, "interpret", _full_history)
    wrap(FullHistoryStateInterpreter, "__call__", _observe_and_validate)


def _twap_amount(
    original: Callable[..., float], self: TwapRelativeActionInterpreter, state: SAOEState, action: float
) -> float:
    if "action_amounts" in applied:
        action = widen(action)
    exchange = getattr(getattr(state, "backtest_data", None), "_exchange", None)
    if "twap_step_count" in applied and exchange is not None and exchange.freq != "1min":
        # Under Qlib's backtest, ticks_per_step counts minutes and not bars.
        minutes = Freq.get_min_delta(exchange.freq, "0min")
        state = state._replace(ticks_per_step=max(state.ticks_per_step // minutes, 1))
    return original(self, state, action)


def _widen_shares(
    original: Callable[..., float], self: CategoricalActionInterpreter, state: SAOEState, action: int
) -> float:
    if any(widen(value) is not value for value in self.action_values):  # the user's own stay as they are
        self = AttributeProxy(self, {}, action_values=[widen(value) for value in self.action_values])
    return original(self, state, action)


def _current_step(
    original: Callable[..., dict[str, Any]], self: CurrentStepStateInterpreter, state: SAOEState
) -> object:
    observation = original(self, state)
    if state.cur_step == self.max_step:
        # As in FullHistoryStateInterpreter. A subclass may have widened the space, and then keeps its number.
        space = getattr(self.observation_space, "spaces", {}).get("cur_step")
        if getattr(space, "high", None) == self.max_step - 1:
            observation["cur_step"] = self.max_step - 1
    return observation


def _observe_and_validate(
    original: Callable[..., object], self: FullHistoryStateInterpreter, simulator_state: SAOEState
) -> object:
    try:
        return original(self, simulator_state)
    except GymSpaceValidationError:
        fault = _fault_in_features(self, simulator_state)
        if not fault:
            raise
    raise _explain(self, simulator_state, fault)  # outside the handler: Qlib's error prints the whole observation


def _full_history(
    original: Callable[..., dict[str, Any]], self: FullHistoryStateInterpreter, state: SAOEState
) -> object:
    stock = state.order.stock_id
    try:
        observation = original(self, state)
    except FileNotFoundError as error:
        raise unknown_stock(stock, state.order.start_time, error.filename or _feature_file(self, stock)) from error
    except KeyError as error:
        day = cannot_execute(stock, state.order.start_time)
        raise KeyError(f"{day} {_feature_file(self, stock)} does not hold {error}.") from error
    # contrib.backtest does not validate observations, so there such a day would pass unnoticed. A subclass may mend it.
    if len(observation["data_processed"]) != self.data_ticks and runs_library_code_only(self):
        fault = fault_in(_features(self, state).today.index)
        if fault:
            raise _explain(self, state, fault)
    return observation


def _explain(interpreter: FullHistoryStateInterpreter, state: SAOEState, fault: str) -> ValueError:
    stock = state.order.stock_id
    return ValueError(f"{cannot_execute(stock, state.order.start_time)} {_feature_file(interpreter, stock)} {fault}")


def _feature_file(interpreter: FullHistoryStateInterpreter, stock: str) -> str:
    provider = interpreter.processed_data_provider
    if hasattr(provider, "data_dir") and hasattr(provider, "backtest"):
        return str(Path(provider.data_dir, "backtest" if provider.backtest else "feature", f"{stock}.pkl"))
    if hasattr(provider, "_data_dir"):
        return str(Path(provider._data_dir, f"{stock}.pkl"))
    return f"the data of {type(provider).__name__}"


def _features(interpreter: FullHistoryStateInterpreter, state: SAOEState) -> BaseIntradayProcessedData:
    return interpreter.processed_data_provider.get_data(
        stock_id=state.order.stock_id,
        date=pd.Timestamp(state.order.start_time.date()),
        feature_dim=interpreter.data_dim,
        time_index=state.ticks_index,
    )


def _fault_in_features(interpreter: FullHistoryStateInterpreter, state: SAOEState) -> str:
    data = _features(interpreter, state)
    fault = fault_in(data.today.index)
    if fault:
        return fault
    for frame in (data.today, data.yesterday):
        if frame.shape != (interpreter.data_ticks, interpreter.data_dim):
            return (
                f"gives {frame.shape[0]} bars of {frame.shape[1]} features on that day, but the state interpreter has "
                f"data_ticks={interpreter.data_ticks} and data_dim={interpreter.data_dim}. Fill or drop that day, "
                "or correct the configuration."
            )
        rows, columns = np.nonzero(frame.isna().to_numpy())
        if len(rows):
            return f"has no value for {frame.columns[columns[0]]} at {frame.index[rows[0]]}. Fill it or drop that day."
    return ""
