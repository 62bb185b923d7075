"""The overheads of Qlib's executors, which ``contrib.backtest`` pays for every bar of every order.

These are applied when ``contrib.backtest`` is imported, so other backtests run as stock.
"""

from __future__ import annotations

import functools
import inspect
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.patching import replace, require

_SECOND = pd.Timedelta(seconds=1)


def small_vectors(_: ModuleType) -> None:
    """Each bar makes some thirty vectors of one number, and the constructor's checks cost more than their use."""
    from qlib.utils import index_data

    vector, labels = index_data.SingleData, index_data.Index
    construct = require(index_data, "SingleData.__init__", "self", "data", "index")
    labels_of = functools.lru_cache(maxsize=1024)(labels)

    @replace(vector, "__init__")
    def init(self: Any, data: Any = [], index: Any = []) -> None:  # noqa: B006 (Qlib's signature)
        if type(data) is dict and type(index) is list and not index and len(data) == 1:
            ((name, value),) = data.items()
            if isinstance(name, str) and isinstance(value, (int, float)):
                data, index = np.array([value], float), labels_of((name,))
        if type(data) is np.ndarray and type(index) is labels and data.size and data.shape == index.idx_list.shape:
            self.data, self.indices, self.ndim = data.astype(float), [labels(index)], 1
        else:
            construct(self, data, index)


def indicator_arguments(_: ModuleType) -> None:
    from qlib.backtest import high_performance_ds

    original = require(high_performance_ds, "BaseOrderIndicator.transfer", "self", "func", "new_col")
    names_in = functools.lru_cache(maxsize=256)(inspect.getargs)

    @replace(high_performance_ds.BaseOrderIndicator, "transfer")
    def transfer(self: Any, func: Any, new_col: str | None = None) -> Any:
        names = names_in(func.__code__) if type(func) is FunctionType and not vars(func) else None
        if names is None or names.varargs or names.varkw:
            return original(self, func, new_col)
        result = func(**{name: self.data[name] for name in names.args})
        if new_col is None:
            return result
        self.data[new_col] = result
        return None


def quote_lookups(_: ModuleType) -> None:
    from qlib.backtest import high_performance_ds as quotes
    from qlib.utils.index_data import SingleData

    quote = quotes.NumpyQuote
    original = require(quotes, "NumpyQuote.get_data", "self", "stock_id", "start_time", "end_time", "field", "method")

    @functools.lru_cache(maxsize=8)
    def rows_between(self: Any, stock_id: str, start: Any, end: Any) -> slice | None:
        index = self.data[stock_id].index
        if not index.is_sorted() or index.idx_list.dtype.kind != "M" or start.tzinfo or end.tzinfo:
            return None
        if quotes.is_single_value(start, end, self.freq, self.region):
            return None
        stamps = index.idx_list
        # In the array's own unit, or NumPy would convert the whole array for each search.
        first, last = start.asm8.astype(stamps.dtype), end.asm8.astype(stamps.dtype)
        return slice(stamps.searchsorted(first), stamps.searchsorted(last, "right")) if first == start.asm8 else None

    @functools.lru_cache(maxsize=512)
    @functools.wraps(original.__wrapped__)
    def get_data(self: Any, stock_id: str, start_time: Any, end_time: Any, field: str, method: Any = None) -> Any:
        is_plain = type(self) is quote and type(start_time) is type(end_time) is pd.Timestamp and stock_id in self.data
        rows = rows_between(self, stock_id, start_time, end_time) if is_plain else None
        if rows is not None and rows.start < rows.stop:
            table = self.data[stock_id]
            values = table.data[rows, table.columns.index(field)]
            if method is None:
                return SingleData(values, table.index.idx_list[rows])
            if method == "all":
                return values.all()
            if method == "sum":
                return np.nansum(values)
            if method == "ts_data_last" and not np.isnan(values[-1]):
                return values[-1]
        return original.__wrapped__(self, stock_id, start_time, end_time, field, method)

    quote.get_data = get_data


def calendars(_: ModuleType) -> None:
    from qlib.utils import resam, time

    resample = require(resam, "resam_calendar", "calendar_raw", "freq_raw", "freq_sam", "region")
    nudge = require(time, "epsilon_change", "date_time", "direction")

    @replace(resam, "resam_calendar")
    def resam_calendar(calendar_raw: Any, freq_raw: Any, freq_sam: Any, region: str | None = None) -> Any:
        if len(calendar_raw) and time.Freq(freq_sam).base != time.Freq.NORM_FREQ_MINUTE:
            # Days, weeks and months depend on the dates alone, so one bar of each day will do.
            calendar_raw = np.asarray(calendar_raw)[~pd.DatetimeIndex(calendar_raw).normalize().duplicated()]
        return resample(calendar_raw, freq_raw, freq_sam, region)

    @replace(time, "epsilon_change")
    def epsilon_change(date_time: Any, direction: str = "backward") -> Any:
        return date_time - _SECOND if direction == "backward" else nudge(date_time, direction)
