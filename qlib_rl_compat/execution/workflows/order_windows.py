"""Qlib's list of orders, in which each order keeps to its own window of the day."""

from __future__ import annotations

import pandas as pd
from qlib.backtest.decision import Order
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.qlib_data import WINDOW


class WindowedOrders:
    """Cuts the orders of a LazyLoadDataset, which last from `start` to `end`, to the windows in its table."""

    def __init__(self, orders: LazyLoadDataset, bar_size: int, start: int, end: int) -> None:
        self._orders = orders
        first, stop = (orders._order_df[name].to_numpy() for name in WINDOW)
        self._first, self._stop = first.clip(min=start) // bar_size, stop.clip(max=end) // bar_size
        if (outside := int((self._first >= self._stop).sum())) > 0:
            raise InputError(
                f"The windows of {outside:,} orders lie outside default_start_time_index and default_end_time_index. "
                "Widen those."
            )

    def __len__(self) -> int:
        return len(self._orders)

    def __getitem__(self, index: int) -> Order:
        order = self._orders[index]
        day, bars = order.start_time.normalize(), self._orders._ticks_index
        order.start_time = day + bars[self._first[index]]
        order.end_time = day + bars[self._stop[index] - 1] + pd.Timedelta(1, "min")  # as Qlib ends an order
        return order
