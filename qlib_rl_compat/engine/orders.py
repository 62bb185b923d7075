"""Orders with their days' data, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass
class Orders:
    """A row for each order. Arrays shaped (order, bar) are as wide as the longest day, and padded with zeros."""

    symbol: np.ndarray
    buying: np.ndarray
    amount: np.ndarray
    first: np.ndarray
    """The first bar that the order may trade in."""
    stop: np.ndarray
    """One past its last."""
    end: np.ndarray
    """The order's end time. All times are nanoseconds."""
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


def between(first: np.ndarray, stop: np.ndarray, width: int) -> np.ndarray:
    """A mask shaped (order, bar) of each order's bars from `first` up to, but without, `stop`."""
    columns = np.arange(width)
    return (columns >= first[:, None]) & (columns < stop[:, None])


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
