"""``train_onpolicy``'s list of orders, read without making a Series of each row."""

from __future__ import annotations

import copy
import functools
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.patching import require, wrap

_COLUMNS = ("date", "instrument", "amount", "order_type")
_MINUTE = pd.Timedelta(minutes=1)
_IMMUTABLE = (str, int, float, np.number, pd.Timestamp, type(None))


@functools.lru_cache(maxsize=4096)
def _hours(date: Any, first_tick: Any, last_tick: Any) -> tuple[Any, Any]:
    day = pd.Timestamp(str(pd.Timestamp(date)))
    return day + first_tick, day + last_tick + _MINUTE


def _columns_of(dataset: Any) -> list[Any] | None:
    """Arrays of the four columns, if they have the usual types."""
    table, known = dataset._order_df, vars(dataset).get("_order_columns")
    if known is None or known[0] is not table:
        columns = [table[name].to_numpy() for name in _COLUMNS] if set(_COLUMNS) <= set(table.columns) else []
        is_usual = "".join(column.dtype.kind for column in columns) in ("MOfi", "MOii", "MOff")
        known = dataset._order_columns = (table, columns if is_usual else None)
    arrays: list[Any] | None = known[1]
    return arrays


def order_columns(module: ModuleType) -> None:
    dataset, order_class = require(module, "LazyLoadDataset"), require(module, "Order")
    require(dataset, "__getitem__", "self", "index")

    @wrap(dataset, "__getitem__")
    def getitem(original: Any, self: Any, index: int) -> Any:
        # A subclass may be editing the table.
        columns = _columns_of(self) if self._ticks_index is not None and type(self) is dataset else None
        if columns is None:
            return original(self, index)
        date, stock, amount, side = (column[index] for column in columns)
        ticks = self._ticks_index
        hours = _hours(date, ticks[self._default_start_time_index], ticks[self._default_end_time_index - 1])
        return order_class(stock, amount, module.OrderDir(int(side)), *hours)

    def deepcopy(self: Any, memo: dict[int, Any]) -> Any:
        """Each episode gets a copy of its order, and a Timestamp is slow to copy."""
        twin = memo[id(self)] = copy.copy(self)
        for name, value in vars(self).items():
            if not isinstance(value, _IMMUTABLE):
                vars(twin)[name] = copy.deepcopy(value, memo)
        return twin

    order_class.__deepcopy__ = deepcopy
