"""A trained policy at work: the next amount, a day's schedule, and a Qlib strategy."""

from __future__ import annotations

import dataclasses
import datetime
import numbers
import warnings
from typing import Any, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.strategy import TrainedStrategy
from qlib_rl_compat.execution.market import next_step
from qlib_rl_compat.execution.market.arguments import Given, sources_of
from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.days import day_so_far
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.market.later_bars import LaterBars
from qlib_rl_compat.execution.market.one_order import OneOrder, TimeOfDay, check_order
from qlib_rl_compat.execution.market.options import day_number
from qlib_rl_compat.execution.market.trading_calendar import Calendar
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project.results import Result
from qlib_rl_compat.execution.workflows import stored_agent
from qlib_rl_compat.execution.workflows.later_data import LaterData
from qlib_rl_compat.execution.workflows.single_order import LiveOrders


class TrainedPolicy:
    """What `load` returns. `bars` are a DataFrame or a file with the columns that `prepare` was given."""

    def __init__(self, result: Result, manifest: dict[str, Any], reader: LaterBars, new_symbols: bool) -> None:
        self.config, self.seed = result.run.name, result.run.seed
        self.symbols: list[str] = list(manifest["symbols"])
        self.bar_size: int = manifest["bar_size"]
        """Minutes in a bar."""
        self.step: int = result.config["simulator"]["time_per_step"]
        """Minutes between two decisions."""
        self._result, self._manifest, self._reader, self._new_symbols = result, manifest, reader, new_symbols
        self._live = LiveOrders(result, manifest)
        self._agent = self._live.agent

    def __repr__(self) -> str:
        return f"<{self.config}, seed {self.seed}: decides every {self.step} min on {self.bar_size}-minute bars>"

    def next_amount(
        self,
        bars: Given | Sequence[Given],
        symbol: str,
        amount: float,
        direction: str | int,
        filled: float = 0,
        *,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
        now: str | datetime.datetime | None = None,
    ) -> float:
        """How many shares to trade in the next step, spread evenly over its bars.

        `bars` hold the previous trading day, and today's bars that have ended. `amount` is the whole order, of which
        `filled` has been traded. `start` and `end` limit it to a part of the day. The time is `now`, or else the end of
        the symbol's last bar. The result is 0 outside the order's window. If the bars end at a close and nothing is
        filled, the next step is the first of the next day.
        """
        found, calendar = self._read(bars, symbol, only_recent=now is None)
        day = calendar.trading_day
        order = self._order(amount, direction, start, end, day)
        if not isinstance(filled, numbers.Real) or not 0 <= filled <= amount * (1 + 1e-9):
            raise InputError(f"filled is {filled!r}, but must be a number from 0 to the amount, {amount}.")
        ends, left = day.ends(found.stamp), amount - filled
        moment = int(ends[-1]) if now is None else next_step.seconds_of(now, self._reader.options.timezone)
        step = next_step.next_step(order, calendar, moment, self._agent.bars_per_step, now is None and not filled)
        stock = day_so_far(_until(found, ends <= moment), calendar, step.day)
        _warn(step.warnings)
        if step.tick is None or left <= 1e-9 * amount:
            return 0.0
        _warn(next_step.gaps(stock, calendar, step.tick))
        return self._live.next_amount(stock, (), day, step.order, step.tick, float(filled))

    def schedule(
        self,
        bars: Given | Sequence[Given],
        symbol: str,
        date: str | datetime.date,
        amount: float,
        direction: str | int,
        *,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
    ) -> pd.DataFrame:
        """The order's fills on the trading day `date`, under the run's costs and volume limit.

        The index has the time at which each bar starts. The columns are `amount`, `price`, `volume` and `cost_bp`.
        If the bars end within that day, so does the schedule.
        """
        found, calendar = self._read(bars, symbol, only_recent=False)
        day, today = calendar.trading_day, day_number("date", str(date)) or 0
        order = self._order(amount, direction, start, end, day)
        if today not in calendar.days:
            days = f"{date_text(calendar.days[0])} to {date_text(calendar.days[-1])}"
            raise InputError(f"There are no bars with trades for {symbol} on {date_text(today)}. They run from {days}.")
        stock, market = day_so_far(found, calendar, today), self._reader.market(found, day)
        order = next_step.on_day(order, calendar, today)
        last_day, last_bar = calendar.position(day.ends(found.stamp)[-1])
        if order.first >= order.stop:
            raise InputError(f"The order's window lies outside the exchange's hours on {date_text(today)}.")
        left_out = market.left_out[market.left_out["date"].astype(str) == date_text(today)]
        reasons = [f"A report would leave out {date_text(today)}: {reason}." for reason in left_out["reason"]]
        _warn(next_step.gaps(stock, calendar, 0) + reasons * (today < last_day))
        book = self._live.executed(stock, market.stocks, day, order)
        size = self._agent.bars_per_step
        shown = slice(order.first, order.stop if last_day > today else min(-(-last_bar // size) * size, order.stop))
        orders = book.orders
        columns = {"amount": book.dealt, "price": orders.price, "volume": orders.volume, "cost_bp": book.cost_bp}
        times = pd.DatetimeIndex(calendar.bar_times(today)[shown].astype("M8[s]").astype("M8[ns]"), name="datetime")
        return pd.DataFrame({name: values[0, shown] for name, values in columns.items()}, times)

    def strategy(self, bars: Given | Sequence[Given] | None = None) -> TrainedStrategy:
        """A new ``SAOEIntStrategy``, to be the ``inner_strategy`` of a daily ``NestedExecutor``.

        It can trade on the project's days or, if `bars` are given, on theirs.
        """
        run, scratch = self._result.run, None
        if bars is not None:
            found, day = self._reader.read(sources_of(bars))
            _warn(found.bad_rows)
            scratch = LaterData(run.project, self._manifest, with_files=True)  # Qlib's interpreter reads files
            for stock in self._reader.market(found, day).stocks:
                scratch.add(stock, day)
        with stored_agent.trained(run, self._result.config, scratch.path if scratch else None) as trained:
            interpreters = trained.parts["state_interpreter"], trained.parts["action_interpreter"]
            return TrainedStrategy(
                self._agent.policy, *interpreters, self._manifest["bars_per_day"], self.bar_size, self.step, scratch
            )

    def _read(self, bars: Given | Sequence[Given], symbol: str, only_recent: bool) -> tuple[Bars, Calendar]:
        name = self._reader.known_as(str(symbol))
        if name not in self.symbols and not self._new_symbols:
            raise InputError(
                f"Unknown symbol {symbol!r}: the policy was not trained on it. {did_you_mean(name, self.symbols)} "
                "To trade it anyway, load with new_symbols=True."
            )
        found, day = self._reader.read_one(sources_of(bars), str(symbol), only_recent)
        _warn(found.bad_rows, depth=1)
        return found, Calendar(found, day, self._reader.exchange, infer_short_days=False)

    def _order(
        self, amount: float, direction: str | int, start: TimeOfDay, end: TimeOfDay, day: TradingDay
    ) -> OneOrder:
        order, source = check_order(amount, direction, start, end, day), self._agent.source
        first, stop = (source[f"default_{edge}_time_index"] // self.bar_size for edge in ("start", "end"))
        if order.first >= stop or order.stop <= first:
            raise InputError(
                "The window lies outside the config's default_start_time_index and default_end_time_index."
            )
        return order._replace(first=max(order.first, first), stop=min(order.stop, stop))


def _until(bars: Bars, past: np.ndarray) -> Bars:
    return dataclasses.replace(bars, symbol=bars.symbol[past], stamp=bars.stamp[past], values=bars.values[past])


def _warn(messages: list[str], depth: int = 0) -> None:
    if messages:
        warnings.warn(" ".join(messages[:3]), stacklevel=3 + depth)
