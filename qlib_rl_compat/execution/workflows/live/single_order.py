"""The last part of a live call: the trained policy decides for one order, on a day that has been arranged."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from typing import Iterator, Mapping

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir

from qlib_rl_compat.engine.acting import run_policy
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.replay import Replay
from qlib_rl_compat.engine.rollout import run
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.live.order import LiveOrder
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.store.results import Result
from qlib_rl_compat.execution.workflows.later_data import LaterData
from qlib_rl_compat.execution.workflows.live.order_day import OrderDay
from qlib_rl_compat.execution.workflows.scoring.agent import same_random_state, torch_threads, trained_agent


class SingleOrders:
    """A finished run's agent, which reads its days from `data` in place of the project's files."""

    def __init__(self, result: Result, data: LaterData) -> None:
        project, config = result.run.project, result.config
        self._data = data
        self._threads = config["runtime"].get("threads")
        self._lock = threading.RLock()
        self._refusal = ""
        try:
            settings.on_data(settings.located(config, project), project, data.path)
        except InputError as error:  # The config has features of its own. Its policy still serves as a strategy.
            self._refusal = str(error)
        with trained_agent(result.run, config, None if self._refusal else data.path) as agent:
            self.agent = agent

    @functools.cached_property
    def _replay(self) -> Replay:
        return Replay(self.agent.policy, self.agent.interpreters())

    def next_amount(self, day: OrderDay, order: LiveOrder, tick: int, filled: float) -> float:
        """What to trade in the step that starts at the bar `tick`."""
        with self._book(day, order) as book:
            return self._replay.next_amount(book, tick, filled)

    def executed(self, day: OrderDay, order: LiveOrder, known: Mapping[int, OrderDay]) -> Book:
        """The order, run to its end against the day's bars.

        `known` has the day as it was known at the start of a step, by the step's first bar. It differs from `day`
        where a later bar showed whether a jump was a bad tick. A step is decided on what was known.
        """

        def decide(states: States) -> np.ndarray:
            tick, filled = states.tick.item(), order.amount - states.position.item()
            with self._book(known.get(tick, day), order) as as_known:
                return self._replay.request(as_known, tick, filled)

        with self._book(day, order) as book, same_random_state():
            if all(day.agrees_with(each, tick) for tick, each in known.items()):
                return run_policy(book, self.agent.decider())
            return run(book, decide)

    @contextlib.contextmanager
    def _book(self, day: OrderDay, order: LiveOrder) -> Iterator[Book]:
        """The order before its first step. Within the block, the interpreters find this day in their `data_dir`."""
        if self._refusal:
            raise InputError(self._refusal)
        with self._lock, torch_threads(self._threads):
            self._data.add(day.stock, day.trading_day, day.quotes(), day.forecast_bars)
            book = self.agent.engine.book([_for_qlib(order, day)])
            if order.lot_size is not None:
                book = Book(book.orders, dataclasses.replace(book.rules, lot_size=order.lot_size))
            yield book


def _for_qlib(order: LiveOrder, day: OrderDay) -> Order:
    midnight = int(day.stock.days[-1]) * DAY_SECONDS
    starts = day.trading_day.starts
    minutes = starts[order.first], starts[order.stop - 1] + 1  # as Qlib ends an order
    start, end = (pd.Timestamp((midnight + 60 * int(minute)) * 10**9) for minute in minutes)
    for_qlib = Order(day.stock.symbol, order.amount, OrderDir.BUY if order.buying else OrderDir.SELL, start, end)
    if order.risk_aversion is not None:
        for_qlib.risk_aversion = order.risk_aversion
    return for_qlib
