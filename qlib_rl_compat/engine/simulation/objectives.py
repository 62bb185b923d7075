"""What a desk wants of an execution, as one figure in basis points of the order: the score. Higher is better."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

import numpy as np

from qlib_rl_compat.engine.arrays import Array, between, divided
from qlib_rl_compat.engine.data.orders import OrderArrays
from qlib_rl_compat.engine.simulation.costs import BASIS_POINTS, price_advantage

OBJECTIVES = ("cost", "tracking", "shortfall")
USUAL_SIZE = 0.01
"""Of a day's volume: that of a generated order."""
AVERSION_UNIT = 0.01
"""At a risk aversion of 1, holding the whole order through a usual day costs this share of the day's volatility."""


@dataclass
class ObjectiveTerms(Generic[Array]):
    """What the day's prices mean to each order. A term that the objective lacks has a single column of zeros."""

    advantage: Array
    """What the whole order would gain in each bar, against the objective's benchmark."""
    unfilled_advantage: Array
    """What it would gain at the window's mean price, from which the penalty for unfilled shares is measured."""
    exposure: Array
    """The charge for holding the whole order into each bar."""
    distance: Array
    """Each bar's advantage over the market's VWAP."""

    def price(self, shares: Array) -> Array:
        """What the prices gave an order that filled these shares of itself in each bar."""
        gain: Array = (shares * self.advantage).sum(1) + (1 - shares.sum(1)) * self.unfilled_advantage
        return gain

    def holding_risk(self, shares: Array) -> Array:
        """For each bar, the charge for the price's move while the order was not yet filled."""
        held = 1 - (shares.cumsum(1) - shares)
        charges: Array = held * held * self.exposure
        return charges

    def tracking_risk(self, shares: Array) -> Array:
        """How far the order ended from the market's VWAP, on either side."""
        distance: Array = abs((shares * self.distance).sum(1))
        return distance

    def risk(self, shares: Array) -> Array:
        """The whole charge for risk, of an order that filled these shares of itself in each bar."""
        charge: Array = self.holding_risk(shares).sum(1) + self.tracking_risk(shares)
        return charge


def score(price: Array, shares: Array, cost_bp: Array, penalty_bp: Array, risk: Array) -> Array:
    """An order's score in bp: what the prices gave, less its costs, its penalty and its charge for risk.

    Args:
        price: From `Stakes.price`.
        shares: The part of its order that each bar filled, shaped (order, bar).
        cost_bp: The cost of each of those fills.
        penalty_bp: The charge for a share that stays unfilled.
        risk: From `Stakes.risk`.
    """
    total: Array = price - (shares * cost_bp).sum(1) - (1 - shares.sum(1)) * penalty_bp - risk
    return total


def stakes(objective: str, orders: OrderArrays, twap: np.ndarray, aversion: float) -> ObjectiveTerms[np.ndarray]:
    """The terms of an objective for these orders.

    Args:
        objective: One of OBJECTIVES.
        orders: With their days' prices.
        twap: The mean price of each order's window.
        aversion: The risk aversion of the orders that have none of their own.
    """
    price, none = window_prices(orders), np.zeros((len(orders), 1))
    if objective == "tracking":
        return ObjectiveTerms(none, none[:, 0], none, advantage_over(market_vwap(orders), orders))
    if objective == "cost":
        return ObjectiveTerms(advantage_over(twap, orders), none[:, 0], none, none)
    arrival = arrival_price(orders)
    # No schedule can avoid the move up to the window's first price, so that move is not charged as risk.
    known = np.maximum.accumulate(np.where(np.isnan(price), 0, np.arange(price.shape[1])), axis=1)
    moves = np.nan_to_num(np.diff(np.take_along_axis(price, known, axis=1), prepend=np.nan) / arrival[:, None])
    charge = aversions(orders, aversion) * AVERSION_UNIT * BASIS_POINTS / orders.volatility
    at_twap = price_advantage(twap, arrival, orders.buying)
    return ObjectiveTerms(advantage_over(arrival, orders), at_twap, charge[:, None] * moves**2, none)


def aversions(orders: OrderArrays, default: float) -> np.ndarray:
    """Each order's own risk aversion, or else the default."""
    return np.where(np.isnan(orders.risk_aversion), default, orders.risk_aversion)


def window_prices(orders: OrderArrays) -> np.ndarray:
    """Each bar's price. NaN outside the order's window, and where there is none."""
    priced = between(orders.first, orders.stop, orders.price.shape[1]) & (orders.price > 0)
    return np.where(priced, orders.price, np.nan)


def advantage_over(benchmark: np.ndarray, orders: OrderArrays) -> np.ndarray:
    """The advantage of each bar's price over the order's benchmark, in bp. It is 0 outside the order's window."""
    return price_advantage(window_prices(orders), benchmark[:, None], orders.buying[:, None])


def arrival_price(orders: OrderArrays) -> np.ndarray:
    """The last price known when each order arrives: the latest close before its window, or else the opening price.

    Where the data has neither, the first price of the window stands in.
    """
    rows, bars = np.arange(len(orders)), np.arange(orders.price.shape[1])
    has_ended = (bars < orders.first[:, None]) & (orders.price > 0)
    latest = np.where(has_ended, bars, -1).max(axis=1)
    known = np.where(latest >= 0, orders.price[rows, latest], orders.opening_price)
    window = window_prices(orders)
    return np.where(known > 0, known, window[rows, np.isnan(window).argmin(axis=1)])


def market_vwap(orders: OrderArrays) -> np.ndarray:
    """The market's volume-weighted price over each order's window. NaN if nothing traded there."""
    price = window_prices(orders)
    volume = np.where(np.isnan(price), 0.0, np.nan_to_num(orders.volume))
    return divided(np.nansum(price * volume, axis=1), volume.sum(axis=1), np.nan)
