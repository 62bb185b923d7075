"""The simple simulator: NumPy 1's and pandas 1.5's numbers, metrics for every order, and clear errors."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Callable

import numpy as np
import pandas as pd
from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.utils import LogLevel

from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches._upstream import require, runs_library_code_only
from qlib_rl_compat.patches.qlib._numbers import widen
from qlib_rl_compat.patches.qlib.rl._order_errors import NO_BARS, backtest_file, cannot_execute, fault_in, unknown_stock
from qlib_rl_compat.patches.qlib.rl.order_execution.utils import append_rows

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.data.base import BaseIntradayBacktestData


def simulator_history_types() -> None:
    wrap(Simulator, "_dataframe_append", append_rows)


def writable_quotes() -> None:
    wrap(Simulator, "_split_exec_vol", _split_exec_vol)


def simulator_amounts() -> None:
    wrap(Simulator, "__init__", _init)
    wrap(Simulator, "step", _step)


def unfilled_metrics() -> None:
    require(Simulator, "_metrics_collect")
    wrap(Simulator, "step", _step)


def simulator_errors() -> None:
    wrap(Simulator, "__init__", _init)
    wrap(Simulator, "get_backtest_data", _get_backtest_data)


def _init(original: Callable[..., None], self: Simulator, order: Order, *args: object, **kwargs: object) -> None:
    widens = "simulator_amounts" in applied
    explains = "simulator_errors" in applied
    if widens:
        order.amount = widen(order.amount)  # an unpickled order has not been through __post_init__
    try:
        original(self, order, *args, **kwargs)
    except (IndexError, KeyError) as error:
        if not (explains and _fault_in_bars(self)):
            raise
        raise _cannot_simulate(self) from error
    # A subclass may mend the bars, or cope with them.
    if explains and _fault_in_bars(self) and runs_library_code_only(self):
        raise _cannot_simulate(self)
    if widens and isinstance(self.vol_threshold, np.floating):
        self.vol_threshold = float(self.vol_threshold)  # on NumPy 1 it did not widen the float32 volumes


def _fault_in_bars(simulator: Simulator) -> str:
    """What keeps the day's bars from serving the order. Empty if nothing does, or if they have not been read."""
    ticks, order = getattr(simulator, "ticks_index", None), getattr(simulator, "order", None)
    if order is None or not isinstance(ticks, pd.DatetimeIndex):
        return ""
    if not len(ticks):
        return NO_BARS
    if not ticks.is_unique:
        # Qlib counts steps from the day's first bar, so only a duplicate after the order's end is harmless.
        counted = ticks[ticks < order.end_time]
        if not counted.is_unique:
            return fault_in(counted)
    if not len(getattr(simulator, "ticks_for_order", ticks)):
        return f"has no bars from {order.start_time.time()} to {order.end_time.time()}. Change the order's hours."
    return ""


def _cannot_simulate(simulator: Simulator) -> ValueError:
    stock = simulator.order.stock_id
    file = backtest_file(simulator.data_dir, stock)
    return ValueError(f"{cannot_execute(stock, simulator.order.start_time)} {file} {_fault_in_bars(simulator)}")


def _step(original: Callable[..., None], self: Simulator, amount: float) -> None:
    original(self, widen(amount) if "simulator_amounts" in applied else amount)
    # Qlib asks whether it is done before it moves the clock, so it only sees orders that were filled.
    if "unfilled_metrics" in applied and self.metrics is None and self.done():
        _log_unfilled(self)


def _log_unfilled(self: Simulator) -> None:
    """Give an order that ends unfilled the metrics and logs that Qlib gives a filled one."""
    self.metrics = self._metrics_collect(
        self.ticks_index[0],
        *(self.history_exec[name] for name in ("market_volume", "market_price")),
        self.history_steps["amount"].sum(),
        self.history_exec["deal_amount"],
    )
    if self.env is None:
        return
    logger = self.env.logger
    for name in ("history_steps", "history_exec"):
        logger.add_any(name, getattr(self, name), loglevel=LogLevel.DEBUG)
    for name, value in self.metrics.items():
        (logger.add_scalar if isinstance(value, float) else logger.add_any)(name, value)


def _split_exec_vol(original: Callable[..., np.ndarray], self: Simulator, exec_vol_sum: float) -> np.ndarray:
    volumes = original(self, exec_vol_sum)
    for values in (self.market_price, self.market_vol):
        values.flags.writeable = True
    return volumes


def _get_backtest_data(original: Callable[..., BaseIntradayBacktestData], self: Simulator) -> BaseIntradayBacktestData:
    stock, start = self.order.stock_id, self.order.start_time
    try:
        return _read_either_format(original, self)
    except FileNotFoundError as error:
        raise unknown_stock(stock, start, backtest_file(self.data_dir, stock)) from error
    except KeyError as error:
        file = backtest_file(self.data_dir, stock)
        raise KeyError(f"{cannot_execute(stock, start)} {file} does not hold {error}.") from error


def _read_either_format(read: Callable[..., BaseIntradayBacktestData], self: Simulator) -> BaseIntradayBacktestData:
    try:
        return read(self)
    except TypeError:
        if not isinstance(self.data_dir, str):
            raise
    self.data_dir = Path(self.data_dir)  # Qlib's fallback to its older file format joins paths with `/`
    return read(self)
