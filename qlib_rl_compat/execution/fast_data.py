"""Qlib's one-day frames, built from the day store."""

from __future__ import annotations

import functools
import pickle
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import day_store, scratch
from qlib_rl_compat.execution.data_caches import pickle_path
from qlib_rl_compat.execution.deferred import Deferred, FrameAttribute, assign, unread
from qlib_rl_compat.patching import require, wrap


@functools.lru_cache(maxsize=64)
def _labels(names: tuple[str, ...]) -> Any:
    return pd.Index(["", *names])[1:]  # Sliced, so that it is an index of text even when empty.


@functools.lru_cache(maxsize=2048)
def _day_index(stamps: bytes, dtype: Any) -> Any:
    """One index for all the stocks that have these bars."""
    return pd.DatetimeIndex(np.frombuffer(stamps, dtype).copy(), name=day_store.TIME)


@functools.lru_cache(maxsize=64)
def _types(record: Any, names: tuple[str, ...]) -> set[Any]:
    return {record[name] for name in names}


class Columns(Deferred):
    """Some columns of one day of one stock."""

    def __init__(self, records: Any, index: Any, names: list[str]) -> None:
        self.records = records
        self.index = index
        self.names = tuple(names)
        self._float32: Any = None

    def float32(self) -> Any:
        """The frame's values in a new array; None unless they are all floats."""
        if self._float32 is None and all(dtype.kind == "f" for dtype in _types(self.records.dtype, self.names)):
            self._float32 = self._matrix().astype(np.float32, order="C")
        return None if self._float32 is None else self._float32.copy()

    def _matrix(self) -> Any:
        columns = np.array([self.records[name] for name in self.names])
        return columns.reshape(len(self.names), len(self.records)).T

    def build(self) -> Any:
        if len(_types(self.records.dtype, self.names)) <= 1:
            return pd.DataFrame(self._matrix(), self.index.view(), _labels(self.names).view(), copy=False)
        return pd.DataFrame({name: self.records[name] for name in self.names}, self.index.view(), copy=True)


def _are_columns(names: Any, records: Any) -> bool:
    return isinstance(names, list) and len(set(names).intersection(records.dtype.names[1:])) == len(names)


def days_from_arrays(module: ModuleType) -> None:
    require(
        module,
        "HandlerIntradayProcessedData.__init__",
        *("self", "data_dir", "stock_id", "date", "feature_columns_today", "feature_columns_yesterday"),
        *("backtest", "index_only"),
    )
    unpickle = getattr(module, "restricted_pickle_load", pickle.load)
    quotes = require(module, "DataframeIntradayBacktestData")
    require(quotes, "get_time_index", "self")
    scratch.name_folder()
    module.HandlerIntradayProcessedData.today = FrameAttribute("today")
    module.HandlerIntradayProcessedData.yesterday = FrameAttribute("yesterday")
    quotes.df = FrameAttribute("df")

    @wrap(quotes, "get_time_index")
    def get_time_index(original: Any, self: Any) -> Any:
        columns = unread(self, "df")
        return original(self) if columns is None else columns.index

    @wrap(module.HandlerIntradayProcessedData, "__init__")
    def init(
        original: Any,
        self: Any,
        data_dir: Any,
        stock_id: str,
        date: Any,
        feature_columns_today: list[str],
        feature_columns_yesterday: list[str],
        backtest: bool = False,
        index_only: bool = False,
    ) -> None:
        path = pickle_path(data_dir, stock_id, backtest)
        records = None if date.tzinfo or date.microsecond else day_store.read_day(path, stock_id, date, unpickle)
        today, yesterday = ([], []) if index_only else (feature_columns_today, feature_columns_yesterday)
        if records is None or not (_are_columns(today, records) and _are_columns(yesterday, records)):
            original(
                self, data_dir, stock_id, date, feature_columns_today, feature_columns_yesterday, backtest, index_only
            )
            return
        stamps = records[day_store.TIME]
        index = _day_index(stamps.tobytes(), stamps.dtype)
        assign(self, "today", Columns(records, index, today))
        assign(self, "yesterday", Columns(records, index, yesterday))
