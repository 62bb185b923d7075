"""The caches of the older file format notice another folder, and a file that changed."""

from __future__ import annotations

from pathlib import Path
from typing import Hashable

import pandas as pd
from qlib.rl.data import pickle_styled as upstream

from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.patches.qlib.rl.data._caches import file_version, rekey


def pickle_caches() -> None:
    find = require(upstream, "_find_pickle")

    def quotes_key(
        data_dir: Path, stock_id: str, date: pd.Timestamp, deal_price: str = "close", order_dir: int | None = None
    ) -> Hashable:
        return file_version(find(Path(data_dir, stock_id))), date, deal_price, order_dir

    def features_key(
        data_dir: Path, stock_id: str, date: pd.Timestamp, feature_dim: int, time_index: pd.Index
    ) -> Hashable:
        return file_version(find(Path(data_dir, stock_id))), date, feature_dim, len(time_index)

    rekey(
        upstream, "_read_pickle", lambda filename_without_suffix: file_version(find(filename_without_suffix)), size=10
    )
    rekey(upstream, "load_simple_intraday_backtest_data", quotes_key)
    rekey(upstream, "load_pickle_intraday_processed_data", features_key)
