"""How a batch of orders went, in the figures of a run's tables."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.data.orders import OrderArrays
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch, ratio


def filled_shares(batch: OrderBatch) -> np.ndarray:
    """The part of its order that each bar filled."""
    return np.asarray(batch.dealt / batch.orders.amount[:, None])


def shares_by_step(batch: OrderBatch) -> np.ndarray:
    """`shares`, summed over each step of the day."""
    starts = np.arange(0, batch.dealt.shape[1], batch.settings.bars_per_step)
    return np.asarray(np.add.reduceat(filled_shares(batch), starts, axis=1))


class OrderMetrics:
    """Measures the books of one batch of orders, once they have ended."""

    def __init__(self, orders: OrderArrays) -> None:
        self._rows = np.arange(len(orders))
        self._over_arrival = objectives.advantage_over(objectives.arrival_price(orders), orders)
        self._over_vwap = objectives.advantage_over(objectives.market_vwap(orders), orders)
        last_priced = -1 - np.isnan(objectives.window_prices(orders))[:, ::-1].argmin(axis=1)
        self._at_end = self._over_arrival[self._rows, last_priced]

    def figures(self, batch: OrderBatch) -> dict[str, np.ndarray]:
        """In the shortfall against the arrival price, unfilled shares count at the window's last price."""
        metrics, filled = batch.metrics(self._rows), filled_shares(batch)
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


def order_sizes(batch: OrderBatch) -> dict[str, np.ndarray]:
    """How large each order is, and its share of the market's volume over the window and in its heaviest bar."""
    orders = batch.orders
    volume = np.where(between(orders.first, orders.stop, orders.price.shape[1]), np.nan_to_num(orders.volume), 0.0)
    usual = orders.from_history("usual_volume")
    usual = np.where(usual > 0, usual, np.nansum(orders.volume, axis=1))  # a stock's first day has only its own
    return {
        "value": orders.amount * np.nan_to_num(batch.twap),
        "size": divided(orders.amount, usual),
        "risk_aversion": objectives.aversions(orders, batch.settings.risk_aversion),
        "participation": ratio(batch.dealt.sum(axis=1), volume.sum(axis=1)),
        "peak_participation": ratio(batch.dealt, volume).max(axis=1),
    }
