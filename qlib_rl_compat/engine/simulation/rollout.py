"""What a part's ``on_arrays`` is given: the states of many orders."""

from __future__ import annotations

import functools
from typing import Callable

import numpy as np

from qlib_rl_compat.engine.arrays import between, divided
from qlib_rl_compat.engine.simulation.batch import OrderBatch


def share_of_rest(now: np.ndarray, then: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Of a rising curve's way from `now` to its `end`, the share up to `then`. All of it if the curve stays flat."""
    return divided(then - now, end - now, 1.0)


def _of_orders(name: str, doc: str) -> property:
    return property(lambda self: getattr(self.batch.orders, name)[self.rows], doc=doc)


def _of_book(name: str, doc: str) -> property:
    return property(lambda self: getattr(self.batch, name)[self.rows], doc=doc)


class States:
    """Each array has a row for each order, and is a copy. Those by bar have a column for each bar of the day.

    As in Qlib, prices, volumes and features are of the whole day. `is_past` marks what a policy could know.
    """

    symbol = _of_orders("symbol", "The stock's name.")
    buying = _of_orders("buying", "True for a buy.")
    amount = _of_orders("amount", "The whole order.")
    first = _of_orders("first", "The first bar of the order's window.")
    stop = _of_orders("stop", "One past its last.")
    price = _of_orders("price", "By bar.")
    volume = _of_orders("volume", "By bar.")
    today = _of_orders("today", "The state interpreter's features, shaped (order, bar, column).")
    yesterday = _of_orders("yesterday", "The same for its feature_columns_yesterday.")
    position = _of_book("position", "What is left to trade.")
    cur_step = _of_book("steps", "The number of steps taken.")
    tick = _of_book("tick", "The first bar of the next step.")
    previous_tick = _of_book("previous_tick", "The first bar of the latest step.")
    dealt = _of_book("dealt", "The shares filled, by bar.")

    def __init__(self, batch: OrderBatch, rows: np.ndarray) -> None:
        self.batch, self.rows = batch, rows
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
        """By bar: whether it has ended."""
        return self.bars(np.zeros(len(self), int), self.tick)

    def bars(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """By bar: whether it lies from each order's `first` up to, but without, its `stop`."""
        return between(first, stop, self.batch.dealt.shape[1])

    @functools.cached_property
    def last_step(self) -> dict[str, np.ndarray]:
        """The numbers in the last row of Qlib's ``history_steps``."""
        return self.batch.step_metrics(self.rows)

    @functools.cached_property
    def metrics(self) -> dict[str, np.ndarray]:
        """The numbers in Qlib's ``metrics``, for the order so far."""
        return self.batch.metrics(self.rows)

    def share_by(self, reached: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The share of the position that the next step trades, to follow a rising curve that `reached` reads off."""
        return share_of_rest(*reached(np.stack([self.tick, self.next_tick, self.stop], axis=1)).T)

    @functools.cached_property
    def twap_share(self) -> np.ndarray:
        """The share of the position that the next step trades if it is spread evenly over the bars that are left."""
        return self.share_by(lambda ticks: ticks)

    @functools.cached_property
    def vwap_share(self) -> np.ndarray:
        """The same if it is spread as the stock's volume was on its previous 60 days."""
        return self.share_by(functools.partial(self.batch.orders.usual_curve, self.rows))

    def weighted_share(self, weights: np.ndarray) -> np.ndarray:
        """The same if it is spread in proportion to `weights`, which are by bar."""
        reached = np.pad(np.broadcast_to(weights, (len(self), weights.shape[-1])).cumsum(axis=1), [(0, 0), (1, 0)])
        return self.share_by(lambda ticks: np.take_along_axis(reached, ticks, axis=1))

    def log(self, name: str, values: np.ndarray) -> None:
        """As ``Reward.log``, with a number for each order. A name that is taken gets /2, /3 and so on."""
        names = (name, *(f"{name}/{number}" for number in range(2, len(self.logs) + 3)))
        self.logs[next(each for each in names if each not in self.logs)] = np.broadcast_to(values, len(self))


Decide = Callable[[States], np.ndarray]
"""Gives the amounts that these orders are to trade in their next step."""


def run(batch: OrderBatch, decide: Decide, after_step: Callable[[np.ndarray], None] | None = None) -> OrderBatch:
    """Run every order to its end. `after_step` gets the rows of each step. Returns the book."""
    rows = np.arange(len(batch.orders))
    while len(rows := rows[~batch.done(rows)]):
        batch.step(rows, decide(States(batch, rows)))
        if after_step is not None:
            after_step(rows)
    return batch


def twap_amounts(states: States) -> np.ndarray:
    """TWAP's amounts: what is left, spread evenly over the bars that are left."""
    return np.asarray(states.position * states.twap_share)


def twap_scores(batch: OrderBatch, rows: np.ndarray) -> np.ndarray:
    """What these orders would score under TWAP, with the same costs and limits."""
    return run(OrderBatch(batch.orders.take(rows), batch.settings), twap_amounts).score(np.arange(len(rows)))
