"""Bars that a live call should have been given, and was not. A stock that did not trade looks the same."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import clock, date_text
from qlib_rl_compat.execution.market.trading_calendar import Calendar

UNLIKELY = 1e-4  # a gap's chance, given the share of the stock's other bars that are missing
LONGEST_SILENCE = 120  # minutes at the end of the bars, however thinly the stock trades
LONGEST_LAG = 10  # minutes at the end of the bars that get only a warning
LONGEST_HALT = 60  # minutes amid the bars that are taken for a halt


class UsualDays:
    """The days on which a market opens, as far as a project's own show it."""

    def __init__(self, days: set[int]) -> None:
        self._days, self._span = days, range(min(days, default=0), max(days, default=0))
        self._weekdays = {day % 7 for day in days}
        if len(days) < 15:
            self._weekdays |= {4, 5, 6, 0, 1}  # Monday to Friday: day 0 was a Thursday.

    def __contains__(self, day: int) -> bool:
        return day in self._days if day in self._span else day % 7 in self._weekdays


class Lack(NamedTuple):
    """One sentence, and whether a decision is refused for it."""

    text: str
    is_grave: bool


class _Gap(NamedTuple):
    day: int
    first: int
    stop: int
    is_at_end: bool

    @property
    def bars(self) -> int:
        return self.stop - self.first


def lacks(bars: Bars, calendar: Calendar, usual: UsualDays, yesterday: int, today: int, ended: int) -> list[Lack]:
    """What one symbol's bars lack of its last day with trades, the days since, and today's first `ended` bars."""
    day, place = calendar.locate(bars.stamp)
    symbol, size = bars.symbols[0], calendar.trading_day.bar_size
    found, gaps, expected = [], [], 0
    for each in _open_between(yesterday, today, calendar, usual):
        volumes = bars.values[(day == each) & (place >= 0), VOLUME]
        if not len(volumes) or volumes.any():  # Bars without volume say that the stock did not trade.
            found = [Lack(f"There are no usable bars of {symbol} on {date_text(each)}.", True)]
    for each in (yesterday, today):
        first, stop = calendar.open_bars(each)
        stop = max(min(stop, ended), first) if each == today else stop
        gaps += _gaps(each, place[day == each], first, stop)
        expected += stop - first
    for gap in gaps:
        minutes = gap.bars * size
        is_unlikely = _share_missing(gaps, gap, expected) ** gap.bars < UNLIKELY
        if gap.is_at_end and (is_unlikely or minutes >= LONGEST_SILENCE):
            found.append(Lack(_sentence(symbol, gap, calendar), minutes >= LONGEST_LAG))
        elif is_unlikely and minutes >= LONGEST_HALT:
            found.append(Lack(_sentence(symbol, gap, calendar), True))
    return found


def _open_between(yesterday: int, today: int, calendar: Calendar, usual: UsualDays) -> Iterator[int]:
    day = calendar.day_after(yesterday)
    while day < today:
        if calendar.exchange is not None or day in usual:
            yield day
        day = calendar.day_after(day)


def _gaps(day: int, places: np.ndarray, first: int, stop: int) -> list[_Gap]:
    edges = [first - 1, *np.unique(places[(places >= first) & (places < stop)]).tolist(), stop]
    return [_Gap(day, last + 1, then, then == stop) for last, then in zip(edges, edges[1:]) if then - last > 1]


def _share_missing(gaps: list[_Gap], judged: _Gap, expected: int) -> float:
    """Without the gaps in doubt, which would vouch for each other."""
    in_doubt = sum(gap.bars for gap in gaps if gap.is_at_end or gap == judged)
    return (sum(gap.bars for gap in gaps) - in_doubt) / max(expected - in_doubt, 1)


def _sentence(symbol: str, gap: _Gap, calendar: Calendar) -> str:
    shape = calendar.trading_day
    start, end = shape.minutes[gap.first], shape.minutes[gap.stop - 1] + shape.bar_size
    return f"There are no bars of {symbol} from {clock(start)} to {clock(end)} on {date_text(gap.day)}."
