"""How a batch of orders went, and the figures that describe it beyond Qlib's."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np

from qlib_rl_compat.engine.book import Book, price_advantage, ratio
from qlib_rl_compat.engine.orders import between

MEASURES = ("pa", "ffr", "cost_bp", "net_pa")


class Executions(NamedTuple):
    """Arrays are shaped (order,) or (order, bar of the day), as in `Orders`."""

    metrics: Mapping[str, np.ndarray]
    """At least MEASURES."""
    buying: np.ndarray
    amount: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    times: np.ndarray
    price: np.ndarray
    volume: np.ndarray
    dealt: np.ndarray
    asked: np.ndarray
    """What was to be traded, shaped (order, step of the day)."""

    @classmethod
    def of(cls, book: Book) -> Executions:
        """From a book whose orders have ended."""
        metrics = book.metrics(np.arange(len(book.orders)))
        size = book.rules.bars_per_step
        step = np.arange(-(-book.dealt.shape[1] // size)) - book.orders.first[:, None] // size
        asked = np.where(step >= 0, np.take_along_axis(book.asked, step.clip(0), axis=1), 0.0)
        of_orders = {name: getattr(book.orders, name) for name in cls._fields[1:-2]}
        return cls(metrics, dealt=book.dealt, asked=asked, **of_orders)

    @property
    def shares(self) -> np.ndarray:
        """The part of its order that each bar filled."""
        return np.asarray(self.dealt / self.amount[:, None])

    def figures(self) -> dict[str, np.ndarray]:
        """MEASURES, and the shortfall."""
        return {**{name: self.metrics[name] for name in MEASURES}, "shortfall_bp": self._shortfall()}

    def _shortfall(self) -> np.ndarray:
        """The loss against the first price of the window, with costs. Unfilled shares count at its last price."""
        width, rows = self.price.shape[1], np.arange(len(self.amount))
        priced = between(self.first, self.stop, width) & (self.price > 0)
        arrival = self.price[rows, priced.argmax(axis=1)]
        loss = -price_advantage(self.price, arrival[:, None], self.buying[:, None])
        at_end, filled = loss[rows, width - 1 - priced[:, ::-1].argmax(axis=1)], self.metrics["ffr"]
        return np.asarray((self.shares * loss).sum(axis=1) + filled * self.metrics["cost_bp"] + (1 - filled) * at_end)

    def participation(self) -> dict[str, np.ndarray]:
        """The share of the market's volume, over the window and in the order's heaviest bar. Bars with none are out."""
        volume = np.where(between(self.first, self.stop, self.price.shape[1]), np.nan_to_num(self.volume), 0.0)
        return {
            "participation": ratio(self.dealt.sum(axis=1), volume.sum(axis=1)),
            "peak_participation": ratio(self.dealt, volume).max(axis=1),
        }

    def by_step(self, bars_per_step: int) -> np.ndarray:
        """`shares`, summed over each step of the day."""
        return np.asarray(np.add.reduceat(self.shares, np.arange(0, self.dealt.shape[1], bars_per_step), axis=1))
