"""Qlib's list of orders, for a split or a walk-forward window, in which each order keeps to its own hours."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.folds import SPLITS, Fold
from qlib_rl_compat.execution.project.orders import UNSAMPLED, sampled
from qlib_rl_compat.execution.project.qlib_data import WINDOW


class OrderList(LazyLoadDataset):
    """`source` is a config's ``data.source``."""

    def __init__(self, source: Mapping[str, Any], bar_size: int, split: str, fold: Fold | None = None) -> None:
        start, end = source["default_start_time_index"], source["default_end_time_index"]
        folder = Path(source["order_dir"])
        super().__init__(source["feature_root_dir"], folder / split, start // bar_size, end // bar_size)
        if fold is not None:
            self._order_df = _in_window(folder, split, fold)
        self._windows = None
        if set(WINDOW) <= set(self._order_df):
            first, stop = (self._order_df[name].to_numpy() for name in WINDOW)
            self._windows = first.clip(min=start) // bar_size, stop.clip(max=end) // bar_size
            if (outside := int((self._windows[0] >= self._windows[1]).sum())) > 0:
                raise InputError(
                    f"The windows of {outside:,} orders lie outside default_start_time_index and "
                    "default_end_time_index. Widen those."
                )

    def __getitem__(self, index: int) -> Order:
        order = super().__getitem__(index)
        if self._windows is not None:
            day, bars, (first, stop) = order.start_time.normalize(), self._ticks_index, self._windows
            order.start_time = day + bars[first[index]]
            order.end_time = day + bars[stop[index] - 1] + pd.Timedelta(1, "min")  # as Qlib ends an order
        return order

    def period(self) -> dict[str, Any]:
        """As a split is described in project.json."""
        dates = pd.to_datetime(self._order_df["date"].astype(str))
        first, last = (str(date.date()) for date in (dates.min(), dates.max()))
        return {"first": first, "last": last, "days": int(dates.nunique()), "orders": len(dates)}


def _in_window(folder: Path, split: str, fold: Fold) -> pd.DataFrame:
    train, valid, test = (LazyLoadDataset("", folder / name, 0, 0)._order_df for name in SPLITS)
    is_sampled = (folder / UNSAMPLED).exists()
    orders = pd.read_pickle(folder / UNSAMPLED).reset_index() if is_sampled else pd.concat([train, valid, test])
    days = pd.Index(orders["date"].unique()).sort_values()
    cuts = days.searchsorted(train["date"].max(), "right"), days.searchsorted(test["date"].min())
    orders = orders[orders["date"].isin(fold.days(*np.split(days.to_numpy(), cuts))[split])]
    return sampled(orders, split) if is_sampled else orders
