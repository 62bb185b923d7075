"""The caches of the older file format notice another folder, and a file that changed."""

from __future__ import annotations

from pathlib import Path
from typing import Hashable

import numpy as np
import pandas as pd
from qlib.rl.data import pickle_styled as upstream

from qlib_rl_compat.patches.qlib.rl.data._caches import file_version, rekey


def pickle_caches() -> None:
    rekey(upstream, "_read_pickle", _table_key, size=10)
    rekey(upstream, "load_simple_intraday_backtest_data", _quotes_key)
    rekey(upstream, "load_pickle_intraday_processed_data", _features_key)


def _table_key(filename_without_suffix: object) -> Hashable:
    return tuple(file_version(f"{filename_without_suffix}{suffix}") for suffix in (".pkl", ".pkl.backtest"))


def _quotes_key(
    data_dir: Path, stock_id: str, date: pd.Timestamp, deal_price: str = "close", order_dir: int | None = None
) -> Hashable:
    return _table_key(f"{data_dir}/{stock_id}"), date, deal_price, order_dir


def _features_key(
    data_dir: Path, stock_id: str, date: pd.Timestamp, feature_dim: int, time_index: pd.Index
) -> Hashable:
    return _table_key(f"{data_dir}/{stock_id}"), date, feature_dim, np.size(time_index)
