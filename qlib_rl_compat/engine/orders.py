"""Orders with their days' data, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from qlib_rl_compat.engine.days import StockDays

_FEATURES = ("today", "yesterday", "feature_times")


@dataclass
class Orders:
    """A row for each order. Arrays shaped (order, bar) are as wide as the longest day, and padded with zeros."""

    source: np.ndarray
    """Qlib's Order objects."""
    symbol: np.ndarray
    buying: np.ndarray
    amount: np.ndarray
    risk_aversion: np.ndarray
    """NaN where the order has none of its own."""
    first: np.ndarray
    """The first bar that the order may trade in."""
    stop: np.ndarray
    """One past its last."""
    end: np.ndarray
    """The order's end time. All times are nanoseconds."""
    stock: np.ndarray
    """The `StockDays` that the prices are from."""
    day: np.ndarray
    """The position of the order's day among those."""
    bars: np.ndarray
    """How many the day has."""
    times: np.ndarray
    price: np.ndarray
    volume: np.ndarray
    float32_price: np.ndarray
    float32_volume: np.ndarray
    """Whether the data is float32. Qlib does some sums in the data's own type, and so must the engine."""
    volatility: np.ndarray
    opening_price: np.ndarray
    """The last price known when the day begins. NaN if the data has none."""
    today: np.ndarray
    """The features, shaped (order, bar, column). Without any, that is (order, 0, 0)."""
    yesterday: np.ndarray
    feature_times: np.ndarray

    def __post_init__(self) -> None:
        self._from_history: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.amount)

    def name(self, row: int) -> str:
        """How a message speaks of the order in this row."""
        return f"the order for {self.symbol[row]} on {pd.Timestamp(self.times[row, 0]).date()}"

    def take(self, rows: np.ndarray) -> Orders:
        """A copy of these rows, without their features, which are large."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return Orders(**{name: (each[:, :0] if name in _FEATURES else each)[rows] for name, each in arrays.items()})

    def put(self, rows: np.ndarray, other: Orders) -> None:
        """Let other orders take these rows."""
        put_rows(self, rows, other)
        self._from_history.clear()

    def from_history(self, name: str, *arguments: int) -> np.ndarray:
        """For each order, its day's row of an array of its stock's `History`. An array by bar or tick is given by tick.

        The result is kept, and must not be changed.
        """
        if (name, arguments) not in self._from_history:
            self._from_history[name, arguments] = self._gather(name, arguments)
        return self._from_history[name, arguments]

    def _gather(self, name: str, arguments: tuple[int, ...]) -> np.ndarray:
        by_stock: dict[StockDays, list[int]] = {}
        for row, stock in enumerate(self.stock.tolist()):
            if stock:  # a row that no order has had yet holds 0
                by_stock.setdefault(stock, []).append(row)
        ticks, found = np.arange(self.price.shape[1] + 1), None
        for stock, rows in by_stock.items():
            table = getattr(stock.history, name)
            days = (table(*arguments) if arguments else table)[self.day[rows]]
            if days.ndim > 1 and days.shape[1] != len(ticks):
                days = days.take(ticks, axis=1, mode="clip")
            found = np.zeros((len(self), *days.shape[1:]), days.dtype) if found is None else found
            found[rows] = days
        return np.asarray(found)

    def usual_curve(self, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """The usual share of a day's volume that has traded by these ticks, which are shaped (order, tick)."""
        return np.asarray(self.from_history("curve")[rows[:, None], ticks])


def put_rows(target: object, rows: np.ndarray, source: object) -> None:
    """Copy each array of `source` into these rows of `target`'s, which grows where it is too small."""
    for name, new in vars(source).items():
        if isinstance(new, np.ndarray):
            old = getattr(target, name)
            shape = np.maximum(old.shape, (rows.max() + 1, *new.shape[1:]))
            if (shape != old.shape).any():
                old = np.pad(old, [(0, more) for more in shape - old.shape])
                setattr(target, name, old)
            if new.shape[1:] != old.shape[1:]:
                new = np.pad(new, [(0, 0), *((0, more) for more in shape[1:] - new.shape[1:])])
            old[rows] = new
