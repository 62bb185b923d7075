"""A day of a stock's data is cached under the right key, and an order's bars are its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Hashable

import numpy as np
import pandas as pd
from qlib.backtest.decision import IdxTradeRange, TradeRange, TradeRangeByTime
from qlib.data.data import Cal
from qlib.rl.data import native
from qlib.rl.data import native as upstream
from qlib.utils.index_data import SingleData

from qlib_rl_compat.patches._changes import record, replace
from qlib_rl_compat.patches._upstream import ShapeError, require
from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute
from qlib_rl_compat.patches.qlib.rl.data._caches import file_version, rekey

if TYPE_CHECKING:
    from qlib.backtest import Exchange, Order

EXAMPLE_CLASSES = {
    "qlib.data.dataset": ["DatasetH"],
    "qlib.data.dataset.loader": ["QlibDataLoader"],
    "qlib.data.dataset.processor": ["TimeRangeFlt"],
    "qlib.contrib.data.highfreq_handler": ["HighFreqGeneralHandler", "HighFreqGeneralBacktestHandler"],
    "qlib.contrib.data.highfreq_processor": ["HighFreqNorm"],
    # pandas 3 keeps the names of stocks and columns in Arrow arrays.
    "pyarrow.lib": ["_restore_array", "py_buffer", "type_for_alias"],
}


def example_pickles() -> None:
    if not hasattr(upstream, "restricted_pickle_load"):
        raise ShapeError("this Qlib unpickles any class")
    from qlib.utils import pickle_utils

    added = {(module, name) for module, names in EXAMPLE_CLASSES.items() for name in names}
    listed = require(pickle_utils, "SAFE_PICKLE_CLASSES")
    record("qlib.utils.pickle_utils.SAFE_PICKLE_CLASSES", functools.partial(listed.difference_update, added - listed))
    for entry in added:
        pickle_utils.add_safe_class(*entry)


def handler_caches() -> None:
    rekey(upstream, "load_handler_intraday_processed_data", _day_key)


def order_bars() -> None:
    # Without Qlib's cache, whose key has neither the exchange nor the hours.
    replace(upstream, "load_backtest_data", _load_order_bars)


def _day_key(
    data_dir: Path,
    stock_id: str,
    date: pd.Timestamp,
    feature_columns_today: list[str],
    feature_columns_yesterday: list[str],
    backtest: bool = False,
    index_only: bool = False,
) -> Hashable:
    file = file_version(data_dir, "backtest" if backtest else "feature", f"{stock_id}.pkl")
    columns = index_only or (_hashable(feature_columns_today), _hashable(feature_columns_yesterday))
    return file, date, getattr(date, "tzinfo", None), columns


def _hashable(columns: object) -> Hashable:
    """A user's own loader may take None for the columns."""
    return tuple(columns) if isinstance(columns, Iterable) else str(columns)


def _load_order_bars(
    order: Order, trade_exchange: Exchange, trade_range: TradeRange | None
) -> native.IntradayBacktestData:
    """Qlib counts a step's bars from the day's opening, so `ticks_index` starts there and follows the calendar."""
    problem = cannot_execute(order.stock_id, order.start_time)
    if isinstance(trade_range, IdxTradeRange):
        raise ValueError(f"{problem} Qlib cannot turn a range of steps into times. Use a TradeRangeByTime.")
    ticks = pd.DatetimeIndex(Cal.calendar(order.date, order.end_time, freq=trade_exchange.freq), name="datetime")
    if isinstance(trade_range, TradeRangeByTime):
        allowed = native.get_ticks_slice(ticks, trade_range.start_time, trade_range.end_time, include_end=True)
    elif trade_range is not None:
        allowed = ticks[ticks.slice_indexer(*trade_range.clip_time_range(order.start_time, order.end_time))]
    else:
        allowed = ticks
    allowed = allowed[allowed >= order.start_time]
    if not len(allowed):
        raise ValueError(
            f"{problem} the {trade_exchange.freq} calendar has no bar from {order.start_time} to {order.end_time} "
            "that is in the decision's trade range. Check the order's times and the range."
        )
    data = native.IntradayBacktestData(order=order, exchange=trade_exchange, ticks_index=ticks, ticks_for_order=allowed)
    if data.get_deal_price() is None:  # not listed on that day
        data._deal_price = data._volume = SingleData(np.nan, allowed)
    return data
