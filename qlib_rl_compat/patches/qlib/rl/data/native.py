"""A day of a stock's data: cached under the right key, and read without unpickling the whole stock."""

from __future__ import annotations

import functools
import inspect
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Hashable

import numpy as np
import pandas as pd
from qlib.data.dataset import DatasetH
from qlib.data.dataset.handler import DataHandler, DataHandlerLP
from qlib.rl.data import native as upstream
from qlib.rl.data.native import DataframeIntradayBacktestData, HandlerIntradayProcessedData

from qlib_rl_compat.patches._changes import applied, record, wrap
from qlib_rl_compat.patches._upstream import Untouched, require, require_known
from qlib_rl_compat.patches.qlib.rl import _lazy
from qlib_rl_compat.patches.qlib.rl.data._caches import file_version, pickle_path, rekey
from qlib_rl_compat.patches.qlib.rl.data._days import Day, read_day
from qlib_rl_compat.patches.qlib.rl.data._order_bars import load_order_bars

if TYPE_CHECKING:
    from qlib.backtest import Exchange, Order
    from qlib.backtest.decision import TradeRange

EXAMPLE_CLASSES = {
    "qlib.data.dataset": ["DatasetH"],
    "qlib.data.dataset.loader": ["QlibDataLoader"],
    "qlib.data.dataset.processor": ["TimeRangeFlt"],
    "qlib.contrib.data.highfreq_handler": ["HighFreqGeneralHandler", "HighFreqGeneralBacktestHandler"],
    "qlib.contrib.data.highfreq_processor": ["HighFreqNorm"],
    # pandas 3 keeps the names of stocks and columns in Arrow arrays.
    "pyarrow.lib": ["_restore_array", "py_buffer", "type_for_alias"],
}
_READING = (
    Untouched(DatasetH, "__setstate__"),
    Untouched(DataHandler, "fetch", "_fetch_data"),
    Untouched(DataHandlerLP, "fetch", "_fetch_data", "_get_df_by_key", "__setstate__"),
)


def example_pickles() -> None:
    require(upstream, "restricted_pickle_load")
    from qlib.utils import pickle_utils

    added = {(module, name) for module, names in EXAMPLE_CLASSES.items() for name in names}
    listed = require(pickle_utils, "SAFE_PICKLE_CLASSES")
    record("qlib.utils.pickle_utils.SAFE_PICKLE_CLASSES", functools.partial(listed.difference_update, added - listed))
    for entry in added:
        pickle_utils.add_safe_class(*entry)


def handler_caches() -> None:
    rekey(upstream, "load_handler_intraday_processed_data", _day_key)
    _wrap_load_backtest_data()


def order_bars() -> None:
    _wrap_load_backtest_data()


def _wrap_load_backtest_data() -> None:
    require_known(upstream, "load_backtest_data")
    wrap(upstream, "load_backtest_data", _load_backtest_data)


def _load_backtest_data(
    original: Callable[..., object], order: Order, trade_exchange: Exchange, trade_range: TradeRange | None
) -> object:
    # Never from Qlib's cache, whose key has neither the exchange nor the hours.
    load = load_order_bars if "order_bars" in applied else inspect.unwrap(original)
    return load(order, trade_exchange, trade_range)


def stock_arrays() -> None:
    require_known(HandlerIntradayProcessedData, "__init__")
    for functions in _READING:
        functions.require()
    _lazy.allow_in(HandlerIntradayProcessedData, "today", "yesterday")
    _lazy.allow_in(DataframeIntradayBacktestData, "df")
    wrap(HandlerIntradayProcessedData, "__init__", _read_from_array)


def _day_key(
    data_dir: Path,
    stock_id: str,
    date: pd.Timestamp,
    feature_columns_today: list[str],
    feature_columns_yesterday: list[str],
    backtest: bool = False,
    index_only: bool = False,
) -> Hashable:
    columns = index_only or (tuple(feature_columns_today), tuple(feature_columns_yesterday))
    return file_version(pickle_path(data_dir, stock_id, backtest)), date.value, date.tzinfo, columns


def _read_from_array(
    original: Callable[..., None],
    self: HandlerIntradayProcessedData,
    data_dir: Path,
    stock_id: str,
    date: pd.Timestamp,
    feature_columns_today: list[str],
    feature_columns_yesterday: list[str],
    backtest: bool = False,
    index_only: bool = False,
) -> None:
    is_plain = type(self) is HandlerIntradayProcessedData and all(untouched() for untouched in _READING)
    if is_plain and not (date.tzinfo or date.microsecond):
        unpickle = getattr(upstream, "restricted_pickle_load", pickle.load)
        records = read_day(pickle_path(data_dir, stock_id, backtest), stock_id, date, unpickle)
        today, yesterday = ([], []) if index_only else (feature_columns_today, feature_columns_yesterday)
        if records is not None and _are_columns(today, records) and _are_columns(yesterday, records):
            self.today, self.yesterday = Day(records, today), Day(records, yesterday)
            return
    original(self, data_dir, stock_id, date, feature_columns_today, feature_columns_yesterday, backtest, index_only)


def _are_columns(names: object, records: np.ndarray) -> bool:
    return isinstance(names, list) and len(set(names).intersection((records.dtype.names or ())[1:])) == len(names)
