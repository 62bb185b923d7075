"""A trained policy on one order at a time, on bars that a caller has just given."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Iterator, Sequence

import pandas as pd
from qlib.backtest.decision import Order, OrderDir

from qlib_rl_compat.engine.acting import run_policy
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.replay import Replay
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.one_order import OneOrder
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project import settings
from qlib_rl_compat.execution.project.results import Result
from qlib_rl_compat.execution.workflows import stored_agent
from qlib_rl_compat.execution.workflows.agent import same_random_state, torch_threads
from qlib_rl_compat.execution.workflows.later_data import LaterData, may_read_files


class LiveOrders:
    """In each method, `stock` has one tradable day, and `earlier` may hold more of its history."""

    def __init__(self, result: Result, manifest: dict[str, Any]) -> None:
        run, config = result.run, result.config
        self._data = LaterData(run.project, manifest, may_read_files(config))
        self._threads, self._lock, self._refusal = config["runtime"].get("threads"), threading.Lock(), ""
        try:
            settings.on_data(settings.located(config, run.project), run.project, self._data.path)
        except InputError as error:  # The config has features of its own. Its policy still serves as a strategy.
            self._refusal = str(error)
        with stored_agent.trained(run, config, None if self._refusal else self._data.path) as self.agent:
            pass

    @functools.cached_property
    def _replay(self) -> Replay:
        return Replay(self.agent.policy, self.agent.interpreters())

    def next_amount(
        self, stock: Stock, earlier: Sequence[Stock], day: TradingDay, order: OneOrder, tick: int, filled: float
    ) -> float:
        """What to trade in the step that starts at bar `tick`."""
        with self._book(stock, earlier, day, order) as book:
            return self._replay.next_amount(book, tick, filled)

    def executed(self, stock: Stock, earlier: Sequence[Stock], day: TradingDay, order: OneOrder) -> Book:
        """The order, run to its end."""
        with self._book(stock, earlier, day, order) as book, same_random_state():
            return run_policy(book, self.agent.decider())

    @contextlib.contextmanager
    def _book(self, stock: Stock, earlier: Sequence[Stock], day: TradingDay, order: OneOrder) -> Iterator[Book]:
        if self._refusal:
            raise InputError(self._refusal)
        midnight = int(stock.days[stock.tradable][0]) * DAY_SECONDS
        minutes = day.starts[order.first], day.starts[order.stop - 1] + 1  # as Qlib ends an order
        start, end = (pd.Timestamp((midnight + 60 * int(minute)) * 10**9) for minute in minutes)
        for_qlib = Order(stock.symbol, order.amount, OrderDir.BUY if order.buying else OrderDir.SELL, start, end)
        if order.risk_aversion is not None:
            for_qlib.risk_aversion = order.risk_aversion
        with self._lock, torch_threads(self._threads):
            self._data.add(stock, day, earlier)
            yield self.agent.engine.book([for_qlib])
