"""What a live call knows at its moment: the time, the next step, and which bars are missing.

A stock that did not trade looks the same as a feed that lost its bars. So a gap is judged by how often the stock
lacks bars, unless the caller vouches for it with `did_not_trade`.
"""

from __future__ import annotations

import datetime
import re
from typing import Iterable, NamedTuple, Sequence, Tuple, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, date_text, stamp_text, time_text
from qlib_rl_compat.execution.market.days import LONGEST_HOLIDAY
from qlib_rl_compat.execution.market.errors import InputError, counted
from qlib_rl_compat.execution.market.options import day_number
from qlib_rl_compat.execution.market.orders import LiveOrder
from qlib_rl_compat.execution.market.sessions.time_zones import between_clock_changes
from qlib_rl_compat.execution.market.sessions.trading_calendar import MarketCalendar

Time = Union[str, datetime.date]
Period = Union[Time, Tuple[Time, Time]]
"""A date, or a start and an end. Each of those is a date, which counts whole, or a date and a time."""
DidNotTrade = Union[bool, Period, Sequence[Period], None]

# pandas would add the computer's date to a time alone, drop a zone such as EST, and read UTC+8 as UTC-8.
_DATE_AND_TIME = re.compile(r".*\d{4}.*\d:\d\d(\.\d+)? *([ap]m)? *(z|utc|gmt|[+-]\d\d(:?\d\d)?)?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d *")

UNLIKELY = 1e-4  # a gap's chance, given the share of the stock's other bars that are missing
LONGEST_SILENCE = 120  # minutes at the end of the bars, however thinly the stock trades
LONGEST_LAG = 10  # minutes at the end of the bars that get only a warning, as a single bar does
LONGEST_HALT = 60  # minutes amid the bars that are taken for a halt
FEWEST_DAYS_OF_HISTORY = 5  # of a symbol's history, below which its usual volume is mostly chance


class OpenDays:
    """The days on which a market opens, as far as a project's own `days` show it."""

    def __init__(self, days: set[int]) -> None:
        self._days = days
        self._span = range(min(days, default=0), max(days, default=0))
        self._weekdays = {day % 7 for day in days}
        if len(days) < 15:
            self._weekdays |= {4, 5, 6, 0, 1}  # Monday to Friday: day 0 was a Thursday.
        # A live call guesses no change of clocks. It leaves out only such days as the project lacks.
        self.shifted: set[int] = set(between_clock_changes(self._span).tolist()) - days

    def __contains__(self, day: int) -> bool:
        return day in self._days if day in self._span else day % 7 in self._weekdays


class NextStep(NamedTuple):
    """The step that a decision is for."""

    day: int
    order: LiveOrder  # within that day's hours
    tick: int | None  # the step's first bar, or None if the order cannot trade in it
    ended: int  # the number of the day's bars that have ended
    warnings: list[str]


class MissingBars(NamedTuple):
    """A gap that the stock's own trading does not explain."""

    text: str
    period: str | tuple[str, str]  # as `did_not_trade` would name it
    is_refused: bool


class _Gap(NamedTuple):
    """A day's bars from `first` up to `stop`. It is at the end if no later bar of the day is known."""

    day: int
    first: int
    stop: int
    is_at_end: bool

    @property
    def bars(self) -> int:
        return self.stop - self.first


class Feed:
    """One symbol's bars that have ended by the time of a call, set against those that there should be.

    `now` and `did_not_trade` are as for `next_amount`. In the methods, `yesterday` is the symbol's last day with
    trades before `today`, of whose bars the first `ended` have ended.
    """

    def __init__(
        self, bars: Bars, calendar: MarketCalendar, open_days: OpenDays, now: Time | None, did_not_trade: DidNotTrade
    ) -> None:
        self.calendar, self.open_days = calendar, open_days
        self._symbol, self._trading_day = bars.symbols[0], calendar.trading_day
        self._all_vouched = False
        self._vouched_periods: list[range] = []
        if did_not_trade is None or isinstance(did_not_trade, (int, np.bool_)):
            self._all_vouched = bool(did_not_trade)
        else:
            periods = did_not_trade if isinstance(did_not_trade, list) else [did_not_trade]
            self._vouched_periods = [self._period(period, bars) for period in periods]
        self.moment = self._last_end(bars) if now is None else stamp_of("now", now, bars)
        ends = self._trading_day.ends(bars.stamp)
        self.bars = bars.only(calendar.in_time_order(ends) <= calendar.in_time_order(np.array(self.moment)))
        self.days, self.places = calendar.locate(self.bars.stamp)  # of each of `bars`

    def next_step(self, order: LiveOrder, bars_per_step: int, may_begin: bool) -> NextStep:
        """The step that starts at the moment of the call, or next after it. Within the order's last step, that one.

        Where a market never closes, one day ends at the moment that the next begins. `may_begin` chooses the next.
        """
        is_between_days = self._trading_day.minute_of(self.moment) == self._trading_day.origin
        day, ended = self.calendar.position(self.moment + (may_begin and is_between_days))
        order = order.on_day(self.calendar, day)
        opening, _ = self.calendar.open_bars(day)
        start = max(ended + -ended % bars_per_step, opening)  # of the next step
        if order.first < ended < order.stop <= start:
            last_start = (order.stop - 1) // bars_per_step * bars_per_step
            return NextStep(day, order, max(last_start, order.first), ended, [])
        warnings = []
        if ended % bars_per_step and ended != order.first and opening < ended < order.stop:
            warnings.append(
                f"The time is within a step, at {time_text(self._trading_day.minutes[ended])}. "
                "The result is for the step that follows, as if the order filled nothing until then. "
                "If that step is starting, pass its time as now."
            )
        tick = order.first if ended <= order.first else start
        is_due = tick < order.stop and tick // bars_per_step <= start // bars_per_step
        return NextStep(day, order, tick if is_due else None, ended, warnings)

    def has_begun(self, day: int) -> bool:
        """Whether a bar of the day has ended. Raises InputError if it then has no trades, or if it will not open."""
        last_day, ended = self.calendar.position(self.moment)
        has_begun = day < last_day or (day == last_day and ended > self.calendar.open_bars(day)[0])
        if has_begun and day not in self.calendar.days:
            span = f"They run from {date_text(self.days.min())} to {date_text(last_day)}."
            raise InputError(f"There are no bars with trades for {self._symbol} on {date_text(day)}. {span}")
        if not has_begun and self.calendar.exchange is None and day not in self.open_days:
            raise InputError(f"{date_text(day)} is not a day on which the project's market trades.")
        return has_begun

    def missing(self, yesterday: int, today: int, ended: int) -> list[MissingBars]:
        """The gaps in yesterday, in the days since, and in today's bars that have ended."""
        if self._all_vouched:
            return []
        found = [
            MissingBars(f"There are no usable bars of {self._symbol} on {date_text(day)}.", date_text(day), True)
            for day in self._open_between(yesterday, today)
            if not self._is_without_trades(day)
        ]
        gaps, expected = [], 0
        for day in (yesterday, today):
            first, stop = self.calendar.open_bars(day)
            if day == today:
                stop = max(min(stop, ended), first)
            gaps += self._gaps(day, first, stop)
            expected += stop - first
        for gap in gaps:
            minutes = gap.bars * self._trading_day.bar_size
            is_unlikely = _share_missing(gaps, gap, expected) ** gap.bars < UNLIKELY
            if gap.is_at_end and (is_unlikely or minutes >= LONGEST_SILENCE):
                found.append(self._described(gap, is_refused=gap.bars > 1 and minutes >= LONGEST_LAG))
            elif is_unlikely and minutes >= LONGEST_HALT:
                found.append(self._described(gap, is_refused=True))
        return found

    def unseen(self, yesterday: int, today: int, ended: int) -> np.ndarray:
        """The share of each bar of yesterday and today that lies after the last one given, shaped (day, bar).

        Nothing is known of that share, unless the caller says that it had no trades.
        """
        trading_day, seen_until = self._trading_day, self._last_end(self.bars)
        last_day, whole = self.calendar.position(seen_until)
        places = np.arange(len(trading_day.minutes))
        shares = np.zeros((2, len(places)))
        for share, day in zip(shares, (yesterday, today)):
            if day > last_day:
                share[:] = 1.0
            elif day == last_day and whole < len(places):
                share[whole:] = 1.0
                # Shorter bars that are merged may have arrived for a part of one.
                minutes_seen = trading_day.minute_of(seen_until) - trading_day.minutes[whole]
                share[whole] -= np.clip(minutes_seen / trading_day.bar_size, 0, 1)
            first, stop = self.calendar.open_bars(day)
            share[(places < first) | (places >= stop) | self._vouched(day)] = 0.0
        if self._all_vouched:
            shares[0] = shares[1, :ended] = 0.0
        return shares

    def known_bars(self, yesterday: int, today: int, ended: int, bars_per_step: int) -> int:
        """How many of today's bars are known, if the given ones end after the first `ended`.

        A thinly traded stock's day is taken to be over if it lacks no more than it often does, within the last step.
        """
        _, close = self.calendar.open_bars(today)
        is_in_last_step = ended + -ended % bars_per_step >= close
        if is_in_last_step and self.missing(yesterday, today, close) == self.missing(yesterday, today, ended):
            return close
        return ended

    def missing_history(self, stored: np.ndarray, yesterday: int, days_read: int) -> list[str]:
        """A sentence if the last `days_read` days up to yesterday are too few, or reach across days that are missing.

        `stored` are the days that the project has of the symbol.
        """
        stored = stored[stored <= yesterday]
        given = self.calendar.days[self.calendar.days <= yesterday]
        advice = f"Give the bars of all days, up to the last {days_read}."
        if not len(stored) and len(given) < FEWEST_DAYS_OF_HISTORY:
            return [f"The usual volume of {self._symbol} is known from only {counted(len(given), 'day')}. {advice}"]
        days = np.concatenate([stored[-1:], given[given > stored.max(initial=0)]])[-days_read:]
        # Amid the given bars, a few days without any are a holiday or a suspension.
        is_gap = np.diff(days) > LONGEST_HOLIDAY
        # Between the project's last day and the first given one, any day counts.
        is_gap |= (np.diff(days) > 1) & (days[:-1] < given.min(initial=yesterday))
        for last, following in reversed(list(zip(days[:-1][is_gap], days[1:][is_gap]))):
            between = self._open_between(int(last), int(following))
            if absent := [day for day in between if not self._is_without_trades(day)]:
                return [
                    f"There are no bars of {self._symbol} from {date_text(absent[0])} to {date_text(absent[-1])}, so "
                    f"its usual volume and volatility rest on older days. {advice}"
                ]
        return []

    def bar_times(self, day: int) -> np.ndarray:
        """The stamp at which each bar of a trading day starts, also for a day that has no bars yet."""
        minutes, night = self._trading_day.minutes, day
        if day in self.calendar.days:
            night = self.calendar.first_date(day)
        elif self._trading_day.has_night:  # Monday's night session is on Friday evening.
            night = max(self._open_between(day - LONGEST_HOLIDAY, day), default=day - 1) + 1
        dates = np.where(minutes < self._trading_day.sessions[0][1], night, day)
        return np.asarray(dates * DAY_SECONDS + minutes * 60)

    def _open_between(self, last: int, following: int) -> list[int]:
        """The trading days between these two: the exchange's as far as its calendar goes, or else the project's."""
        days, exchange = range(last + 1, following), self.calendar.exchange
        if exchange is None:
            return [day for day in days if day in self.open_days]
        exchange.cover(last, following)
        return [day for day in days if day in (exchange.hours if day in exchange.known else self.open_days)]

    def _is_without_trades(self, day: int) -> bool:
        """Whether the caller says that a day had no trades, with `did_not_trade` or by bars without volume."""
        volumes = self.bars.values[(self.days == day) & (self.places >= 0), VOLUME]
        return bool((len(volumes) and not volumes.any()) or self._vouched(day).all())

    def _last_end(self, bars: Bars) -> int:
        """The stamp at which the latest of the bars ends."""
        ends = self._trading_day.ends(bars.stamp)
        return int(ends[self.calendar.in_time_order(ends).argmax()])

    def _vouched(self, day: int) -> np.ndarray:
        """For each of a day's bars, whether it lies in a period of `did_not_trade`."""
        width = len(self._trading_day.starts)
        numbers, is_vouched = day * width + np.arange(width), np.zeros(width, bool)
        for period in self._vouched_periods:
            is_vouched |= (numbers >= period.start) & (numbers < period.stop)
        return is_vouched

    def _period(self, period: object, bars: Bars) -> range:
        """A period of `did_not_trade` as bars, each numbered as its day times the bars in a day, plus its place."""

        def number(time: Time, is_end: bool) -> int:
            if _DATE.fullmatch(str(time)):
                day, ended = (day_number("did_not_trade", time) or 0) + is_end, 0
            else:
                day, ended = self.calendar.position(stamp_of("a time in did_not_trade", time, bars))
            return day * len(self._trading_day.starts) + ended

        pair = (period, period) if _DATE.fullmatch(str(period)) else period
        if isinstance(pair, (tuple, list)) and len(pair) == 2:
            found = range(number(pair[0], is_end=False), number(pair[1], is_end=True))
            if found:
                return found
        raise InputError(
            f"did_not_trade has {period!r}, but each period must be a date, or a start and an end with a bar between "
            "them, as in ['2024-01-30', ('2024-01-31 10:00', '2024-01-31 11:15')]."
        )

    def _gaps(self, day: int, first: int, stop: int) -> list[_Gap]:
        """The runs of a day's bars, from `first` up to `stop`, that are neither given nor said to have no trades."""
        is_known = self._vouched(day)
        is_known[self.places[(self.days == day) & (self.places >= 0)]] = True
        edges = [first - 1, *(first + np.flatnonzero(is_known[first:stop])).tolist(), stop]
        return [_Gap(day, last + 1, then, then == stop) for last, then in zip(edges, edges[1:]) if then - last > 1]

    def _described(self, gap: _Gap, is_refused: bool) -> MissingBars:
        """The gap as a sentence, and as a period for `did_not_trade`."""
        minutes, size = self._trading_day.minutes, self._trading_day.bar_size
        hours = f"from {time_text(minutes[gap.first])} to {time_text(minutes[gap.stop - 1] + size)}"
        stamps = self.bar_times(gap.day)
        start, end = stamp_text(stamps[gap.first]), stamp_text(stamps[gap.stop - 1] + size * 60)
        text = f"There are no bars of {self._symbol} {hours} on {date_text(gap.day)}."
        return MissingBars(text, (start[:-3], end[:-3]), is_refused)


def _share_missing(gaps: list[_Gap], judged: _Gap, expected: int) -> float:
    """The share of the `expected` bars that are missing, without the gaps in doubt, which would excuse each other."""
    in_doubt = sum(gap.bars for gap in gaps if gap.is_at_end or gap == judged)
    return (sum(gap.bars for gap in gaps) - in_doubt) / max(expected - in_doubt, 1)


def refuse_long_gaps(missing: Iterable[MissingBars]) -> None:
    """Raise InputError if one of the gaps is too long to decide across."""
    if refused := [gap for gap in missing if gap.is_refused]:
        gaps = " ".join(gap.text for gap in refused[-3:])
        periods = ", ".join(repr(gap.period) for gap in refused)
        raise InputError(
            f"{gaps} Give those bars, and check the time. If the stock really did not trade then, add {periods} to the "
            "list did_not_trade=[...]. did_not_trade=True says so of every gap, so a dead feed would go unnoticed."
        )


def stamp_of(name: str, given: Time, bars: Bars) -> int:
    """The argument `name`, a date and a time in any zone, as a stamp on the bars' clock.

    Raises InputError if it is no date and time, or has a zone while the bars' is not known.
    """
    try:
        time = pd.Timestamp(given) if _DATE_AND_TIME.fullmatch(str(given).strip()) else None
    except (ValueError, TypeError):
        time = None
    if time is None:
        examples = "'2024-01-31 10:30' or '2024-01-31 15:30Z'"
        raise InputError(f"{name} is {given!r}, but must be a date and a time like {examples}.")
    if time.tzinfo is not None:
        time = time.tz_convert(bars.zone or _offset_at(name, time, bars)).tz_localize(None)
    return int(time.value // 10**9)


def _offset_at(name: str, time: pd.Timestamp, bars: Bars) -> datetime.tzinfo:
    """The last bar's offset from UTC, if it still holds at that time. It does only until the clocks change."""
    fix = "Name it, as in load(..., timezone='America/New_York'), or give times on the bars' clock with no zone."
    if bars.last_offset is None:
        raise InputError(f"{name} is {time}, but neither the project nor the bars say their time zone. {fix}")
    offset = datetime.timedelta(seconds=bars.last_offset)
    if abs(time.timestamp() + bars.last_offset - bars.stamp[-1]) > DAY_SECONDS and time.utcoffset() != offset:
        raise InputError(
            f"{name} is {time}, more than a day from the last bar. The bars do not say their time zone, and its "
            f"clocks may have changed. {fix}"
        )
    return datetime.timezone(offset)
