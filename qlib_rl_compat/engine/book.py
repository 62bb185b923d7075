"""Orders in progress. Without costs, each step is that of Qlib's ``SingleAssetOrderExecutionSimple``."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from qlib.constant import EPS

from qlib_rl_compat.engine.costs import BASIS_POINTS, Costs
from qlib_rl_compat.engine.orders import Orders, between, put_rows

DUST = 1e-6
"""Qlib counts a smaller position as none."""


class Rules(NamedTuple):
    bars_per_step: int
    vol_limit: float | None = None
    costs: Costs | None = None


def price_advantage(price: np.ndarray, twap: np.ndarray, buying: np.ndarray) -> np.ndarray:
    """In basis points. As in Qlib, it is 0 where a price is missing."""
    with np.errstate(all="ignore"):
        gain = (price / twap - 1) * np.where(buying, -BASIS_POINTS, BASIS_POINTS)
    return np.where(np.isnan(gain) | (twap == 0), 0.0, gain)


def ratio(total: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A figure per share. As in Qlib, it is 0 where nothing was traded."""
    return np.asarray(np.divide(total, shares, out=np.zeros(np.shape(total)), where=np.abs(shares) >= EPS))


def tradable(price: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Under costs, only a bar with a price and with volume can fill anything."""
    return np.asarray((volume > 0) & (price > 0))


def fills(amount: np.ndarray, position: np.ndarray, caps: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """A step's amount, split evenly over its bars. The order's last bar also tries to trade all that is left."""
    dealt = np.minimum((amount / caps.shape[1])[:, None], caps)
    dealt[:, -1] += np.where(is_last, position - dealt.sum(axis=1), 0.0)
    return np.asarray(np.minimum(dealt, caps))


class Book:
    """Methods take `rows`, an array of positions in `orders`."""

    def __init__(self, orders: Orders, rules: Rules) -> None:
        self.orders, self.rules = orders, rules
        count, width = orders.price.shape
        self.twap = _means(orders.price, orders.first, orders.stop)
        self.caps = self._caps()
        self.tick = orders.first.copy()
        """The first bar of the next step."""
        self.previous_tick = orders.first.copy()
        self.steps = np.zeros(count, int)
        self.position = orders.amount.copy()
        self.dealt = np.zeros((count, width))
        """The shares filled in each bar."""
        self.cost_bp = np.zeros((count, width))
        self.asked = np.zeros((count, width // rules.bars_per_step + 2))
        """What each step was asked to trade."""
        self.left = np.zeros_like(self.asked)
        """The position after each step."""
        self.penalty_bp = np.zeros(count)
        """For each share that stays unfilled."""
        if rules.costs is not None:
            price = np.where(between(orders.first, orders.stop, width), orders.price, np.nan)
            advantage = price_advantage(price, self.twap[:, None], orders.buying[:, None])
            volume = np.where(tradable(price, orders.volume), orders.volume, 0.0)
            self.penalty_bp = rules.costs.of_unfilled(
                advantage, volume, orders.amount, orders.volatility, orders.buying, rules.vol_limit
            )

    def _caps(self) -> np.ndarray:
        orders, limit = self.orders, self.rules.vol_limit
        caps = np.full(orders.volume.shape, np.inf)
        if limit is not None:
            narrow = np.float32(limit) * orders.volume.astype(np.float32)
            caps = np.where(orders.float32_volume[:, None], narrow, limit * orders.volume)
        return caps if self.rules.costs is None else np.where(tradable(orders.price, orders.volume), caps, 0.0)

    def put(self, rows: np.ndarray, other: Book) -> None:
        """Let the orders of another book take these rows."""
        put_rows(self.orders, rows, other.orders)
        put_rows(self, rows, other)

    def done(self, rows: np.ndarray) -> np.ndarray:
        """Whether each order is filled or out of time."""
        return np.asarray((self.position[rows] < EPS) | (self.tick[rows] >= self.orders.stop[rows]))

    def next_tick(self, rows: np.ndarray) -> np.ndarray:
        """Where the next step ends. Steps are counted from the day's first bar, not from the order's."""
        size = self.rules.bars_per_step
        return np.asarray(np.minimum((self.tick[rows] // size + 1) * size, self.orders.stop[rows]))

    def step(self, rows: np.ndarray, amounts: np.ndarray) -> None:
        """Trade one step of each of these orders."""
        if self.done(rows).any():
            raise RuntimeError("An order that has ended cannot take another step. Reset it first.")
        orders, costs = self.orders, self.rules.costs
        start, stop = self.tick[rows], self.next_tick(rows)
        # One group for each length, so that NumPy adds the same numbers in the same order as in Qlib.
        for length in np.unique(stop - start):
            group = stop - start == length
            some = rows[group]
            bars = some[:, None], start[group, None] + np.arange(length)
            dealt = fills(amounts[group], self.position[some], self.caps[bars], stop[group] == orders.stop[some])
            position = self.position[some] - dealt.sum(axis=1)
            position[np.abs(position) < DUST] = 0.0
            for row in np.flatnonzero(~((position >= -EPS) & (dealt >= -EPS).all(axis=1))):
                raise ValueError(
                    f"Cannot execute {orders.name(some[row])}: a step would trade {dealt[row]} with "
                    f"{self.position[some[row]]} left. Check the amount asked for, and that each bar has a volume."
                )
            self.position[some], self.dealt[bars] = position, dealt
            if costs is not None:
                volatility, buying = orders.volatility[some], orders.buying[some]
                self.cost_bp[bars] = costs.of_fills(dealt, orders.volume[bars], volatility, buying)
        self.asked[rows, self.steps[rows]], self.left[rows, self.steps[rows]] = amounts, self.position[rows]
        self.previous_tick[rows], self.tick[rows] = start, stop
        self.steps[rows] += 1

    def metrics(self, rows: np.ndarray, since: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Qlib's figures and the costs, for the bars from `since`, or from the order's start, up to now."""
        orders = self.orders
        since = orders.first[rows] if since is None else since
        period = between(since, self.tick[rows], self.dealt.shape[1])
        price, volume, dealt = (np.where(period, each[rows], 0.0) for each in (orders.price, orders.volume, self.dealt))
        shares, amount, position = dealt.sum(axis=1), orders.amount[rows], self.position[rows]
        value = np.nansum(price * dealt, axis=1)
        has_gap = np.isnan(price).any(axis=1)
        # In Qlib a missing price spoils the mean. Under costs nothing was traded in such a bar.
        paid = ratio(np.where(has_gap, np.nan, value) if self.rules.costs is None else value, shares)
        pa = price_advantage(paid, self.twap[rows], orders.buying[rows])
        if self.rules.costs is not None:
            pa[shares < EPS] = 0.0  # Qlib compares a price of 0 with TWAP
        cost_bp = ratio((dealt * self.cost_bp[rows]).sum(axis=1), shares)
        unfilled = np.where(self.done(rows), position, 0.0)
        penalty_bp = unfilled / amount * self.penalty_bp[rows]
        return {
            "market_volume": np.nansum(volume, axis=1),
            "market_price": np.nansum(price, axis=1) / np.maximum((period & ~np.isnan(price)).sum(axis=1), 1),
            "amount": self.asked[rows].sum(axis=1),
            "inner_amount": shares,
            "deal_amount": shares,
            "trade_price": paid,
            "trade_value": value,
            "position": position,
            "ffr": shares / amount,
            "pa": pa,
            "cost_bp": cost_bp,
            "penalty_bp": penalty_bp,
            "net_pa": shares / amount * (pa - cost_bp) - penalty_bp,
        }


def _means(values: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Of each row's window, leaving out missing values, and to the last bit what pandas gives."""
    means = np.empty(len(values))
    for length in np.unique(stop - first):
        (rows,) = np.nonzero(stop - first == length)
        window = values[rows[:, None], first[rows, None] + np.arange(length)]
        with np.errstate(invalid="ignore"):
            means[rows] = np.nansum(window, axis=1) / (~np.isnan(window)).sum(axis=1)
    return means
