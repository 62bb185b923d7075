"""The simple simulator on arrays. The arithmetic is Qlib's, operation by operation, so the bits are the same.

Anything unusual (an overridden method, bars out of order, whole-number prices) goes to Qlib's own step.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import history
from qlib_rl_compat.execution.episode_end import record_metrics
from qlib_rl_compat.execution.overrides import unchanged
from qlib_rl_compat.patching import replace, require, wrap

_SECOND = np.timedelta64(1, "s")
_EPS = 1e-12
_DUST = 1e-6


def is_clock(index: Any, *times: Any) -> bool:
    """Whether a binary search of ``index.values`` for these times finds what pandas would."""
    return (
        type(index) is pd.DatetimeIndex
        and index.is_monotonic_increasing
        and index.is_unique
        and all(type(time) is pd.Timestamp and (time.tzinfo is None) == (index.tz is None) for time in times)
    )


def _span(index: Any, start: Any, end: Any) -> slice:
    """The ticks from `start` until a second before `end`."""
    stamps = index.values
    return slice(stamps.searchsorted(start.asm8), stamps.searchsorted(end.asm8 - _SECOND, "right"))


def _floats(series: Any, index: Any) -> Any:
    """The values of a Series of floats that lies on `index`; otherwise None."""
    if type(series) is not pd.Series or not (series.index is index or series.index.equals(index)):
        return None
    values = series.values
    return values if type(values) is np.ndarray and values.dtype.kind == "f" else None


def _mean_price(simulator: Any) -> float:
    prices, index, wanted = simulator.backtest_data.get_deal_price(), simulator.ticks_index, simulator.ticks_for_order
    values = _floats(prices, index)
    if values is not None and is_clock(index) and is_clock(wanted):
        positions = index.values.searchsorted(wanted.values)
        if positions[-1] < len(index) and (index.values[positions] == wanted.values).all():
            mean = float(values[positions].astype(float).mean())
            if mean == mean:
                return mean
    return float(prices.loc[wanted].astype(float).mean())


def _plan(simulator: Any, amount: Any) -> tuple[history.Step, Any] | None:
    """The step that trading `amount` makes and the time after it, or None if it is Qlib's to take. Changes nothing."""
    index, now, order = simulator.ticks_index, simulator.cur_time, simulator.order
    if not isinstance(amount, (float, int, np.number)) or not is_clock(index, now, order.end_time):
        return None
    stamps = index.values
    first = int(stamps.searchsorted(now.asm8))
    if first == len(stamps) or stamps[first] != now.asm8:
        return None
    boundary = (first // simulator.ticks_per_step + 1) * simulator.ticks_per_step
    is_last = boundary >= len(stamps) or stamps[boundary] >= order.end_time.asm8
    then = order.end_time if is_last else index[boundary]
    ticks = slice(first, int(stamps.searchsorted(then.asm8 - _SECOND, "right")))
    volume = _floats(simulator.backtest_data.get_volume(), index)
    price = _floats(simulator.backtest_data.get_deal_price(), index)
    count = ticks.stop - first
    if volume is None or price is None or count < 1:
        return None
    volume, price = volume[ticks].copy(), price[ticks].copy()

    limit = np.inf if simulator.vol_threshold is None else simulator.vol_threshold * volume
    dealt = np.minimum(np.full(count, amount / count), limit)
    if is_last:
        dealt[-1] += simulator.position - dealt.sum()
        dealt = np.minimum(dealt, limit)
    position = simulator.position - dealt.sum()
    if abs(position) < _DUST:
        position = 0.0
    if dealt.dtype != np.float64 or not (position >= -_EPS and dealt.min() >= -_EPS):
        return None
    step = history.Step(
        order, simulator.twap_price, now, index, ticks, volume, price, amount, dealt, simulator.position, position
    )
    return step, then


def array_simulator(module: ModuleType) -> None:
    simulator = require(module, "SingleAssetOrderExecutionSimple")
    require(
        simulator,
        "__init__",
        *("self", "order", "data_dir", "feature_columns_today", "feature_columns_yesterday"),
        *("data_granularity", "ticks_per_step", "vol_threshold"),
    )
    require(simulator, "step", "self", "amount")
    require(simulator, "_get_ticks_slice", "self", "start", "end", "include_end")
    require(simulator, "_metrics_collect", "self", "datetime", "market_vol", "market_price", "amount", "exec_vol")
    skipped = ("_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice")
    for name in skipped:
        require(simulator, name)
    state_class = history.deferring_state(require(module, "SAOEState"))
    fields = state_class._fields

    for table in history.TABLES:
        setattr(simulator, table, history.TableAttribute(table))

    @wrap(simulator, "_get_ticks_slice")
    def get_ticks_slice(original: Any, self: Any, start: Any, end: Any, include_end: bool = False) -> Any:
        if include_end or not is_clock(self.ticks_index, start, end):
            return original(self, start, end, include_end)
        return self.ticks_index[_span(self.ticks_index, start, end)]

    is_stock = unchanged(simulator, *skipped)

    def may_defer(self: Any) -> bool:
        return type(self) is simulator or all(
            isinstance(getattr(type(self), table), history.TableAttribute) for table in history.TABLES
        )

    @replace(simulator, "__init__")
    def init(
        self: Any,
        order: Any,
        data_dir: Any,
        feature_columns_today: list[str] = [],  # noqa: B006 (Qlib's signature)
        feature_columns_yesterday: list[str] = [],  # noqa: B006
        data_granularity: int = 1,
        ticks_per_step: int = 30,
        vol_threshold: float | None = None,
    ) -> None:
        super(simulator, self).__init__(initial=order)
        assert ticks_per_step % data_granularity == 0, "ticks_per_step must be a multiple of data_granularity"
        self.order, self.data_dir, self.vol_threshold = order, data_dir, vol_threshold
        self.feature_columns_today, self.feature_columns_yesterday = feature_columns_today, feature_columns_yesterday
        self.ticks_per_step = ticks_per_step // data_granularity
        self.backtest_data = self.get_backtest_data()
        self.ticks_index = self.backtest_data.get_time_index()
        self.ticks_for_order = self._get_ticks_slice(self.order.start_time, self.order.end_time)
        self.cur_time, self.cur_step, self.position = self.ticks_for_order[0], 0, order.amount
        self.twap_price = _mean_price(self)
        self.metrics = self.market_price = self.market_vol = self.market_vol_limit = None
        for table in history.TABLES:
            empty = history.Deferred(table)
            setattr(self, table, empty if may_defer(self) else empty.frame())

    @wrap(simulator, "step")
    def step(original: Any, self: Any, amount: Any) -> None:
        planned = _plan(self, amount) if is_stock(self) and may_defer(self) and not self.done() else None
        if planned is None:
            original(self, amount)
            return
        taken, then = planned
        self.market_vol, self.market_price, self.position = taken.market_volume, taken.market_price, taken.position
        history.record(self, taken)
        if self.done():
            record_metrics(self)
        self.cur_time = then
        self.cur_step += 1

    @wrap(simulator, "get_state")
    def get_state(original: Any, self: Any) -> Any:
        if not may_defer(self):
            return original(self)
        own = vars(self)
        return state_class._make([own[name] if name in history.TABLES else getattr(self, name) for name in fields])
