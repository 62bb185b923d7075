"""How a batch of orders went, in the figures of a run's tables."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.engine import objectives
from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.book import Book, ratio
from qlib_rl_compat.engine.orders import Orders


def shares(book: Book) -> np.ndarray:
    """The part of its order that each bar filled."""
    return np.asarray(book.dealt / book.orders.amount[:, None])


def by_step(book: Book) -> np.ndarray:
    """`shares`, summed over each step of the day."""
    starts = np.arange(0, book.dealt.shape[1], book.rules.bars_per_step)
    return np.asarray(np.add.reduceat(shares(book), starts, axis=1))


class Yardsticks:
    """Measures the books of one batch of orders, once they have ended."""

    def __init__(self, orders: Orders) -> None:
        self._rows = np.arange(len(orders))
        self._over_arrival = objectives.advantage_over(objectives.arrival_price(orders), orders)
        self._over_vwap = objectives.advantage_over(objectives.market_vwap(orders), orders)
        last_priced = -1 - np.isnan(objectives.window_prices(orders))[:, ::-1].argmin(axis=1)
        self._at_end = self._over_arrival[self._rows, last_priced]

    def figures(self, book: Book) -> dict[str, np.ndarray]:
        """In the shortfall against the arrival price, unfilled shares count at the window's last price."""
        metrics, filled = book.metrics(self._rows), shares(book)
        pa, ffr, none = metrics["pa"], metrics["ffr"], np.zeros(len(filled))
        cost_bp, net_pa = metrics.get("cost_bp", none), metrics.get("net_pa", ffr * pa)
        return {
            "pa": pa,
            "ffr": ffr,
            "cost_bp": cost_bp,
            "net_pa": net_pa,
            "shortfall_bp": ffr * cost_bp - (filled * self._over_arrival).sum(axis=1) - (1 - ffr) * self._at_end,
            "score": metrics.get("score", net_pa),
            "penalty_bp": metrics.get("penalty_bp", none),
            "risk_bp": metrics.get("risk_bp", none),
            "tracking_bp": ratio((filled * self._over_vwap).sum(axis=1), ffr),
        }


def circumstances(book: Book) -> dict[str, np.ndarray]:
    """How large each order is, and its share of the market's volume over the window and in its heaviest bar."""
    orders = book.orders
    volume = np.where(between(orders.first, orders.stop, orders.price.shape[1]), np.nan_to_num(orders.volume), 0.0)
    usual = orders.from_history("usual_volume")
    usual = np.where(usual > 0, usual, np.nansum(orders.volume, axis=1))  # a stock's first day has only its own
    return {
        "value": orders.amount * np.nan_to_num(book.twap),
        "size": divided(orders.amount, usual),
        "risk_aversion": objectives.aversions(orders, book.rules.risk_aversion),
        "participation": ratio(book.dealt.sum(axis=1), volume.sum(axis=1)),
        "peak_participation": ratio(book.dealt, volume).max(axis=1),
    }
