"""A trained policy at work: the next amount, a day's schedule, and a Qlib strategy."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import hashlib
import numbers
import warnings
from typing import Any, Sequence

import cachetools
import numpy as np
import pandas as pd

from qlib_rl_compat.engine.strategy import TrainedStrategy
from qlib_rl_compat.execution.market import next_step, stale_bars
from qlib_rl_compat.execution.market.arguments import Given, sources_of
from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.days import Stock, day_so_far
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.market.later_bars import LaterBars, Now
from qlib_rl_compat.execution.market.now import seconds_of
from qlib_rl_compat.execution.market.one_order import OneOrder, TimeOfDay, check_order
from qlib_rl_compat.execution.market.options import day_number
from qlib_rl_compat.execution.market.reading.sources import Source
from qlib_rl_compat.execution.market.trading_calendar import Calendar
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project import stored_data
from qlib_rl_compat.execution.project.results import Result
from qlib_rl_compat.execution.workflows import stored_agent
from qlib_rl_compat.execution.workflows.later_data import LaterData
from qlib_rl_compat.execution.workflows.single_order import LiveOrders

SYMBOLS_REMEMBERED = 1000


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
        self._usual_days = stale_bars.UsualDays(stored_data.trading_days(result.run.project))
        self._histories: cachetools.LRUCache[object, list[Stock]] = cachetools.LRUCache(SYMBOLS_REMEMBERED)

    def __repr__(self) -> str:
        return f"<{self.config}, seed {self.seed}: decides every {self.step} min on {self.bar_size}-minute bars>"

    def next_amount(
        self,
        bars: Given | Sequence[Given],
        symbol: str,
        amount: float,
        direction: str | int,
        filled: float = 0,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
        now: str | datetime.datetime | None = None,
        *,
        risk_aversion: float | None = None,
        did_not_trade: bool = False,
    ) -> float:
        """How many shares to trade in the next step, spread evenly over its bars.

        `bars` hold the previous trading day, and today's bars that have ended. `amount` is the whole order, of which
        `filled` has been traded. `start` and `end` limit it to a part of the day. The time is `now`, or else the end of
        the symbol's last bar. The result is 0 outside the order's window. Bars that seem stale are refused, unless
        `did_not_trade` says that the stock had no trades where it has no bars.
        """
        sources = sources_of(bars)
        zone = self._reader.options.timezone
        time_of = None if now is None else functools.partial(seconds_of, now, zone, sources)
        found, calendar = self._read(sources, symbol, time_of)
        day = calendar.trading_day
        order = self._order(amount, direction, start, end, risk_aversion, day)
        if not isinstance(filled, numbers.Real) or not 0 <= filled <= amount * (1 + 1e-9):
            raise InputError(f"filled is {filled!r}, but must be a number from 0 to the amount, {amount}.")
        if amount - filled <= 1e-9 * amount:
            return 0.0
        ends = day.ends(found.stamp)
        moment = int(ends[-1]) if time_of is None else time_of(found)
        step = next_step.next_step(order, calendar, moment, self._agent.bars_per_step)
        past = _only(found, ends <= moment)
        stock = day_so_far(past, calendar, step.day)
        if now is None and not filled and step.ended >= calendar.open_bars(step.day)[1]:
            raise InputError(
                f"The bars end at the close of {date_text(step.day)}, so the time may be that evening or the next "
                "morning. Pass it as now."
            )
        lacks = [] if did_not_trade else self._lacks(past, calendar, stock, step.ended)
        if grave := [lack.text for lack in lacks if lack.is_grave]:
            raise InputError(
                f"{' '.join(grave[-3:])} Give those bars, and check the time. If the stock really did not trade then, "
                "pass did_not_trade=True."
            )
        _warn(step.warnings)
        if step.tick is None:
            return 0.0
        _warn([*(lack.text for lack in lacks), *next_step.warnings_about(stock)])
        history = self._history(_only(past, calendar.locate(past.stamp)[0] < step.day), day)
        return self._live.next_amount(stock, history, day, step.order, step.tick, float(filled))

    def schedule(
        self,
        bars: Given | Sequence[Given],
        symbol: str,
        date: str | datetime.date,
        amount: float,
        direction: str | int,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
        *,
        risk_aversion: float | None = None,
    ) -> pd.DataFrame:
        """The order's fills on the trading day `date`, under the run's costs and volume limit.

        The index has the time at which each bar starts. The columns are `amount`, `price`, `volume` and `cost_bp`.
        If the bars end within that day, so does the schedule.
        """
        found, calendar = self._read(sources_of(bars), symbol)
        day, today = calendar.trading_day, day_number("date", str(date)) or 0
        order = self._order(amount, direction, start, end, risk_aversion, day)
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
        lacks = [lack.text for lack in self._lacks(found, calendar, stock, last_bar if last_day == today else 0)]
        _warn([*lacks, *next_step.warnings_about(stock), *(reasons if today < last_day else ())])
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

    def _read(self, sources: Sequence[Source], symbol: str, now: Now = None) -> tuple[Bars, Calendar]:
        name = self._reader.known_as(str(symbol))
        if name not in self.symbols and not self._new_symbols:
            raise InputError(
                f"Unknown symbol {symbol!r}: the policy was not trained on it. {did_you_mean(name, self.symbols)} "
                "To trade it anyway, load with new_symbols=True."
            )
        found, day = self._reader.read_one(sources, str(symbol), now=now)
        _warn(found.bad_rows, depth=1)
        return found, Calendar(found, day, self._reader.exchange, infer_short_days=False)

    def _history(self, bars: Bars, day: TradingDay) -> list[Stock]:
        """The whole days among one symbol's earlier bars, which stay the same from step to step."""
        key = bars.symbols[0], hashlib.sha256(bars.stamp.tobytes() + bars.values.tobytes()).digest()
        if key not in self._histories:
            self._histories[key] = self._reader.market(bars, day).stocks
        return list(self._histories[key])

    def _lacks(self, bars: Bars, calendar: Calendar, stock: Stock, ended: int) -> list[stale_bars.Lack]:
        yesterday, today = stock.days[-2:].tolist()
        return stale_bars.lacks(bars, calendar, self._usual_days, yesterday, today, ended)

    def _order(
        self,
        amount: float,
        direction: str | int,
        start: TimeOfDay,
        end: TimeOfDay,
        risk_aversion: float | None,
        day: TradingDay,
    ) -> OneOrder:
        order, source = check_order(amount, direction, start, end, risk_aversion, day), self._agent.source
        first, stop = (source[f"default_{edge}_time_index"] // self.bar_size for edge in ("start", "end"))
        if order.first >= stop or order.stop <= first:
            raise InputError(
                "The window lies outside the config's default_start_time_index and default_end_time_index."
            )
        return order._replace(first=max(order.first, first), stop=min(order.stop, stop))


def _only(bars: Bars, rows: np.ndarray) -> Bars:
    return dataclasses.replace(bars, symbol=bars.symbol[rows], stamp=bars.stamp[rows], values=bars.values[rows])


def _warn(messages: list[str], depth: int = 0) -> None:
    if messages:
        warnings.warn(" ".join(messages[:3]), stacklevel=3 + depth)
