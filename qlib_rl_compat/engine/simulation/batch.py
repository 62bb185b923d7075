"""Orders in progress. Without costs, each step is that of Qlib's ``SingleAssetOrderExecutionSimple``."""

from __future__ import annotations

import copy
import dataclasses
import itertools

import numpy as np
from qlib.constant import EPS

from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.data.orders import OrderArrays, put_rows
from qlib_rl_compat.engine.simulation import objectives
from qlib_rl_compat.engine.simulation.costs import Costs, check_number, price_advantage
from qlib_rl_compat.engine.simulation.fills import LotSize, check_lot_size, fills, in_lots, lot_sizes, whole_lots

MIN_POSITION = 1e-6
"""Qlib counts a smaller position as none."""
ONLY_ROW = np.zeros(1, int)
"""The `rows` of a batch that has one order."""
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


class OrderBatch:
    """Orders and what each has filled so far. Methods take `rows`, an array of positions in `orders`."""

    PROGRESS = (
        *("tick", "previous_tick", "steps", "position", "lot_remainder"),
        *("dealt", "cost_bp", "requested", "position_after"),
    )
    """The arrays that `step` changes."""

    def __init__(self, orders: OrderArrays, settings: SimulatorSettings) -> None:
        self.orders = orders
        self.settings = settings
        self.twap = _means(orders.price, orders.first, orders.stop)
        self.lot_size: np.ndarray | None = None
        """The shares in a lot of each order, if there are lots."""
        if settings.lot_size is not None:
            self.lot_size = lot_sizes(settings.lot_size, orders.symbol).astype(float)
        self.caps = self._caps()
        self.per_share_bp = np.zeros(len(orders))
        """The fees, tax and spread on each filled share."""
        self.penalty_bp = np.zeros(len(orders))
        """The charge for each share that stays unfilled."""
        if settings.costs is not None:
            self.per_share_bp = settings.costs.per_share(orders.symbol, orders.buying)
            advantage = objectives.advantage_over(self.twap, orders)
            volume = np.where(_is_tradable(objectives.window_prices(orders), orders.volume), orders.volume, 0.0)
            self.penalty_bp = settings.costs.of_unfilled(
                advantage, volume, orders.amount, orders.volatility, self.per_share_bp, settings.vol_limit
            )
        self._start()

    def _caps(self) -> np.ndarray:
        """The most shares that each bar can fill."""
        orders, limit = self.orders, self.settings.vol_limit
        caps = np.full(orders.volume.shape, np.inf)
        if limit is not None:
            # Qlib multiplies in the data's own type, so float32 volumes give float32 limits.
            in_float32 = np.float32(limit) * orders.volume.astype(np.float32)
            caps = np.where(orders.float32_volume[:, None], in_float32, limit * orders.volume)
        if self.lot_size is not None:
            caps = whole_lots(caps, self.lot_size[:, None])
        if self.settings.costs is not None:
            caps = np.where(_is_tradable(orders.price, orders.volume), caps, 0.0)
        return caps

    def _start(self) -> None:
        """Put every order before its first step."""
        orders = self.orders
        count, width = orders.price.shape
        self.serial = np.full(count, next(_serial_numbers))
        """Tells a row's order from the one that had the row before."""
        self.tick = orders.first.copy()
        """The first bar of the next step."""
        self.previous_tick = orders.first.copy()
        self.steps = np.zeros(count, int)
        self.position = orders.amount.copy()
        """As in Qlib, the shares that are left to trade."""
        self.lot_remainder = np.zeros(count)
        """What rounding to lots has held back, and the next step makes up for."""
        self.dealt = np.zeros((count, width))
        """The shares filled in each bar."""
        self.cost_bp = np.zeros((count, width))
        """What a share cost in each bar."""
        self.requested = np.zeros((count, width // self.settings.bars_per_step + 2))
        """What each step was asked to trade."""
        self.position_after = np.zeros_like(self.requested)
        """The position after each step."""

    def restarted(self) -> OrderBatch:
        """Another batch of the same orders, before their first step."""
        other = copy.copy(self)
        other._start()
        return other

    def put(self, rows: np.ndarray, other: OrderBatch) -> None:
        """Replace the orders in these rows with those of another batch."""
        self.orders.put(rows, other.orders)
        put_rows(self, rows, other)

    def done(self, rows: np.ndarray) -> np.ndarray:
        """Whether each order is filled or out of time."""
        return np.asarray((self.position[rows] < EPS) | (self.tick[rows] >= self.orders.stop[rows]))

    def next_tick(self, rows: np.ndarray) -> np.ndarray:
        """One past the last bar of each order's next step."""
        return self.start_of(self.steps[rows] + 1, rows)

    def start_of(self, step: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The first bar of each order's step of this number. As in Qlib, steps keep to the day's grid."""
        size, first = self.settings.bars_per_step, self.orders.first[rows]
        on_grid = (first // size + step) * size
        return np.asarray(np.minimum(np.maximum(on_grid, first), self.orders.stop[rows]))

    def step(self, rows: np.ndarray, amounts: np.ndarray) -> None:
        """Let each of these orders try to trade its amount in its next step.

        Raises:
            RuntimeError: An order has ended already.
            ValueError: An amount is negative or NaN, or would fill more than the position.
        """
        if self.done(rows).any():
            raise RuntimeError("An order that has ended cannot take another step. Reset it first.")
        start, stop = self.tick[rows], self.next_tick(rows)
        lengths = stop - start
        # One group for each length, so that NumPy adds the same numbers in the same order as in Qlib.
        for length in np.unique(lengths):
            group = lengths == length
            self._fill(rows[group], amounts[group], start[group, None] + np.arange(length))
        latest = rows, self.steps[rows]
        self.requested[latest] = amounts
        self.position_after[latest] = self.position[rows]
        self.previous_tick[rows] = start
        self.tick[rows] = stop
        self.steps[rows] += 1

    def _fill(self, rows: np.ndarray, amounts: np.ndarray, bars: np.ndarray) -> None:
        """Trade the amounts in `bars`, which has the bars of each order's step, and charge the costs."""
        orders, costs = self.orders, self.settings.costs
        cells = rows[:, None], bars
        before = self.position[rows]
        closing = bars == orders.stop[rows, None] - 1
        dealt = fills(self.split(rows, amounts, bars.shape[1]), before, self.caps[cells], closing)
        position = before - dealt.sum(axis=1)
        position[np.abs(position) < MIN_POSITION] = 0.0
        is_valid = (position >= -EPS) & (dealt >= -EPS).all(axis=1)
        for index in np.flatnonzero(~is_valid):
            raise ValueError(
                f"Cannot execute {orders.name(rows[index])}: a step would trade {dealt[index]} with "
                f"{before[index]} left. Check the amount asked for, and that each bar has a volume."
            )
        self.position[rows] = position
        self.dealt[cells] = dealt
        if costs is not None:
            volume = orders.volume[cells]
            self.cost_bp[cells] = costs.of_fills(dealt, volume, orders.volatility[rows], self.per_share_bp[rows])

    def split(self, rows: np.ndarray, amounts: np.ndarray, bars: int) -> np.ndarray:
        """What each bar is asked for, when the amounts are split over `bars` bars. This updates `lot_remainder`."""
        if self.lot_size is None:
            return np.asarray((amounts / bars)[:, None])
        position = self.position[rows]
        # The amount is a share of a position that includes the remainder, so that share of it is in the amount.
        amounts = amounts + self.lot_remainder[rows] * (1 - amounts / position)
        wanted = in_lots(amounts.clip(min=0), position, bars, self.lot_size[rows])
        self.lot_remainder[rows] = amounts - wanted.sum(axis=1)
        return wanted

    def filled_shares(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The part of its order that each bar has filled, shaped (order, bar). By default, of all orders."""
        return np.asarray(self.dealt[rows] / self.orders.amount[rows, None])

    def objective_terms(self, rows: np.ndarray) -> objectives.ObjectiveTerms[np.ndarray]:
        """The terms of the settings' objective for these orders."""
        settings, orders = self.settings, self.orders.take(rows)
        return objectives.objective_terms(settings.objective, orders, self.twap[rows], settings.risk_aversion)

    def score(self, rows: np.ndarray) -> np.ndarray:
        """The objective's score in bp, for orders that have ended. Higher is better."""
        terms, shares = self.objective_terms(rows), self.filled_shares(rows)
        risk = np.zeros(len(rows)) if self.settings.objective == "cost" else terms.risk(shares)
        gain = terms.price_gain(shares)
        return np.asarray(objectives.score(gain, shares, self.cost_bp[rows], self.penalty_bp[rows], risk))

    def price_gain(self, rows: np.ndarray) -> np.ndarray:
        """The part of the score that the prices gave. The rest is costs, the penalty and the charge for risk."""
        return self.objective_terms(rows).price_gain(self.filled_shares(rows))

    def metrics(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Qlib's ``SAOEMetrics`` for the orders so far. Costs add cost_bp, penalty_bp, net_pa, risk_bp and score."""
        requested = self.requested[rows].sum(axis=1)
        metrics = self._metrics(rows, self.orders.first[rows], self.tick[rows], requested, self.position[rows])
        if self.settings.costs is not None:
            metrics["score"] = self.score(rows)
        return metrics

    def step_metrics(self, rows: np.ndarray, step: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """`metrics` without the score, for one step that each order has taken: by default, its latest."""
        step = self.steps[rows] - 1 if step is None else step
        since, until = self.start_of(step, rows), self.start_of(step + 1, rows)
        return self._metrics(rows, since, until, self.requested[rows, step], self.position_after[rows, step])

    def _metrics(
        self, rows: np.ndarray, since: np.ndarray, until: np.ndarray, requested: np.ndarray, position: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The metrics of each order's bars from `since` up to `until`, after which it had `position` left."""
        orders, has_costs = self.orders, self.settings.costs is not None
        period = between(since, until, self.dealt.shape[1])
        price = np.where(period, orders.price[rows], 0.0)
        volume = np.where(period, orders.volume[rows], 0.0)
        dealt = np.where(period, self.dealt[rows], 0.0)
        amount = orders.amount[rows]
        deal_amount = dealt.sum(axis=1)
        trade_value = np.nansum(price * dealt, axis=1)
        ffr = deal_amount / amount

        missing_prices = np.isnan(price).sum(axis=1)
        # As in Qlib, the mean is NaN if no bar has a price. Before an order's first step it is 0.
        market_price = divided(np.nansum(price, axis=1), np.maximum(until - since, 1) - missing_prices, np.nan)
        # In Qlib a missing price spoils the trade price. Under costs nothing was traded in such a bar.
        paid = trade_value if has_costs else np.where(missing_prices > 0, np.nan, trade_value)
        trade_price = ratio(paid, deal_amount)
        pa = price_advantage(trade_price, self.twap[rows], orders.buying[rows])
        metrics = {
            "market_volume": np.nansum(volume, axis=1),
            "market_price": market_price,
            "amount": requested,
            "inner_amount": deal_amount,
            "deal_amount": deal_amount,
            "trade_price": trade_price,
            "trade_value": trade_value,
            "position": position,
            "ffr": ffr,
            "pa": pa,
        }
        if not has_costs:
            return metrics

        pa[deal_amount < EPS] = 0.0  # where nothing is filled, Qlib compares a price of 0 with TWAP
        has_ended = (position < EPS) | (until >= orders.stop[rows])
        cost_bp = ratio((dealt * self.cost_bp[rows]).sum(axis=1), deal_amount)
        penalty_bp = has_ended * position / amount * self.penalty_bp[rows]
        net_pa = ffr * (pa - cost_bp) - penalty_bp
        risk_bp = self._risk(rows, period, has_ended)
        return {**metrics, "cost_bp": cost_bp, "penalty_bp": penalty_bp, "net_pa": net_pa, "risk_bp": risk_bp}

    def _risk(self, rows: np.ndarray, period: np.ndarray, has_ended: np.ndarray) -> np.ndarray:
        """The charge for risk in the bars that `period` marks. That for tracking falls due when an order ends."""
        if self.settings.objective == "cost":
            return np.zeros(len(rows))
        terms, shares = self.objective_terms(rows), self.filled_shares(rows)
        return np.asarray((terms.holding_risk(shares) * period).sum(axis=1) + has_ended * terms.tracking_risk(shares))


def ratio(total: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`total` per share. As in Qlib, it is 0 where nothing was traded."""
    return np.asarray(np.divide(total, shares, out=np.zeros(np.shape(total)), where=np.abs(shares) >= EPS))


def _is_tradable(price: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Under costs, only a bar with a price and with volume can fill anything."""
    return np.asarray((volume > 0) & (price > 0))


def _means(values: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Each row's mean from `first` up to `stop`, without missing values. It equals pandas' mean to the last bit."""
    means = np.empty(len(values))
    for length in np.unique(stop - first):
        (rows,) = np.nonzero(stop - first == length)
        window = values[rows[:, None], first[rows, None] + np.arange(length)]
        with np.errstate(invalid="ignore"):
            means[rows] = np.nansum(window, axis=1) / (~np.isnan(window)).sum(axis=1)
    return means
