"""The loop that runs a batch of orders to its end, and the `States` that it shows to whoever decides."""

from __future__ import annotations

import functools
import itertools
from typing import Callable

import numpy as np

from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.simulation.batch import OrderBatch


def _of_orders(name: str, doc: str) -> property:
    return property(lambda self: getattr(self.batch.orders, name)[self.rows], doc=doc)


def _of_batch(name: str, doc: str) -> property:
    return property(lambda self: getattr(self.batch, name)[self.rows], doc=doc)


class States:
    """The states of many orders, as a reward's, interpreter's or baseline's ``on_arrays`` gets them.

    Each array has a row for each order, and ``len(states)`` is their number. An array "by bar" is shaped (order, bar),
    with a column for each bar of the day. Bars are counted from 0 at the day's start.

    As in Qlib, prices, volumes and features are of the whole day. Mask them with `is_past` in anything that a policy
    sees. The features exist only with Qlib's ``HandlerProcessedDataProvider`` and a state interpreter on arrays.
    """

    symbol = _of_orders("symbol", "The stock's name.")
    buying = _of_orders("buying", "True for a buy, and False for a sell.")
    amount = _of_orders("amount", "The shares of the whole order.")
    first = _of_orders("first", "The first bar of the order's window.")
    stop = _of_orders("stop", "One past the last bar of the order's window.")
    price = _of_orders("price", "The market's price, by bar.")
    volume = _of_orders("volume", "The market's volume, by bar.")
    today = _of_orders(
        "today",
        "The state interpreter's ``feature_columns_today``, shaped (order, bar, column). It is empty unless that "
        "interpreter runs on arrays, and its ``processed_data_provider`` is Qlib's ``HandlerProcessedDataProvider``.",
    )
    yesterday = _of_orders("yesterday", "Like `today`, for the ``feature_columns_yesterday``.")
    position = _of_batch("position", "The shares that are left to trade.")
    cur_step = _of_batch("steps", "The number of steps taken.")
    tick = _of_batch("tick", "The first bar of the next step.")
    previous_tick = _of_batch("previous_tick", "The first bar of the latest step.")
    dealt = _of_batch("dealt", "The shares filled, by bar.")

    def __init__(self, batch: OrderBatch, rows: np.ndarray) -> None:
        """Only the engine makes these, for the orders at the positions `rows` of the batch."""
        self.batch = batch
        self.rows = rows
        self.logs: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def next_tick(self) -> np.ndarray:
        """One past the last bar of the next step."""
        return self.batch.next_tick(self.rows)

    @property
    def done(self) -> np.ndarray:
        """Whether the order is filled or out of time."""
        return self.batch.done(self.rows)

    @property
    def is_past(self) -> np.ndarray:
        """Whether each bar has ended, by bar."""
        return self.bars(np.zeros(len(self), int), self.tick)

    def bars(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """Mark a range of each order's bars.

        Args:
            first: The first bar of each order's range.
            stop: One past its last.

        Returns:
            A mask by bar.
        """
        return between(first, stop, self.batch.dealt.shape[1])

    @functools.cached_property
    def last_step(self) -> dict[str, np.ndarray]:
        """The numbers in the last row of Qlib's ``history_steps``, by column."""
        return self.batch.step_metrics(self.rows)

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """The numbers in Qlib's ``metrics``, by name, for the order so far."""
        return self.batch.metrics(self.rows)

    @functools.cached_property
    def twap_share(self) -> np.ndarray:
        """The share of the position that the next step trades, if that is spread evenly over the bars that are left."""
        return self.share_by(lambda ticks: ticks)

    @functools.cached_property
    def vwap_share(self) -> np.ndarray:
        """Like `twap_share`, if the position is spread as the stock's volume was on its previous 60 days."""
        return self.share_by(functools.partial(self.batch.orders.usual_curve, self.rows))

    def weighted_share(self, weights: np.ndarray) -> np.ndarray:
        """Like `twap_share`, if the position is spread in proportion to weights.

        Args:
            weights: By bar, or one row for all orders.

        Returns:
            The share of each position that the next step trades. It is 1 if the bars that are left have no weight.
        """
        weights = np.broadcast_to(weights, (len(self), weights.shape[-1]))
        so_far = np.pad(weights.cumsum(axis=1), [(0, 0), (1, 0)])
        return self.share_by(lambda ticks: np.take_along_axis(so_far, ticks, axis=1))

    def share_by(self, curve: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Like `twap_share`, if trading follows a cumulative curve.

        Args:
            curve: Takes bars shaped (order, 3), and gives the curve's value at the start of each, in any unit.

        Returns:
            The share of each position that the next step trades. It is 1 if the curve does not rise any more.
        """
        ticks = np.stack([self.tick, self.next_tick, self.stop], axis=1)
        return share_of_rest(*curve(ticks).T)

    def log(self, name: str, values: np.ndarray) -> None:
        """Log from a reward, as ``Reward.log`` does for one order.

        Args:
            name: If it has been logged in this step already, it gets ``/2``, ``/3`` and so on.
            values: A number for each order, or one for all.
        """
        free_name, numbers = name, itertools.count(2)
        while free_name in self.logs:
            free_name = f"{name}/{next(numbers)}"
        self.logs[free_name] = np.broadcast_to(values, len(self))


Decide = Callable[[States], np.ndarray]
"""Gives the amounts that these orders are to trade in their next step."""


def run(batch: OrderBatch, decide: Decide, after_step: Callable[[np.ndarray], None] | None = None) -> OrderBatch:
    """Run every order to its end, and return the batch. `after_step` is called with the rows that took each step."""
    rows = np.arange(len(batch.orders))
    while len(rows := rows[~batch.done(rows)]):
        batch.step(rows, decide(States(batch, rows)))
        if after_step is not None:
            after_step(rows)
    return batch


def share_of_rest(now: np.ndarray, then: np.ndarray, end: np.ndarray) -> np.ndarray:
    """From three values of a cumulative curve: the share of its rise from `now` to `end` that it makes by `then`."""
    return divided(then - now, end - now, 1.0)


def twap_amounts(states: States) -> np.ndarray:
    """The next amounts under TWAP, which spreads what is left evenly over the bars that are left."""
    return np.asarray(states.position * states.twap_share)


def twap_scores(batch: OrderBatch, rows: np.ndarray) -> np.ndarray:
    """What these orders would score under TWAP, with the same costs and limits."""
    afresh = OrderBatch(batch.orders.take(rows), batch.settings)
    return run(afresh, twap_amounts).score(np.arange(len(rows)))
