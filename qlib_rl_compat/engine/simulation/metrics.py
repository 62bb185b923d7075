"""The columns of a run's tables of results, for a batch of orders that have ended."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.data.orders import OrderArrays
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.batch import OrderBatch, ratio


def shares_by_step(batch: OrderBatch) -> np.ndarray:
    """The part of its order that each step of the day filled, shaped (order, step)."""
    starts = np.arange(0, batch.dealt.shape[1], batch.settings.bars_per_step)
    return np.asarray(np.add.reduceat(batch.filled_shares(), starts, axis=1))


class OrderMetrics:
    """Measures each execution of the same `orders`, such as the policy's and each baseline's."""

    def __init__(self, orders: OrderArrays) -> None:
        self._rows = np.arange(len(orders))
        self._over_arrival = objectives.advantage_over(objectives.arrival_price(orders), orders)
        self._over_vwap = objectives.advantage_over(objectives.market_vwap(orders), orders)
        last_priced = -1 - np.isnan(objectives.window_prices(orders))[:, ::-1].argmin(axis=1)
        self._last_over_arrival = self._over_arrival[self._rows, last_priced]

    def figures(self, batch: OrderBatch) -> dict[str, np.ndarray]:
        """Each column, with a value for each order of the batch. Without costs, all charges are 0."""
        metrics = batch.metrics(self._rows)
        shares = batch.filled_shares()
        zeros = np.zeros(len(shares))
        pa, ffr = metrics["pa"], metrics["ffr"]
        cost_bp = metrics.get("cost_bp", zeros)
        net_pa = metrics.get("net_pa", ffr * pa)
        gain_of_filled = (shares * self._over_arrival).sum(axis=1)
        gain_of_unfilled = (1 - ffr) * self._last_over_arrival  # as if traded at the window's last price
        return {
            "pa": pa,
            "ffr": ffr,
            "cost_bp": cost_bp,
            "net_pa": net_pa,
            "shortfall_bp": ffr * cost_bp - gain_of_filled - gain_of_unfilled,
            "score": metrics.get("score", net_pa),
            "penalty_bp": metrics.get("penalty_bp", zeros),
            "risk_bp": metrics.get("risk_bp", zeros),
            "tracking_bp": ratio((shares * self._over_vwap).sum(axis=1), ffr),
        }


def order_sizes(batch: OrderBatch) -> dict[str, np.ndarray]:
    """How large each order is, and its share of the market's volume over the window and in its heaviest bar."""
    orders = batch.orders
    window = between(orders.first, orders.stop, orders.price.shape[1])
    volume = np.where(window, np.nan_to_num(orders.volume), 0.0)
    usual = orders.from_history("usual_volume")
    usual = np.where(usual > 0, usual, np.nansum(orders.volume, axis=1))  # a stock's first day has only its own
    return {
        "value": orders.amount * np.nan_to_num(batch.twap),
        "size": divided(orders.amount, usual),
        "risk_aversion": objectives.aversions(orders, batch.settings.risk_aversion),
        "participation": ratio(batch.dealt.sum(axis=1), volume.sum(axis=1)),
        "peak_participation": ratio(batch.dealt, volume).max(axis=1),
    }
