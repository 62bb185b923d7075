"""What a live call knows at its moment: the time, the next step, and which bars are missing."""

from __future__ import annotations

import datetime
import re
from typing import Iterable, NamedTuple, Sequence, Tuple, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, date_text, stamp_text, time_text
from qlib_rl_compat.execution.market.days import LONGEST_HOLIDAY
from qlib_rl_compat.execution.market.errors import InputError, counted
from qlib_rl_compat.execution.market.options import day_number
from qlib_rl_compat.execution.market.sessions.trading_calendar import MarketCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

Time = Union[str, datetime.date]
Period = Union[Time, Tuple[Time, Time]]
"""A date, or a start and an end. Each of those is a date, which counts whole, or a date and a time."""
DidNotTrade = Union[bool, Period, Sequence[Period], None]

# pandas would add the computer's date to a time alone, drop a zone such as EST, and read UTC+8 as UTC-8.
_DATE_AND_TIME = re.compile(r".*\d{4}.*\d:\d\d(\.\d+)? *([ap]m)? *(z|utc|gmt|[+-]\d\d(:?\d\d)?)?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NAME_THE_ZONE = "Name it, as in load(..., timezone='America/New_York'), or give times on the bars' clock with no zone."


class BarsClock:
    """The clock of the bars that are read from `sources`. `zone` is the exchange's, if it is known."""

    def __init__(self, zone: str | None, sources: Sequence[object]) -> None:
        self._zone, self._sources = zone, sources

    def seconds(self, name: str, given: Time, bars: Bars) -> int:
        """The argument `name`, a date and a time in any zone, as a stamp of the bars."""
        time = _parsed(name, given)
        if time.tzinfo is not None:
            time = time.tz_convert(self._zone or self._zone_of(bars, name, time)).tz_localize(None)
        return int(time.value // 10**9)

    def _zone_of(self, bars: Bars, name: str, time: pd.Timestamp) -> datetime.tzinfo:
        """The zone that the bars were written in, as far as it can be known at that time."""
        if bars.last_offset is None:
            raise InputError(
                f"{name} is {time}, but neither the project nor the bars say their time zone. {_NAME_THE_ZONE}"
            )
        offset = datetime.timedelta(seconds=bars.last_offset)
        last = pd.Timestamp((int(bars.stamp[-1]) - bars.last_offset) * 10**9, tz="UTC")
        for zone in _column_zones(self._sources):
            if last.tz_convert(zone).utcoffset() == offset:
                return zone
        # An offset holds only until the clocks change.
        if abs((time - last).total_seconds()) > DAY_SECONDS and time.utcoffset() != offset:
            raise InputError(
                f"{name} is {time}, more than a day from the last bar. The bars do not say their time zone, and its "
                f"clocks may have changed. {_NAME_THE_ZONE}"
            )
        return datetime.timezone(offset)


class NoTradePeriods:
    """The bars in which, on the caller's word, the stock did not trade."""

    def __init__(self, did_not_trade: DidNotTrade, clock: BarsClock, bars: Bars, calendar: MarketCalendar) -> None:
        self._clock, self._bars, self._calendar = clock, bars, calendar
        self._width = len(calendar.trading_day.starts)
        self.everywhere = False
        """Whether the word holds for every bar that has ended and is missing."""
        self._periods: list[range] = []
        if did_not_trade is None or isinstance(did_not_trade, (int, np.bool_)):
            self.everywhere = bool(did_not_trade)
        elif isinstance(did_not_trade, list):
            self._periods = [self._bars_of(period) for period in did_not_trade]
        else:
            self._periods = [self._bars_of(did_not_trade)]

    def on(self, day: int) -> np.ndarray:
        """For each of a day's bars, whether it lies in a period that the caller named."""
        numbers = day * self._width + np.arange(self._width)
        named = np.zeros(self._width, bool)
        for period in self._periods:
            named |= (numbers >= period.start) & (numbers < period.stop)
        return named

    def _bars_of(self, period: object) -> range:
        """A period's bars, each numbered as its day times the bars in a day, plus its place in the day."""
        if _is_date(period):
            period = period, period
        if isinstance(period, (tuple, list)) and len(period) == 2:
            first, stop = self._number(period[0], is_end=False), self._number(period[1], is_end=True)
            if first < stop:
                return range(first, stop)
        raise InputError(
            f"did_not_trade has {period!r}, but each period must be a date, or a start and an end with a bar between "
            "them, as in ['2024-01-30', ('2024-01-31 10:00', '2024-01-31 11:15')]."
        )

    def _number(self, time: Time, is_end: bool) -> int:
        if _is_date(time):
            return ((day_number("did_not_trade", time) or 0) + is_end) * self._width
        day, ended = self._calendar.position(self._clock.seconds("a time in did_not_trade", time, self._bars))
        return day * self._width + ended


def _in_time_order(stamps: np.ndarray, bars: Bars, day: TradingDay) -> np.ndarray:
    """Numbers that rise with time. Stamps do not, where an evening carries the date of the trading day after it."""
    if not (bars.dated_by_trading_day and day.clock_shift > 0):
        return stamps
    is_evening = (stamps - 1) % DAY_SECONDS >= day.origin * 60 % DAY_SECONDS
    return np.asarray(stamps - is_evening * DAY_SECONDS)


def last_end(bars: Bars, day: TradingDay) -> int:
    """The stamp at which the latest bar ends."""
    ends = day.ends(bars.stamp)
    return int(ends[_in_time_order(ends, bars, day).argmax()])


def have_ended(bars: Bars, day: TradingDay, moment: int) -> np.ndarray:
    """For each bar, whether it has ended by the stamp `moment`."""
    return np.asarray(_in_time_order(day.ends(bars.stamp), bars, day) <= _in_time_order(np.array(moment), bars, day))


def _is_date(time: object) -> bool:
    return bool(_DATE.fullmatch(str(time).strip()))


def _parsed(name: str, given: Time) -> pd.Timestamp:
    try:
        if _DATE_AND_TIME.fullmatch(str(given).strip()):
            return pd.Timestamp(given)
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"{name} is {given!r}, but must be a date and a time like '2024-01-31 10:30' or '2024-01-31 15:30Z'."
    )


def _column_zones(sources: Sequence[object]) -> list[datetime.tzinfo]:
    """The zones of the columns and the indexes of those sources that are DataFrames."""
    zones = []
    for frame in sources:
        if isinstance(frame, pd.DataFrame):
            levels = frame.index.levels if isinstance(frame.index, pd.MultiIndex) else [frame.index]
            kinds = [*frame.dtypes, *(level.dtype for level in levels)]
            zones += [kind.tz for kind in kinds if isinstance(kind, pd.DatetimeTZDtype)]
    return zones


UNLIKELY = 1e-4  # a gap's chance, given the share of the stock's other bars that are missing
LONGEST_SILENCE = 120  # minutes at the end of the bars, however thinly the stock trades
LONGEST_LAG = 10  # minutes at the end of the bars that get only a warning, as a single bar does
LONGEST_HALT = 60  # minutes amid the bars that are taken for a halt
FEWEST_DAYS = 5  # of a symbol's history, below which its usual volume is mostly chance


class OpenDays:
    """The days on which a market opens, as far as a project's own show it."""

    def __init__(self, days: set[int]) -> None:
        self._days = days
        self._span = range(min(days, default=0), max(days, default=0))
        self._weekdays = {day % 7 for day in days}
        if len(days) < 15:
            self._weekdays |= {4, 5, 6, 0, 1}  # Monday to Friday: day 0 was a Thursday.

    def __contains__(self, day: int) -> bool:
        return day in self._days if day in self._span else day % 7 in self._weekdays


class MissingBars(NamedTuple):
    """A gap that the stock's own trading does not explain."""

    text: str
    period: str | tuple[str, str]
    """As `did_not_trade` would name it."""
    is_refused: bool


class _Gap(NamedTuple):
    day: int
    first: int
    stop: int
    is_at_end: bool

    @property
    def bars(self) -> int:
        return self.stop - self.first


class Feed:
    """One symbol's bars, set against those that there should be."""

    def __init__(self, bars: Bars, calendar: MarketCalendar, usual: OpenDays, no_trades: NoTradePeriods) -> None:
        self._bars, self._calendar, self._usual, self._no_trades = bars, calendar, usual, no_trades
        self._day, self._place = calendar.locate(bars.stamp)
        self._symbol, self._shape = bars.symbols[0], calendar.trading_day

    def missing(self, yesterday: int, today: int, ended: int) -> list[MissingBars]:
        """The gaps in the symbol's last day with trades, the days since, and the first `ended` bars of today."""
        if self._no_trades.everywhere:
            return []
        found = [
            MissingBars(f"There are no usable bars of {self._symbol} on {date_text(day)}.", date_text(day), True)
            for day in self._open_between(yesterday, today)
            if not self._is_without_trades(day)
        ]
        gaps, expected = [], 0
        for day in (yesterday, today):
            first, stop = self._calendar.open_bars(day)
            if day == today:
                stop = max(min(stop, ended), first)
            gaps += self._gaps(day, first, stop)
            expected += stop - first
        for gap in gaps:
            minutes = gap.bars * self._shape.bar_size
            is_unlikely = _share_missing(gaps, gap, expected) ** gap.bars < UNLIKELY
            if gap.is_at_end and (is_unlikely or minutes >= LONGEST_SILENCE):
                found.append(self._described(gap, is_refused=gap.bars > 1 and minutes >= LONGEST_LAG))
            elif is_unlikely and minutes >= LONGEST_HALT:
                found.append(self._described(gap, is_refused=True))
        return found

    def unseen(self, yesterday: int, today: int, ended: int) -> np.ndarray:
        """Shaped (day, bar), for these two days: the share of each bar that lies after the last one given.

        Nothing is known of that share, unless the caller says that it had no trades. Today, `ended` bars have ended.
        """
        shape = self._shape
        seen_until = last_end(self._bars, shape)
        last_day, whole = self._calendar.position(seen_until)
        places = np.arange(len(shape.minutes))
        shares = np.zeros((2, len(places)))
        for share, day in zip(shares, (yesterday, today)):
            if day > last_day:
                share[:] = 1.0
            elif day == last_day and whole < len(places):
                share[whole:] = 1.0
                # Shorter bars that are merged may have arrived for a part of one.
                minute = (seen_until / 60 - shape.origin) % DAY_MINUTES + shape.origin
                share[whole] -= np.clip((minute - shape.minutes[whole]) / shape.bar_size, 0, 1)
            first, stop = self._calendar.open_bars(day)
            share[(places < first) | (places >= stop) | self._no_trades.on(day)] = 0.0
        if self._no_trades.everywhere:
            shares[0] = shares[1, :ended] = 0.0
        return shares

    def known_bars(self, yesterday: int, today: int, ended: int, bars_per_step: int) -> int:
        """How many of today's bars are known, if the given ones end after the first `ended`.

        A thinly traded stock's day is taken to be over if it lacks no more than it often does, within the last step.
        """
        _, close = self._calendar.open_bars(today)
        is_in_last_step = ended + -ended % bars_per_step >= close
        if is_in_last_step and self.missing(yesterday, today, close) == self.missing(yesterday, today, ended):
            return close
        return ended

    def missing_history(self, stored: np.ndarray, yesterday: int, days_read: int) -> list[str]:
        """A sentence if the last `days_read` days up to yesterday are too few, or reach across days that are missing.

        `stored` are the days that the project has of the symbol.
        """
        stored = stored[stored <= yesterday]
        given = self._calendar.days[self._calendar.days <= yesterday]
        advice = f"Give the bars of all days, up to the last {days_read}."
        if not len(stored) and len(given) < FEWEST_DAYS:
            return [f"The usual volume of {self._symbol} is known from only {counted(len(given), 'day')}. {advice}"]
        days = np.concatenate([stored[-1:], given[given > stored.max(initial=0)]])[-days_read:]
        # Amid the given bars, a few days without any are a holiday or a suspension.
        is_gap = np.diff(days) > LONGEST_HOLIDAY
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
        if day in self._calendar.days:
            return self._calendar.bar_times(day)
        minutes, sessions = self._shape.minutes, self._shape.sessions
        dates = np.full(len(minutes), day)
        if sessions[0][0] < 0 and len(sessions) > 1:  # Monday's night session is on Friday evening.
            before = self._open_between(day - LONGEST_HOLIDAY, day)
            dates[minutes < sessions[0][1]] = max(before, default=day - 1) + 1
        return np.asarray(dates * DAY_SECONDS + minutes * 60)

    def _open_between(self, last: int, following: int) -> list[int]:
        """The market's trading days between these two, without them."""
        days = []
        day = self._calendar.day_after(last)
        while day < following:
            if self._calendar.exchange is not None or day in self._usual:
                days.append(day)
            day = self._calendar.day_after(day)
        return days

    def _is_without_trades(self, day: int) -> bool:
        """Whether the caller says so, in words or by bars without volume."""
        volumes = self._bars.values[(self._day == day) & (self._place >= 0), VOLUME]
        return bool((len(volumes) and not volumes.any()) or self._no_trades.on(day).all())

    def _gaps(self, day: int, first: int, stop: int) -> list[_Gap]:
        """The runs of a day's bars, from `first` up to `stop`, that are neither given nor said to have no trades."""
        is_known = self._no_trades.on(day)
        is_known[self._place[(self._day == day) & (self._place >= 0)]] = True
        edges = [first - 1, *(first + np.flatnonzero(is_known[first:stop])).tolist(), stop]
        return [_Gap(day, last + 1, then, then == stop) for last, then in zip(edges, edges[1:]) if then - last > 1]

    def _described(self, gap: _Gap, is_refused: bool) -> MissingBars:
        minutes, size = self._shape.minutes, self._shape.bar_size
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
