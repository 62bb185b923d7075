"""Orders with their days' data, as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from qlib_rl_compat.engine.history import History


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
    today: np.ndarray
    """The features, shaped (order, bar, column). Without any, that is (order, 0, 0)."""
    yesterday: np.ndarray
    feature_times: np.ndarray

    def __len__(self) -> int:
        return len(self.amount)

    def name(self, row: int) -> str:
        """For a message."""
        return f"the order for {self.symbol[row]} on {pd.Timestamp(self.times[row, 0]).date()}"

    def take(self, rows: np.ndarray, features: bool = False) -> Orders:
        """A copy of these rows. The features are large, and come only if asked for."""
        skipped = () if features else ("today", "yesterday", "feature_times")
        return Orders(**{name: (each[:, :0] if name in skipped else each)[rows] for name, each in vars(self).items()})

    def look_up(self, rows: np.ndarray, read: Callable[[History, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Calls `read` for each stock with its history, its orders' days and their positions in `rows`.

        The results are put together in the order of `rows`.
        """
        stocks, days = self.stock[rows], self.day[rows]
        identities = np.fromiter(map(id, stocks), np.int64, len(rows))
        in_order = identities.argsort(kind="stable")
        groups = np.split(in_order, np.flatnonzero(np.diff(identities[in_order])) + 1)
        found = [read(stocks[some[0]].history, days[some], some) for some in groups]
        result = np.empty((len(rows), *found[0].shape[1:]), found[0].dtype)
        result[in_order] = np.concatenate(found)
        return result

    def usual_volume(self, rows: np.ndarray) -> np.ndarray:
        """Of a whole day, from the days before. 0 on a stock's first."""
        return self.look_up(rows, lambda history, days, _: history.usual_volume[days])

    def usual_curve(self, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """The usual share of a day's volume that has traded by these ticks, which are shaped (order, tick)."""
        return self.look_up(rows, lambda history, days, some: history.curve[days[:, None], ticks[some]])

    def volume_news(self, rows: np.ndarray, tick: np.ndarray) -> np.ndarray:
        """What is known at each order's `tick`."""

        def at_tick(history: History, days: np.ndarray, some: np.ndarray) -> np.ndarray:
            return np.asarray(history.volume_news[days, tick[some].clip(max=history.volume_news.shape[1] - 1)])

        return self.look_up(rows, at_tick)

    def by_bar(self, rows: np.ndarray, read: Callable[[History], np.ndarray]) -> np.ndarray:
        """The rows of a history's array for these orders' days, as wide as `price`."""
        width = self.price.shape[1]

        def fitted(history: History, days: np.ndarray, _: np.ndarray) -> np.ndarray:
            table = read(history)
            return table[days, :width] if table.shape[1] >= width else table[days].take(range(width), 1, mode="clip")

        return self.look_up(rows, fitted)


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
