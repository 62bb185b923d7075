"""The times that a live call names, `now` and `did_not_trade`, on the clock of the bars."""

from __future__ import annotations

import datetime
import re
from typing import Sequence, Tuple, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import day_number
from qlib_rl_compat.execution.market.trading_calendar import Calendar
from qlib_rl_compat.execution.market.trading_day import TradingDay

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


class NoTrades:
    """The bars in which, on the caller's word, the stock did not trade."""

    def __init__(self, did_not_trade: DidNotTrade, clock: BarsClock, bars: Bars, calendar: Calendar) -> None:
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
