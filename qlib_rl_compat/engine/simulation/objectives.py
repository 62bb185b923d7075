"""The objectives, each of which gives an order a score in basis points of its value. Higher is better.

In these formulas, `shares` is the part of its order that each bar filled, shaped (order, bar).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic

import numpy as np

from qlib_rl_compat.engine.arrays import Array, between, divided
from qlib_rl_compat.engine.data.orders import OrderArrays
from qlib_rl_compat.engine.simulation.costs import BASIS_POINTS, price_advantage

OBJECTIVES = ("cost", "tracking", "shortfall")
USUAL_SIZE = 0.01
"""The size of an order that ``prepare`` generates, as a share of a day's volume."""
AVERSION_UNIT = 0.01
"""At a risk aversion of 1, holding the whole order through a usual day costs this share of the day's volatility."""


@dataclass
class ObjectiveTerms(Generic[Array]):
    """An objective's coefficients for each order and bar, in bp. One that it lacks is a single column of zeros."""

    advantage: Array
    """What the whole order would gain in each bar, against the objective's benchmark."""
    unfilled_advantage: Array
    """What it would gain at the window's mean price, from which the penalty for unfilled shares is measured."""
    holding_charge: Array
    """The charge for holding the whole order into each bar."""
    over_vwap: Array
    """Each bar's advantage over the market's VWAP."""

    def price_gain(self, shares: Array) -> Array:
        """Each order's price advantage over the benchmark, with its unfilled part at the window's mean price."""
        gain: Array = (shares * self.advantage).sum(1) + (1 - shares.sum(1)) * self.unfilled_advantage
        return gain

    def holding_risk(self, shares: Array) -> Array:
        """For each bar, the charge for the price's move while the order was not yet filled."""
        held = 1 - (shares.cumsum(1) - shares)
        charges: Array = held * held * self.holding_charge
        return charges

    def tracking_risk(self, shares: Array) -> Array:
        """How far each order ended from the market's VWAP, on either side."""
        distance: Array = abs((shares * self.over_vwap).sum(1))
        return distance

    def risk(self, shares: Array) -> Array:
        """Each order's whole charge for risk."""
        charge: Array = self.holding_risk(shares).sum(1) + self.tracking_risk(shares)
        return charge


def score(price_gain: Array, shares: Array, cost_bp: Array, penalty_bp: Array, risk: Array) -> Array:
    """An order's score in bp: its price gain, less its costs, its penalty and its charge for risk.

    Args:
        price_gain: From `ObjectiveTerms.price_gain`.
        shares: The part of its order that each bar filled, shaped (order, bar).
        cost_bp: The cost of each of those fills.
        penalty_bp: The charge for a share that stays unfilled.
        risk: From `ObjectiveTerms.risk`.
    """
    total: Array = price_gain - (shares * cost_bp).sum(1) - (1 - shares.sum(1)) * penalty_bp - risk
    return total


def objective_terms(
    objective: str, orders: OrderArrays, twap: np.ndarray, aversion: float
) -> ObjectiveTerms[np.ndarray]:
    """The terms of an objective for these orders.

    Args:
        objective: One of OBJECTIVES.
        orders: With their days' prices.
        twap: The mean price of each order's window.
        aversion: The risk aversion of the orders that have none of their own.
    """
    zeros = np.zeros((len(orders), 1))
    terms = ObjectiveTerms(advantage=zeros, unfilled_advantage=zeros[:, 0], holding_charge=zeros, over_vwap=zeros)
    if objective == "cost":
        terms.advantage = advantage_over(twap, orders)
    elif objective == "tracking":
        terms.over_vwap = advantage_over(market_vwap(orders), orders)
    else:
        arrival = arrival_price(orders)
        terms.advantage = advantage_over(arrival, orders)
        terms.unfilled_advantage = price_advantage(twap, arrival, orders.buying)
        charge = aversions(orders, aversion) * AVERSION_UNIT * BASIS_POINTS / orders.volatility
        terms.holding_charge = charge[:, None] * _price_moves(orders, arrival) ** 2
    return terms


def _price_moves(orders: OrderArrays, arrival: np.ndarray) -> np.ndarray:
    """Each bar's change from the window's latest price before it, as a share of the arrival price.

    No schedule can avoid the move up to the window's first price, so that one counts as 0.
    """
    price = window_prices(orders)
    latest_priced = np.maximum.accumulate(np.where(np.isnan(price), 0, np.arange(price.shape[1])), axis=1)
    carried_forward = np.take_along_axis(price, latest_priced, axis=1)
    return np.asarray(np.nan_to_num(np.diff(carried_forward, prepend=np.nan) / arrival[:, None]))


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
