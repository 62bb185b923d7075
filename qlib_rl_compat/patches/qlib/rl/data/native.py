"""A day of a stock's data is cached under the right key, and an order's bars are its own."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Hashable

import pandas as pd
from qlib.rl.data import native as upstream

from qlib_rl_compat.patches._changes import record, replace
from qlib_rl_compat.patches._upstream import ShapeError, require
from qlib_rl_compat.patches.qlib.rl.data._caches import file_version, rekey
from qlib_rl_compat.patches.qlib.rl.data._order_bars import load_order_bars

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
    replace(upstream, "load_backtest_data", load_order_bars)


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
