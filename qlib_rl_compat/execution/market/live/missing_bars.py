"""Bars that a live call was not given. A stock that did not trade looks the same as a feed that lost them."""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, MINUTES, clock, date_text, stamp_text
from qlib_rl_compat.execution.market.days import LONGEST_HOLIDAY
from qlib_rl_compat.execution.market.errors import InputError, counted
from qlib_rl_compat.execution.market.live.times import NoTrades, last_end
from qlib_rl_compat.execution.market.trading_calendar import Calendar

UNLIKELY = 1e-4  # a gap's chance, given the share of the stock's other bars that are missing
LONGEST_SILENCE = 120  # minutes at the end of the bars, however thinly the stock trades
LONGEST_LAG = 10  # minutes at the end of the bars that get only a warning, as a single bar does
LONGEST_HALT = 60  # minutes amid the bars that are taken for a halt
FEWEST_DAYS = 5  # of a symbol's history, below which its usual volume is mostly chance


class UsualDays:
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

    def __init__(self, bars: Bars, calendar: Calendar, usual: UsualDays, no_trades: NoTrades) -> None:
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
                minute = (seen_until / 60 - shape.origin) % MINUTES + shape.origin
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
        hours = f"from {clock(minutes[gap.first])} to {clock(minutes[gap.stop - 1] + size)}"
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
