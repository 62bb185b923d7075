"""The last part of a live call: an order's day as the policy sees it, and the policy's decision on it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from typing import Iterator, Mapping

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir

from qlib_rl_compat.engine.data.history import forecast_volume
from qlib_rl_compat.engine.policy_runner import Replay, run_policy
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.rollout import States, run
from qlib_rl_compat.execution.market.bars import CLOSE, HIGH, LOW, VOLUME
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.orders import LiveOrder
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.qlib_data import Quotes
from qlib_rl_compat.execution.project.store.results import Result
from qlib_rl_compat.execution.workflows.later_data import LaterData
from qlib_rl_compat.execution.workflows.scoring.agent import same_random_state, torch_threads, trained_agent

_PRICE, _VOLUME = range(2)  # the columns of Quotes


@dataclasses.dataclass(frozen=True)
class OrderDay:
    """One symbol's bars of today, with the days before it."""

    stock: Stock
    """Its last two days are yesterday and today."""
    history: Quotes
    """The whole days before today."""
    trading_day: TradingDay
    forecast_bars: int = 0
    """How many of today's last bars are a forecast."""

    def quotes(self) -> Quotes:
        """The earlier days and today."""
        quotes = Quotes.of(self.stock).over(self.history)
        # Only today's bars tell whether a jump at yesterday's close was a bad tick.
        quotes.values[quotes.days == self.stock.days[-2], :, _PRICE] = self.stock.values[-2, :, CLOSE]
        return quotes

    def with_forecast(self, unseen: np.ndarray) -> OrderDay:
        """A copy with a forecast for the `unseen` share of each bar, which is shaped (yesterday and today, bar).

        Such a bar has the last price, the usual range, and the volume that the earlier days and bars suggest.
        """
        values, history = self.stock.values.copy(), self.history
        yesterday, today = values[-2:]
        if unseen[0].any():
            is_yesterday = history.days == self.stock.days[-2]
            _fill(yesterday, unseen[0], history.values[~is_yesterday, :, _VOLUME], yesterday)
            history = Quotes(history.days, history.values.copy())
            history.values[is_yesterday, :, _VOLUME] = yesterday[:, VOLUME]
        # A new symbol's only earlier day may have been a short one, which is no part of its history.
        volumes = history.values[:, :, _VOLUME] if len(history.days) else yesterday[None, :, VOLUME]
        _fill(today, unseen[1], volumes, yesterday)
        forecast_bars = int(np.maximum.accumulate(unseen[1] == 1).sum())
        return OrderDay(dataclasses.replace(self.stock, values=values), history, self.trading_day, forecast_bars)

    def agrees_with(self, other: OrderDay, tick: int) -> bool:
        """Whether both have the same bars for yesterday, and for today before the bar `tick`."""
        own, others = self.stock.values, other.stock.values
        same_yesterday = np.array_equal(own[-2], others[-2], equal_nan=True)
        return same_yesterday and np.array_equal(own[-1, :tick], others[-1, :tick], equal_nan=True)


def _fill(bars: np.ndarray, unseen: np.ndarray, earlier_volumes: np.ndarray, yesterday: np.ndarray) -> None:
    """Add the forecast to one day's `bars`, in which what is unseen has the last price and no volume."""
    if not unseen.any():
        return
    seen = int((unseen > 0).argmax())
    bars[:, VOLUME] += unseen * forecast_volume(earlier_volumes, bars[:, VOLUME], seen)
    is_forecast = unseen == 1
    for extreme in (HIGH, LOW):
        usual_ratio = np.mean(yesterday[:, extreme] / yesterday[:, CLOSE])
        bars[is_forecast, extreme] = usual_ratio * bars[is_forecast, CLOSE]


class LiveAgent:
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
        with self._batch(day, order) as batch:
            return self._replay.next_amount(batch, tick, filled)

    def execute(self, day: OrderDay, order: LiveOrder, known: Mapping[int, OrderDay]) -> OrderBatch:
        """The order, run to its end against the day's bars.

        `known` has the day as it was known at the start of a step, by the step's first bar. It differs from `day`
        where a later bar showed whether a jump was a bad tick. A step is decided on what was known.
        """

        def decide(states: States) -> np.ndarray:
            tick, filled = states.tick.item(), order.amount - states.position.item()
            with self._batch(known.get(tick, day), order) as as_known:
                return self._replay.request(as_known, tick, filled)

        with self._batch(day, order) as batch, same_random_state():
            if all(day.agrees_with(each, tick) for tick, each in known.items()):
                return run_policy(batch, self.agent.decider())
            return run(batch, decide)

    @contextlib.contextmanager
    def _batch(self, day: OrderDay, order: LiveOrder) -> Iterator[OrderBatch]:
        """The order before its first step. Within the block, the interpreters find this day in their `data_dir`."""
        if self._refusal:
            raise InputError(self._refusal)
        with self._lock, torch_threads(self._threads):
            self._data.add(day.stock, day.trading_day, day.quotes(), day.forecast_bars)
            batch = self.agent.loader.load([_for_qlib(order, day)])
            if order.lot_size is not None:
                batch = OrderBatch(batch.orders, dataclasses.replace(batch.settings, lot_size=order.lot_size))
            yield batch


def _for_qlib(order: LiveOrder, day: OrderDay) -> Order:
    """The order as Qlib's `Order`, on the clock of the project's files."""
    midnight = int(day.stock.days[-1]) * DAY_SECONDS
    starts = day.trading_day.starts
    minutes = starts[order.first], starts[order.stop - 1] + 1  # as Qlib ends an order
    start, end = (pd.Timestamp((midnight + 60 * int(minute)) * 10**9) for minute in minutes)
    for_qlib = Order(day.stock.symbol, order.amount, OrderDir.BUY if order.buying else OrderDir.SELL, start, end)
    if order.risk_aversion is not None:
        for_qlib.risk_aversion = order.risk_aversion
    return for_qlib
