"""Qlib's one-day frames, built from the day store."""

from __future__ import annotations

import functools
import os
import pickle
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import day_store, scratch
from qlib_rl_compat.patching import require, wrap


@functools.lru_cache(maxsize=64)
def _labels(names: tuple[str, ...]) -> Any:
    return pd.Index(["", *names])[1:]  # Sliced, so that it is an index of text even when empty.


def _frame(records: Any, index: Any, names: list[str]) -> Any:
    columns = [records[name] for name in names]
    if len({column.dtype for column in columns}) > 1:
        return pd.DataFrame(records[names], index=index)
    values = np.array(columns).reshape(len(names), len(index))
    return pd.DataFrame(values.T, index=index, columns=_labels(tuple(names)).view(), copy=False)


def _are_columns(names: Any, records: Any) -> bool:
    known = records.dtype.names[1:]
    return isinstance(names, list) and all(name in known for name in names) and len(set(names)) == len(names)


def days_from_arrays(module: ModuleType) -> None:
    require(
        module,
        "HandlerIntradayProcessedData.__init__",
        *("self", "data_dir", "stock_id", "date", "feature_columns_today", "feature_columns_yesterday"),
        *("backtest", "index_only"),
    )
    unpickle = getattr(module, "restricted_pickle_load", pickle.load)
    scratch.name_folder()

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
        path = os.path.join(data_dir, "backtest" if backtest else "feature", f"{stock_id}.pkl")
        records = None if date.tzinfo or date.microsecond else day_store.read_day(path, stock_id, date, unpickle)
        today, yesterday = ([], []) if index_only else (feature_columns_today, feature_columns_yesterday)
        if records is None or not (_are_columns(today, records) and _are_columns(yesterday, records)):
            original(
                self, data_dir, stock_id, date, feature_columns_today, feature_columns_yesterday, backtest, index_only
            )
            return
        index = pd.DatetimeIndex(records[day_store.TIME].copy(), name=day_store.TIME)
        self.today, self.yesterday = _frame(records, index, today), _frame(records, index.view(), yesterday)
