"""Qlib's orders for a split or a walk-forward window, in which each order keeps to its own hours."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset

from qlib_rl_compat.engine.data.days import quotes_in
from qlib_rl_compat.engine.data.orders import day_of
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.orders import RISK_AVERSION
from qlib_rl_compat.execution.project.orders import UNSAMPLED, sampled
from qlib_rl_compat.execution.project.qlib_data import WINDOW
from qlib_rl_compat.execution.project.store.runs import SPLITS, Fold

SourceConfig = Mapping[str, Any]
"""A config's ``data.source``."""


class OrderList(Sequence[Order]):
    """The orders that Qlib's ``LazyLoadDataset`` would make, many times sooner. Each access makes a new ``Order``.

    Args:
        table: The contents of order files, with or without a window and a risk aversion for each order.
        source: The config's ``data.source``. Its default window bounds every order's own.
        bar_size: The minutes in a bar.
        risk_aversion: For the orders that leave theirs empty.
    """

    def __init__(self, table: pd.DataFrame, source: SourceConfig, bar_size: int, risk_aversion: float) -> None:
        if RISK_AVERSION in table:
            table = table.fillna({RISK_AVERSION: risk_aversion})
        self._table, self._quotes = table, quotes_in(source["feature_root_dir"])
        self._dates = pd.DatetimeIndex(pd.to_datetime(table["date"].astype(str)))
        start, end = source["default_start_time_index"], source["default_end_time_index"]
        first, stop = (np.broadcast_to(table.get(name, edge), len(table)) for name, edge in zip(WINDOW, (start, end)))
        self._first, self._stop = first.clip(min=start) // bar_size, stop.clip(max=end) // bar_size
        if (outside := int((self._first >= self._stop).sum())) > 0:
            raise InputError(
                f"The windows of {outside:,} orders lie outside default_start_time_index and "
                "default_end_time_index. Widen those."
            )

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> Order:  # type: ignore[override]
        *fields, aversion = self._rows[index]
        order = Order(*fields)
        if aversion is not None:
            order.risk_aversion = aversion
        return order

    @functools.cached_property
    def _rows(self) -> list[tuple[str, float, OrderDir, pd.Timestamp, pd.Timestamp, float | None]]:
        table, dates = self._table, self._dates
        symbols = table["instrument"].tolist()
        # As in Qlib, the first order's day gives the times of every day's bars.
        stock, day = day_of(Order(symbols[0], 1, OrderDir.BUY, dates[0], dates[0]), self._quotes)
        bars = stock.frame(day).index - dates[0]
        if self._stop.max() > len(bars):
            raise InputError(f"default_end_time_index lies past the day's last bar: a day has {len(bars)}. Lower it.")
        start, end = dates + bars[self._first], dates + bars[self._stop - 1] + pd.Timedelta(1, "min")
        sides = [OrderDir(int(side)) for side in table["order_type"].tolist()]
        aversions = table[RISK_AVERSION].tolist() if RISK_AVERSION in table else [None] * len(table)
        return list(zip(symbols, table["amount"].to_numpy(), sides, start, end, aversions))

    def period(self) -> dict[str, Any]:
        """The first and last date and the numbers of days and orders, as project.json describes a split."""
        first, last = (str(date.date()) for date in (self._dates.min(), self._dates.max()))
        return {"first": first, "last": last, "days": int(self._dates.nunique()), "orders": len(self)}


def read_split(source: SourceConfig, split: str, fold: Fold | None) -> pd.DataFrame:
    """The table of a split's orders: the project's own split, or that of a walk-forward window."""
    folder = Path(source["order_dir"])
    if fold is None:
        return _read(folder / split)
    tables = {name: _read(folder / name) for name in SPLITS}
    is_sampled = (folder / UNSAMPLED).exists()
    orders = _read(folder / UNSAMPLED) if is_sampled else pd.concat(tables.values())
    days = pd.Index(orders["date"].unique()).sort_values()
    valid_start = days.searchsorted(tables["train"]["date"].max(), "right")
    test_start = days.searchsorted(tables["test"]["date"].min())
    days_by_split = dict(zip(SPLITS, np.split(days.to_numpy(), [valid_start, test_start])))
    in_window = orders[orders["date"].isin(fold.days(*days_by_split.values())[split])]
    if not is_sampled:
        return in_window
    # A window is cut as `prepare` cut the split.
    was_cut = len(tables[split]) < orders["date"].isin(days_by_split[split]).sum()
    return sampled(in_window, split, len(tables[split]) if was_cut else None)


def _read(path: Path) -> pd.DataFrame:
    """The orders in a file or a folder, as Qlib's training command reads them."""
    return LazyLoadDataset("", path, 0, 0)._order_df
