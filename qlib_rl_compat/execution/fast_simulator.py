"""The simple simulator on arrays. The arithmetic is Qlib's, operation by operation, so the bits are the same.

Anything unusual (an overridden method, bars out of order, whole-number prices) goes to Qlib's own step.
"""

from __future__ import annotations

import math
from operator import itemgetter
from types import ModuleType
from typing import Any, Callable

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import deferred, fast_metrics, history
from qlib_rl_compat.execution.clock import clock_of, midnight
from qlib_rl_compat.execution.episode_end import record_metrics
from qlib_rl_compat.execution.fast_metrics import EPS, total
from qlib_rl_compat.execution.overrides import unchanged
from qlib_rl_compat.patching import replace, require, wrap

_DUST = 1e-6


def _values_on(index: Any, series: Any) -> Any:
    is_aligned = type(series) is pd.Series and (series.index is index or series.index.equals(index))
    return series.values if is_aligned else None


def _quote_reader(data_class: Any) -> Callable[[Any], Any]:
    has_stock_getters = unchanged(data_class, "get_deal_price", "get_volume")

    def quotes(simulator: Any) -> tuple[Any, Any] | None:
        """The day's prices and volumes, if they are floats that lie on the simulator's ticks."""
        data, index = simulator.backtest_data, simulator.ticks_index
        day = deferred.unread(data, "df")
        if day is not None and day.index is index and has_stock_getters(data):
            if data.price_column not in day.names or data.volume_column not in day.names:
                return None
            price, volume = day.records[data.price_column], day.records[data.volume_column]
        else:
            price, volume = _values_on(index, data.get_deal_price()), _values_on(index, data.get_volume())
        is_plain = type(price) is type(volume) is np.ndarray and price.dtype.kind == volume.dtype.kind == "f"
        return (price, volume) if is_plain else None

    return quotes


def _plan(simulator: Any, amount: Any, quotes: Any) -> tuple[history.Step, Any] | None:
    """The step that trading `amount` makes and the time after it, or None if it is Qlib's to take. Changes nothing."""
    now, order, before = simulator.cur_time, simulator.order, simulator.position
    clock = clock_of(simulator.ticks_index, now, order.end_time)
    if clock is None or quotes is None or not isinstance(amount, (float, int, np.number)):
        return None
    first, available = clock.ticks_before(now), clock.ticks_before(order.end_time)
    if first >= available or clock.nanoseconds[first] != now.value:
        return None
    boundary = (first // simulator.ticks_per_step + 1) * simulator.ticks_per_step
    is_last = boundary >= available
    then = order.end_time if is_last else clock.stamp(boundary)
    ticks = clock.span(now, then)
    price, volume = quotes[0][ticks].copy(), quotes[1][ticks].copy()
    if not len(price):
        return None

    dealt = np.array([amount / len(price)] * len(price))
    limit = None if simulator.vol_threshold is None else simulator.vol_threshold * volume
    if limit is not None:
        dealt = np.minimum(dealt, limit)
    if is_last:
        dealt[-1] += before - total(dealt)
        if limit is not None:
            dealt = np.minimum(dealt, limit)
    after = before - total(dealt)
    if abs(after) < _DUST:
        after = 0.0
    if dealt.dtype != np.float64 or not (after >= -EPS and min(dealt.tolist()) >= -EPS):
        return None
    twap = simulator.twap_price
    return history.Step(order, twap, now, clock.index, ticks, volume, price, amount, dealt, before, after), then


def _begin(simulator: Any, quotes: Any) -> None:
    """Set the first tick's time and the order's mean price."""
    order, ticks = simulator.order, simulator.ticks_for_order
    clock = clock_of(simulator.ticks_index, order.start_time, order.end_time)
    if clock is not None and quotes is not None and len(ticks):
        span = clock.span(order.start_time, order.end_time)
        if clock.part(span) is ticks:
            simulator.cur_time = clock.stamp(span.start)
            simulator.twap_price = float(total(quotes[0][span].astype(float)) / len(ticks))
            if not math.isnan(simulator.twap_price):
                return
    simulator.cur_time = ticks[0]
    simulator.twap_price = float(simulator.backtest_data.get_deal_price().loc[ticks].astype(float).mean())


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
    skipped = ("_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice")
    for name in skipped:
        require(simulator, name)
    state_class = deferred.deferring_state(require(module, "SAOEState"))
    state_fields = itemgetter(*state_class._fields)
    require(simulator, "get_backtest_data", "self")
    quotes_of = _quote_reader(require(module, "DataframeIntradayBacktestData"))

    fast_metrics.quicken(module)
    for table in history.TABLES:
        setattr(simulator, table, deferred.FrameAttribute(table))

    @wrap(simulator, "_get_ticks_slice")
    def get_ticks_slice(original: Any, self: Any, start: Any, end: Any, include_end: bool = False) -> Any:
        clock = None if include_end else clock_of(self.ticks_index, start, end)
        return original(self, start, end, include_end) if clock is None else clock.part(clock.span(start, end))

    has_stock_methods = unchanged(simulator, *skipped)

    def has_plain_fields(self: Any) -> bool:
        """Whether no subclass has turned part of the state into a property."""
        return type(self) is simulator or all(
            getattr(type(self), name, None) is getattr(simulator, name, None) for name in state_class._fields
        )

    @wrap(simulator, "get_backtest_data")
    def get_backtest_data(original: Any, self: Any) -> Any:
        day, columns = (
            midnight(self.order.start_time.date()),
            (self.feature_columns_today, self.feature_columns_yesterday),
        )
        try:
            data = module.load_handler_intraday_processed_data(
                self.data_dir, self.order.stock_id, day, *columns, True, False
            )
        except (AttributeError, FileNotFoundError):
            return original(self)  # Qlib goes on to try its older file format.
        return module.DataframeIntradayBacktestData(deferred.unread(data, "today") or data.today)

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
        _begin(self, quotes_of(self) if deferred.unread(self.backtest_data, "df") else None)
        self.cur_step, self.position = 0, order.amount
        self.metrics = self.market_price = self.market_vol = self.market_vol_limit = None
        for table in history.TABLES:
            deferred.assign(self, table, history.Table(table))

    @wrap(simulator, "step")
    def step(original: Any, self: Any, amount: Any) -> None:
        is_plain = has_stock_methods(self) and has_plain_fields(self) and not self.done()
        planned = _plan(self, amount, quotes_of(self)) if is_plain else None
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
        return state_class._make(state_fields(vars(self))) if has_plain_fields(self) else original(self)
