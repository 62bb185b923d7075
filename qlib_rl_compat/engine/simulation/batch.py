"""Orders in progress. Without costs, each step is that of Qlib's ``SingleAssetOrderExecutionSimple``."""

from __future__ import annotations

import copy
import dataclasses
import itertools

import numpy as np
from qlib.constant import EPS

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.data.orders import OrderArrays, put_rows
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.costs import Costs, check_number, price_advantage
from qlib_rl_compat.engine.simulation.fills import LotSize, check_lot_size, fills, in_lots, lot_sizes, whole_lots

MIN_POSITION = 1e-6
"""Qlib counts a smaller position as none."""
_serial_numbers = itertools.count(1)


@dataclasses.dataclass(frozen=True)
class SimulatorSettings:
    """How orders are filled and scored: the ``simulator`` section of a config."""

    bars_per_step: int
    vol_limit: float | None = None
    costs: Costs | None = None
    objective: str = "cost"
    risk_aversion: float = 1.0
    lot_size: LotSize | None = dataclasses.field(default=None, hash=False)

    def __post_init__(self) -> None:
        if self.objective not in objectives.OBJECTIVES:
            raise ValueError(f"objective is {self.objective!r}, but must be one of {', '.join(objectives.OBJECTIVES)}.")
        check_number("risk_aversion", self.risk_aversion)
        if self.lot_size is not None:
            check_lot_size(self.lot_size)


def ratio(total: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A figure per share. As in Qlib, it is 0 where nothing was traded."""
    return np.asarray(np.divide(total, shares, out=np.zeros(np.shape(total)), where=np.abs(shares) >= EPS))


def tradable(price: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Under costs, only a bar with a price and with volume can fill anything."""
    return np.asarray((volume > 0) & (price > 0))


class OrderBatch:
    """A batch of orders and what each has filled so far. Methods take `rows`, an array of positions in `orders`."""

    def __init__(self, orders: OrderArrays, settings: SimulatorSettings) -> None:
        self.orders, self.settings = orders, settings
        count = len(orders)
        self.twap = _means(orders.price, orders.first, orders.stop)
        self.lot_size = None if settings.lot_size is None else lot_sizes(settings.lot_size, orders.symbol).astype(float)
        """The shares in a lot of each order, if there are lots."""
        self.caps = self._caps()
        self.fixed_bp = np.zeros(count)
        self.penalty_bp = np.zeros(count)
        """For each share that stays unfilled."""
        if settings.costs is not None:
            self.fixed_bp = settings.costs.fixed(orders.symbol, orders.buying)
            advantage = objectives.advantage_over(self.twap, orders)
            volume = np.where(tradable(objectives.window_prices(orders), orders.volume), orders.volume, 0.0)
            self.penalty_bp = settings.costs.of_unfilled(
                advantage, volume, orders.amount, orders.volatility, self.fixed_bp, settings.vol_limit
            )
        self._start()

    def _start(self) -> None:
        orders, settings = self.orders, self.settings
        count, width = orders.price.shape
        self.serial = np.full(count, next(_serial_numbers))
        """Tells a row's order from the one that had the row before."""
        self.tick = orders.first.copy()
        """The first bar of the next step."""
        self.previous_tick = orders.first.copy()
        self.steps = np.zeros(count, int)
        self.position = orders.amount.copy()
        self.owed = np.zeros(count)
        """What rounding to lots has held back, and the next step makes up for."""
        self.dealt = np.zeros((count, width))
        """The shares filled in each bar."""
        self.cost_bp = np.zeros((count, width))
        self.asked = np.zeros((count, width // settings.bars_per_step + 2))
        """What each step was asked to trade."""
        self.left = np.zeros_like(self.asked)
        """The position after each step."""

    def _caps(self) -> np.ndarray:
        """The most shares that each bar can fill."""
        orders, limit = self.orders, self.settings.vol_limit
        caps = np.full(orders.volume.shape, np.inf)
        if limit is not None:
            # Qlib multiplies in the data's own type, so float32 volumes give float32 limits.
            narrow = np.float32(limit) * orders.volume.astype(np.float32)
            caps = np.where(orders.float32_volume[:, None], narrow, limit * orders.volume)
        if self.lot_size is not None:
            caps = whole_lots(caps, self.lot_size[:, None])
        return caps if self.settings.costs is None else np.where(tradable(orders.price, orders.volume), caps, 0.0)

    def restarted(self) -> OrderBatch:
        """Another book of the same orders, before their first step."""
        other = copy.copy(self)
        other._start()
        return other

    def put(self, rows: np.ndarray, other: OrderBatch) -> None:
        """Let the orders of another book take these rows."""
        self.orders.put(rows, other.orders)
        put_rows(self, rows, other)

    def done(self, rows: np.ndarray) -> np.ndarray:
        """Whether each order is filled or out of time."""
        return np.asarray((self.position[rows] < EPS) | (self.tick[rows] >= self.orders.stop[rows]))

    def next_tick(self, rows: np.ndarray) -> np.ndarray:
        """Where the next step ends."""
        return self.start_of(self.steps[rows] + 1, rows)

    def start_of(self, step: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The tick of each order's step of this number. Steps keep to the day's grid, wherever the order starts."""
        size, first = self.settings.bars_per_step, self.orders.first[rows]
        return np.asarray(np.minimum(np.maximum((first // size + step) * size, first), self.orders.stop[rows]))

    def step(self, rows: np.ndarray, amounts: np.ndarray) -> None:
        """Trade one step of each of these orders."""
        if self.done(rows).any():
            raise RuntimeError("An order that has ended cannot take another step. Reset it first.")
        orders, costs = self.orders, self.settings.costs
        start, stop = self.tick[rows], self.next_tick(rows)
        # One group for each length, so that NumPy adds the same numbers in the same order as in Qlib.
        for length in np.unique(stop - start):
            group = stop - start == length
            some = rows[group]
            bars = some[:, None], start[group, None] + np.arange(length)
            closing = bars[1] == orders.stop[some, None] - 1
            dealt = fills(self.split(some, amounts[group], length), self.position[some], self.caps[bars], closing)
            position = self.position[some] - dealt.sum(axis=1)
            position[np.abs(position) < MIN_POSITION] = 0.0
            for row in np.flatnonzero(~((position >= -EPS) & (dealt >= -EPS).all(axis=1))):
                raise ValueError(
                    f"Cannot execute {orders.name(some[row])}: a step would trade {dealt[row]} with "
                    f"{self.position[some[row]]} left. Check the amount asked for, and that each bar has a volume."
                )
            self.position[some], self.dealt[bars] = position, dealt
            if costs is not None:
                self.cost_bp[bars] = costs.of_fills(
                    dealt, orders.volume[bars], orders.volatility[some], self.fixed_bp[some]
                )
        self.asked[rows, self.steps[rows]], self.left[rows, self.steps[rows]] = amounts, self.position[rows]
        self.previous_tick[rows], self.tick[rows] = start, stop
        self.steps[rows] += 1

    def split(self, rows: np.ndarray, amounts: np.ndarray, bars: int) -> np.ndarray:
        """What each of the next step's bars is asked for. With lots, this notes what the rounding owes."""
        if self.lot_size is None:
            return np.asarray((amounts / bars)[:, None])
        position = self.position[rows]
        # The amount is a share of a position that includes what is owed, so that share of it is in the amount.
        amounts = amounts + self.owed[rows] * (1 - amounts / position)
        wanted = in_lots(amounts.clip(min=0), position, bars, self.lot_size[rows])
        self.owed[rows] = amounts - wanted.sum(axis=1)
        return wanted

    def stakes(self, rows: np.ndarray) -> objectives.ObjectiveTerms[np.ndarray]:
        """What the day's prices mean to these orders under the rules' objective."""
        settings = self.settings
        return objectives.stakes(settings.objective, self.orders.take(rows), self.twap[rows], settings.risk_aversion)

    def metrics(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Qlib's figures for the orders so far. Costs add cost_bp, penalty_bp, net_pa, risk_bp and the score."""
        bars = self.orders.first[rows], self.tick[rows]
        figures = self._figures(rows, *bars, self.asked[rows].sum(axis=1), self.position[rows])
        return figures if self.settings.costs is None else {**figures, "score": self.score(rows)}

    def score(self, rows: np.ndarray) -> np.ndarray:
        """The objective's figure in bp, for orders that have ended. Higher is better."""
        stakes, shares = self.stakes(rows), self.dealt[rows] / self.orders.amount[rows, None]
        risk = np.zeros(len(rows)) if self.settings.objective == "cost" else stakes.risk(shares)
        price = stakes.price(shares)
        return np.asarray(objectives.score(price, shares, self.cost_bp[rows], self.penalty_bp[rows], risk))

    def price_gain(self, rows: np.ndarray) -> np.ndarray:
        """The part of the score that the prices gave. The rest is costs, the penalty and the charge for risk."""
        return self.stakes(rows).price(self.dealt[rows] / self.orders.amount[rows, None])

    def step_metrics(self, rows: np.ndarray, step: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """`metrics` without the score, for one step that each order has taken: by default, its latest."""
        step = self.steps[rows] - 1 if step is None else step
        bars = self.start_of(step, rows), self.start_of(step + 1, rows)
        return self._figures(rows, *bars, self.asked[rows, step], self.left[rows, step])

    def _figures(
        self, rows: np.ndarray, since: np.ndarray, until: np.ndarray, asked: np.ndarray, position: np.ndarray
    ) -> dict[str, np.ndarray]:
        orders = self.orders
        period = between(since, until, self.dealt.shape[1])
        price, volume, dealt = (np.where(period, each[rows], 0.0) for each in (orders.price, orders.volume, self.dealt))
        shares, amount = dealt.sum(axis=1), orders.amount[rows]
        value, is_missing = np.nansum(price * dealt, axis=1), np.isnan(price)
        # In Qlib a missing price spoils the mean. Under costs nothing was traded in such a bar.
        paid = ratio(np.where(is_missing.any(axis=1), np.nan, value) if self.settings.costs is None else value, shares)
        pa = price_advantage(paid, self.twap[rows], orders.buying[rows])
        figures = {
            "market_volume": np.nansum(volume, axis=1),
            "market_price": np.nansum(price, axis=1) / np.maximum((period & ~is_missing).sum(axis=1), 1),
            "amount": asked,
            "inner_amount": shares,
            "deal_amount": shares,
            "trade_price": paid,
            "trade_value": value,
            "position": position,
            "ffr": shares / amount,
            "pa": pa,
        }
        if self.settings.costs is None:
            return figures
        pa[shares < EPS] = 0.0  # Qlib compares a price of 0 with TWAP
        has_ended = (position < EPS) | (until >= orders.stop[rows])
        cost_bp = ratio((dealt * self.cost_bp[rows]).sum(axis=1), shares)
        penalty_bp = has_ended * position / amount * self.penalty_bp[rows]
        net_pa = shares / amount * (pa - cost_bp) - penalty_bp
        risk_bp = self._risk(rows, period, has_ended)
        return {**figures, "cost_bp": cost_bp, "penalty_bp": penalty_bp, "net_pa": net_pa, "risk_bp": risk_bp}

    def _risk(self, rows: np.ndarray, period: np.ndarray, has_ended: np.ndarray) -> np.ndarray:
        if self.settings.objective == "cost":
            return np.zeros(len(rows))
        stakes, shares = self.stakes(rows), self.dealt[rows] / self.orders.amount[rows, None]
        return np.asarray((stakes.holding_risk(shares) * period).sum(axis=1) + has_ended * stakes.tracking_risk(shares))


def _means(values: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Of each row's window, leaving out missing values, and to the last bit what pandas gives."""
    means = np.empty(len(values))
    for length in np.unique(stop - first):
        (rows,) = np.nonzero(stop - first == length)
        window = values[rows[:, None], first[rows, None] + np.arange(length)]
        with np.errstate(invalid="ignore"):
            means[rows] = np.nansum(window, axis=1) / (~np.isnan(window)).sum(axis=1)
    return means
