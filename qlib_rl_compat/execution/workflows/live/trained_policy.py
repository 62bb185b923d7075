"""A trained policy at work: the next amount, a day's schedule, and a Qlib strategy.

`next_amount` and `schedule` read the bars into a `Feed`, check it and the order, arrange the bars as an `OrderDay`,
and have a `LiveAgent` decide.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import hashlib
import numbers
import warnings
from typing import TYPE_CHECKING, Any, Sequence

import cachetools
import numpy as np
import pandas as pd
from qlib.rl.order_execution.strategy import SAOEIntStrategy
from qlib.utils.time import Freq

from qlib_rl_compat.engine.data.history import CURVE_DAYS
from qlib_rl_compat.engine.simulation.batch import OrderBatch
from qlib_rl_compat.engine.simulation.fills import check_lot
from qlib_rl_compat.execution.market.bars import FIELDS
from qlib_rl_compat.execution.market.clock import date_text
from qlib_rl_compat.execution.market.days import Stock, day_so_far
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.market.live import DidNotTrade, Feed, OpenDays, refuse_long_gaps
from qlib_rl_compat.execution.market.options import PathOrFrame, day_number, sources_of
from qlib_rl_compat.execution.market.orders import LiveOrder, TimeOfDay, check_order
from qlib_rl_compat.execution.market.sessions.trading_calendar import MarketCalendar
from qlib_rl_compat.execution.project import qlib_data
from qlib_rl_compat.execution.project.store.results import Result
from qlib_rl_compat.execution.workflows.later_bars import LaterBarReader
from qlib_rl_compat.execution.workflows.later_data import LaterData, may_read_files
from qlib_rl_compat.execution.workflows.live.order_day import LiveAgent, OrderDay
from qlib_rl_compat.execution.workflows.scoring import agent

if TYPE_CHECKING:
    from qlib.backtest.decision import BaseTradeDecision
    from qlib.rl import ActionInterpreter, StateInterpreter
    from tianshou.policy import BasePolicy

SYMBOLS_REMEMBERED = 1000
DAYS_FOR_PRICE_CHECKS = 45  # calendar days; a bad price is told by the latest moves only


class TrainedPolicy:
    """What `load` returns. It holds all that `next_amount` and `schedule` need of the project's folder.

    Attributes:
        config: The name of the config or the trial.
        seed: The run's seed.
        symbols: The project's symbols.
        bar_size: The minutes in a bar.
        step: The minutes between two decisions.
    """

    def __init__(self, result: Result, manifest: dict[str, Any], reader: LaterBarReader, new_symbols: bool) -> None:
        self.config, self.seed = result.run.name, result.run.seed
        self.symbols: list[str] = list(manifest["symbols"])
        self.bar_size: int = manifest["bar_size"]
        self.step: int = result.config["simulator"]["time_per_step"]
        self._result, self._manifest, self._reader, self._new_symbols = result, manifest, reader, new_symbols
        self._data = LaterData(result.run.project, manifest, may_read_files(result.config))
        self._open_days = OpenDays(qlib_data.trading_days(result.run.project))
        self._live_agent = LiveAgent(result, self._data)
        self._agent = self._live_agent.agent
        self._whole_days: cachetools.LRUCache[object, list[Stock]] = cachetools.LRUCache(SYMBOLS_REMEMBERED)
        interpreters = self._agent.parts["state_interpreter"], self._agent.parts["action_interpreter"]
        # Qlib's own interpreters look no further back than yesterday.
        self._reads_history = not all(type(each).__module__.startswith("qlib.") for each in interpreters)

    def __repr__(self) -> str:
        return f"<{self.config}, seed {self.seed}: decides every {self.step} min on {self.bar_size}-minute bars>"

    def next_amount(
        self,
        bars: PathOrFrame | Sequence[PathOrFrame],
        symbol: str,
        amount: float,
        direction: str | int,
        filled: float = 0,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
        now: str | datetime.datetime | None = None,
        *,
        risk_aversion: float | None = None,
        lot_size: int | None = None,
        did_not_trade: DidNotTrade = False,
    ) -> float:
        """How many shares to trade in the next step, spread evenly over its bars.

        For the time from the last bar given to the start of that step, the policy sees a forecast.

        Args:
            bars: A DataFrame or files, with the columns that `prepare` was given. They hold today's bars that have
                ended, the previous trading day, and the days since the project's last, of which the latest 70 count.
            symbol: The stock to trade.
            amount: The shares of the whole order.
            direction: "buy" or "sell", or Qlib's ``OrderDir``.
            filled: The shares traded so far.
            start: The time of day at which the order's window opens, like "10:00". By default the market's open.
            end: The time of day at which it closes. By default the market's close.
            now: The date and time of the call. By default the end of the symbol's last bar, so that a feed that has
                stopped goes unnoticed. Later bars are not used.
            risk_aversion: The order's own, for the objective ``shortfall``. By default the config's.
            lot_size: The shares in a lot of this symbol. By default the config's.
            did_not_trade: A list of periods in which the stock had no trades, such as a halt. Each is a date, or a
                pair like ``("2024-01-31 10:00", "2024-01-31 11:15")``. True says so of every bar that is missing.

        Returns:
            A number from 0 to what is left of the order. It is 0 for a step outside the order's window.

        Raises:
            ValueError: An argument is bad, or the bars are too few, of another kind than the project's, or stale.
        """
        feed = self._read(bars, symbol, now, did_not_trade)

        order = self._order(amount, direction, start, end, risk_aversion, lot_size, feed.calendar)
        if not isinstance(filled, numbers.Real) or not 0 <= filled <= amount * (1 + 1e-9):
            raise InputError(f"filled is {filled!r}, but must be a number from 0 to the amount, {amount}.")
        if amount - filled <= 1e-9 * amount:
            return 0.0
        step = feed.next_step(order, self._agent.bars_per_step, may_begin=now is not None and not filled)
        stock = day_so_far(feed.bars, feed.calendar, step.day)
        if now is None and not filled and step.ended >= feed.calendar.open_bars(step.day)[1]:
            raise InputError(
                f"The bars end at the close of {date_text(step.day)}, so the time may be that evening or the next "
                "morning. Pass it as now."
            )
        yesterday = int(stock.days[-2])
        missing = feed.missing(yesterday, step.day, step.ended)
        refuse_long_gaps(missing)
        _warn(step.warnings)
        if step.tick is None:
            return 0.0
        _warn([*(gap.text for gap in missing), *_mended_or_assumed(stock)])
        _warn(self._missing_history(feed, stock) if self._reads_history else [])

        day = self._arrange(feed, stock)
        unseen = feed.unseen(yesterday, step.day, step.ended)
        if unseen[0].any() or unseen[1, : step.tick].any():
            day = day.with_forecast(unseen)

        return self._live_agent.next_amount(day, step.order, step.tick, float(filled))

    def schedule(
        self,
        bars: PathOrFrame | Sequence[PathOrFrame],
        symbol: str,
        date: str | datetime.date,
        amount: float,
        direction: str | int,
        start: TimeOfDay = None,
        end: TimeOfDay = None,
        *,
        risk_aversion: float | None = None,
        lot_size: int | None = None,
    ) -> pd.DataFrame:
        """The order's fills on one trading day, under the run's costs and volume limit.

        A day that has bars is replayed, and if they end within it, so does the schedule. For a day after the last bar
        the result is a forecast: the plan under the symbol's usual volume, at its last price.

        Args:
            bars: A DataFrame or files, as for `next_amount`.
            symbol: The stock to trade.
            date: The trading day.
            amount: The shares of the whole order.
            direction: "buy" or "sell", or Qlib's ``OrderDir``.
            start: The time of day at which the order's window opens, like "10:00". By default the market's open.
            end: The time of day at which it closes. By default the market's close.
            risk_aversion: The order's own, for the objective ``shortfall``. By default the config's.
            lot_size: The shares in a lot of this symbol. By default the config's.

        Returns:
            A row for each bar, by the time at which it starts, with the columns ``amount``, ``price``, ``volume`` and
            ``cost_bp``. A forecast also has the column ``forecast``, which is True, and the cost of the whole order
            in ``attrs["expected_cost_bp"]``.

        Raises:
            ValueError: An argument is bad, the day cannot be traded, or the bars are too few or of another kind than
                the project's.
        """
        feed = self._read(bars, symbol)

        today = day_number("date", str(date)) or 0
        order = self._order(amount, direction, start, end, risk_aversion, lot_size, feed.calendar)
        has_begun = feed.has_begun(today)
        order = order.on_day(feed.calendar, today)
        if order.first >= order.stop:
            raise InputError(f"The order's window lies outside the exchange's hours on {date_text(today)}.")
        stock = day_so_far(feed.bars, feed.calendar, today)
        yesterday = int(stock.days[-2])
        last_day, last_bar = feed.calendar.position(feed.moment)
        ended = last_bar if today == last_day else 0
        missing = feed.missing(yesterday, today, ended)
        left_out = self._left_out(feed, today) if today < last_day else []
        _warn([*(gap.text for gap in missing), *_mended_or_assumed(stock), *left_out])
        _warn(self._missing_history(feed, stock))

        day = self._arrange(feed, stock)

        if not has_begun:
            batch = self._live_agent.execute(day.with_forecast(feed.unseen(yesterday, today, 0)), order, {})
            plan = _fills(batch, feed.bar_times(today), order.first, order.stop).assign(forecast=True)
            plan.attrs["expected_cost_bp"] = _cost_per_share(plan)
            return plan
        stop = order.stop
        if today == last_day:
            stop = min(stop, feed.known_bars(yesterday, today, ended, self._agent.bars_per_step))
        batch = self._live_agent.execute(day, order, self._known_at_each_step(feed, day, order.within(0, stop)))
        return _fills(batch, feed.bar_times(today), order.first, stop)

    def strategy(self, bars: PathOrFrame | Sequence[PathOrFrame] | None = None) -> TrainedStrategy:
        """A new ``SAOEIntStrategy``, to be the ``inner_strategy`` of a daily ``NestedExecutor``.

        It gives the report's PA within 0.002 bp, unless the volume limit held a fill back. It also serves a config
        whose features are not the project's own, which `next_amount` and `schedule` cannot work out from bars.

        Args:
            bars: The bars of the days to trade on. By default it can trade on the project's days.

        Returns:
            Qlib's strategy with the trained weights.

        Raises:
            ValueError: The bars are of another kind than the project's, or the run's folder is gone.
        """
        data = None
        if bars is not None:
            found, trading_day = self._reader.read(sources_of(bars))
            _warn(found.bad_rows)
            # Qlib's interpreter reads files.
            data = LaterData(self._result.run.project, self._manifest, with_files=True, stored=self._data.stored)
            for stock in self._reader.market(found, trading_day).stocks:
                data.add(stock, trading_day)
        with agent.trained_agent(self._result.run, self._result.config, data.path if data else None) as trained:
            interpreters = trained.parts["state_interpreter"], trained.parts["action_interpreter"]
            bars_per_day = self._manifest["bars_per_day"]
            return TrainedStrategy(self._agent.policy, *interpreters, bars_per_day, self.bar_size, self.step, data)

    def _read(
        self,
        given: PathOrFrame | Sequence[PathOrFrame],
        symbol: str,
        now: str | datetime.datetime | None = None,
        did_not_trade: DidNotTrade = False,
    ) -> Feed:
        """Read one symbol's bars as the project's were read, up to `now` or else to their end."""
        sources = sources_of(given)
        name = self._reader.known_as(str(symbol))
        if name not in self.symbols and not self._new_symbols:
            raise InputError(
                f"Unknown symbol {symbol!r}: the policy was not trained on it. {did_you_mean(name, self.symbols)} "
                "To trade it anyway, load with new_symbols=True."
            )
        bars, trading_day = self._reader.read_one(sources, str(symbol), now)
        _warn(bars.bad_rows, depth=1)
        calendar = MarketCalendar(bars, trading_day, self._reader.exchange, infer_short_days=False)
        return Feed(bars, calendar, self._open_days, now, did_not_trade)

    def _order(
        self,
        amount: float,
        direction: str | int,
        start: TimeOfDay,
        end: TimeOfDay,
        risk_aversion: float | None,
        lot_size: int | None,
        calendar: MarketCalendar,
    ) -> LiveOrder:
        """The order that these arguments describe, within the part of the day that the config trades in."""
        if lot_size is not None:
            check_lot("lot_size", lot_size)
        order = check_order(amount, direction, start, end, risk_aversion, lot_size, calendar.trading_day)
        first, stop = (self._agent.source[f"default_{edge}_time_index"] // self.bar_size for edge in ("start", "end"))
        order = order.within(first, stop)
        if order.first >= order.stop:
            raise InputError(
                "The window lies outside the config's default_start_time_index and default_end_time_index."
            )
        return order

    def _missing_history(self, feed: Feed, stock: Stock) -> list[str]:
        """A warning if days are missing between the project's and yesterday."""
        stored = self._data.stored_quotes(stock.symbol).days
        return feed.missing_history(stored, int(stock.days[-2]), CURVE_DAYS)

    def _left_out(self, feed: Feed, today: int) -> list[str]:
        """A warning if `prepare` would give the day no orders."""
        left_out = self._reader.market(feed.bars, feed.calendar.trading_day, self._open_days.shifted).left_out
        reasons = left_out.loc[left_out["date"].astype(str) == date_text(today), "reason"]
        return [f"A report would leave out {date_text(today)}: {reason}." for reason in reasons]

    def _arrange(self, feed: Feed, stock: Stock) -> OrderDay:
        """Today's bars in `stock`, with the earlier days of the given bars and of the project."""
        trading_day = feed.calendar.trading_day
        earlier = feed.bars.only(feed.days < stock.days[-1])
        # The earlier bars stay the same from step to step.
        key = stock.symbol, hashlib.sha256(earlier.stamp.tobytes() + earlier.values.tobytes()).digest()
        if key not in self._whole_days:
            self._whole_days[key] = self._reader.market(earlier, trading_day, self._open_days.shifted).stocks
        return OrderDay(stock, self._data.history(stock, self._whole_days[key]), trading_day)

    def _known_at_each_step(self, feed: Feed, day: OrderDay, order: LiveOrder) -> dict[int, OrderDay]:
        """The day as the bars before each of the order's steps showed it, by the step's first bar."""
        today, size = int(day.stock.days[-1]), self._agent.bars_per_step
        is_recent = (feed.days >= today - DAYS_FOR_PRICE_CHECKS) & (feed.days < today)
        known = {}
        for start in range(order.first // size * size, order.stop, size):
            tick = max(start, order.first)
            past = feed.bars.only(is_recent | ((feed.days == today) & (feed.places < tick)))
            # A day's first bars may look like a split that is none. A live call then has no amount to agree with.
            with contextlib.suppress(InputError):
                stock = day_so_far(past, feed.calendar, today)
                stock.factor[-1] = day.stock.factor[-1]  # A split or a dividend is announced before the open.
                known[tick] = dataclasses.replace(day, stock=stock)
        return known


class TrainedStrategy(SAOEIntStrategy):
    """Splits each of a day's orders among the day's steps, as the policy decides.

    Args:
        policy: The trained policy.
        state: Its state interpreter.
        action: Its action interpreter.
        bars_per_day: The bars in a whole trading day.
        bar_size: The minutes in a bar.
        step: The minutes between two decisions.
        data: Whatever must stay alive for the interpreters to find their files.
    """

    def __init__(
        self,
        policy: BasePolicy,
        state: StateInterpreter,
        action: ActionInterpreter,
        bars_per_day: int,
        bar_size: int,
        step: int,
        data: object = None,
    ) -> None:
        super().__init__(policy, state, action, data_granularity=bar_size)
        self._step, self._data = f"{step}min", data
        self._bars_per_day, self._bars_per_step = bars_per_day, step // bar_size

    def reset(self, outer_trade_decision: BaseTradeDecision | None = None, **kwargs: object) -> None:
        """Begin a day's orders. Raises ValueError if Qlib's steps or bars are not those of the policy's training."""
        super().reset(outer_trade_decision, **kwargs)
        if self.adapter_dict:
            self._check_steps(next(iter(self.adapter_dict.values())).backtest_data.ticks_index)

    def _check_steps(self, bars: pd.DatetimeIndex) -> None:
        """Qlib cuts a day into steps by its region's hours, whatever the data's are."""
        calendar = self.trade_calendar
        if Freq(calendar.get_freq()) != self._step:
            raise ValueError(
                f"The policy decides every {self._step}, but its executor's time_per_step is "
                f"{calendar.get_freq()}. Set that to {self._step!r}."
            )
        end = self.trade_exchange.end_time
        if len(bars) != self._bars_per_day or (end is not None and pd.Timestamp(end) < bars[-1]):
            raise ValueError(
                f"Qlib's exchange does not have a whole day of {self._bars_per_day} bars on {bars[0].date()}. "
                "Let the backtest end at 23:59, and use data with the project's hours."
            )
        starts = [calendar.get_step_time(step)[0] for step in range(calendar.get_trade_len())]
        if starts != list(bars[:: self._bars_per_step]):
            raise ValueError(
                f"Qlib's steps on {bars[0].date()} are not those of the bars' hours. Pass the market's region to "
                'qlib.init, such as region="us". For other markets, use qlib.rl.data.integration.init_qlib.'
            )


def _mended_or_assumed(stock: Stock) -> list[str]:
    """Warnings about the bars of yesterday and today."""
    signals = stock.values[-2:, :, len(FIELDS) :]
    if np.isnan(signals).all(axis=(0, 1)).any():
        unknown = f"A signal has no value for {stock.symbol}, and counts as its mean on the training days."
        return [*stock.warnings, unknown]
    return stock.warnings


def _fills(batch: OrderBatch, times: np.ndarray, first: int, stop: int) -> pd.DataFrame:
    """A row for each of these bars of a batch's only order. `times` are the stamps of all of the day's bars."""
    orders = batch.orders
    columns = {"amount": batch.dealt, "price": orders.price, "volume": orders.volume, "cost_bp": batch.cost_bp}
    index = pd.DatetimeIndex(times[first:stop].astype("M8[s]").astype("M8[ns]"), name="datetime")
    return pd.DataFrame({name: values[0, first:stop] for name, values in columns.items()}, index)


def _cost_per_share(fills: pd.DataFrame) -> float:
    """In basis points of what was filled."""
    return float(np.average(fills["cost_bp"], weights=fills["amount"])) if fills["amount"].any() else 0.0


def _warn(messages: list[str], depth: int = 0) -> None:
    """One warning with the first few messages, at the line that called the policy."""
    if messages:
        warnings.warn(" ".join(messages[:3]), stacklevel=3 + depth)
