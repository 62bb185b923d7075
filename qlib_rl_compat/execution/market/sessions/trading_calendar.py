"""A market's trading days: which they are, which are short, and which one a night belongs to."""

from __future__ import annotations

import collections
import datetime

import numpy as np
import pandas as pd

from qlib_rl_compat import stack
from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, Sessions, date_text, hours_text, time_text
from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.extras import import_extra

LONGEST_GAP = 0.2  # of a day; a market or a liquid stock that is silent for longer was closed or halted


class ExchangeCalendar:
    """An exchange's time zone, hours, holidays and short days, from the package exchange_calendars."""

    def __init__(self, name: str) -> None:
        exchange_calendars = import_extra("exchange_calendars", "--exchange", "exchange-calendars>=4.2.8")
        self.name = name.upper()
        known = {each.upper(): each for each in exchange_calendars.get_calendar_names()}
        if self.name not in known:
            raise InputError(f"--exchange {name}: no such calendar. {did_you_mean(self.name, known)}")
        self._calendar = exchange_calendars.get_calendar(known[self.name])
        self.timezone = str(self._calendar.tz)
        self.hours: dict[int, Sessions] = {}  # by trading day; any day outside `known` may be one
        self.usual_hours: Sessions = []  # those of most of the loaded days
        bounds = self._calendar.bound_min() or pd.Timestamp(0), self._calendar.bound_max() or pd.Timestamp.max
        first, last = ((bound.date() - datetime.date(1970, 1, 1)).days for bound in bounds)
        self.known = range(first, last + 1)  # the days whose holidays the calendar has
        self._loaded = range(0)

    def hours_text(self) -> str:
        """The usual hours, for messages."""
        return f"{self.name}'s hours, {hours_text(self.usual_hours)} in {self.timezone}"

    def beyond_calendar(self, first: int, last: int) -> list[str]:
        """A note for each end of the calendar that these days pass."""
        assumed = "days have the usual hours, and only the bars show their holidays and short days."
        notes = []
        if first < self.known[0]:
            notes.append(f"{self.name}'s calendar begins on {date_text(self.known[0])}. Earlier {assumed}")
        if last > self.known[-1]:
            upgrade = stack.install_command(f"exchange-calendars>{stack.version('exchange-calendars')}")
            notes.append(
                f"{self.name}'s calendar in exchange_calendars has ended on {date_text(self.known[-1])}. Later "
                f"{assumed} For a longer calendar, once there is one: {upgrade}"
            )
        return notes

    def cover(self, first: int, last: int) -> None:
        """As `load`, which is slow, unless those days are there. Days that were loaded stay."""
        if first not in self._loaded or last not in self._loaded:
            self.load(min([first, *self._loaded[:1]]), max([last + 31, *self._loaded[-1:]]))

    def load(self, first: int, last: int) -> None:
        """Fill `hours` for the days from `first` to `last`, and a few on either side."""
        wanted = range(first - 7, last + 8)
        # If the days lie beyond the calendar, its nearest month shows the usual hours.
        start = min(max(wanted[0], self.known[0]), self.known[-31])
        end = max(min(wanted[-1], self.known[-1]), self.known[30])
        self.hours, self._loaded = {}, range(first, last + 1)
        schedule = type(self._calendar)(start=pd.Timestamp(start, unit="D"), end=pd.Timestamp(end, unit="D")).schedule
        edges = [
            (schedule[name].dt.tz_convert(self.timezone).dt.tz_localize(None) - schedule.index).dt.total_seconds() // 60
            for name in ("open", "break_start", "break_end", "close")
        ]
        for day, row in zip(schedule.index.to_numpy().astype("datetime64[D]").astype(np.int64).tolist(), zip(*edges)):
            minutes = [int(edge) for edge in row if not np.isnan(edge)]
            self.hours[day] = list(zip(minutes[::2], minutes[1::2]))
        counts = collections.Counter(map(tuple, self.hours.values()))
        self.usual_hours = list(counts.most_common(1)[0][0]) if counts else []
        self.hours.update({day: self.usual_hours for day in wanted if day not in self.known})


class MarketCalendar:
    """The trading days that the bars of all symbols together show, within the exchange's calendar if there is one."""

    def __init__(
        self, bars: Bars, trading_day: TradingDay, exchange: ExchangeCalendar | None, infer_short_days: bool
    ) -> None:
        self.trading_day, self.exchange = trading_day, exchange
        self._dated_by_trading_day = bars.dated_by_trading_day and trading_day.clock_shift > 0
        self._first = int(bars.stamp.min()) // DAY_SECONDS - 1
        span = int(bars.stamp.max()) // DAY_SECONDS + 2 - self._first
        self._owner = np.arange(span) + self._first  # by date since `_first`: the trading day that it belongs to
        self._open = np.ones((span, len(trading_day.starts)), bool)  # by date and bar
        self._short: dict[int, str] = {}
        self.notes: list[str] = []
        if self._dated_by_trading_day:
            self.notes.append("Took the date of an evening's bars for that of their trading day.")

        traded = self._traded(bars)
        if trading_day.has_night:
            self._join_nights(traded)
        if exchange is not None:
            self._close_as(exchange)
        traded = self._traded(bars)
        self.days: np.ndarray = np.flatnonzero(traded.any(axis=1)) + self._first
        """The days on which anything traded."""
        if infer_short_days:
            self._find_short_days(traded[self.days - self._first])
        if exchange is not None and len(self.days):
            self.notes += exchange.beyond_calendar(int(self.days[0]), int(self.days[-1]))
            absent = [day for day in set(exchange.hours) - set(self.days.tolist()) if day in exchange.known]
            if absent := sorted(day for day in absent if self.days[0] < day < self.days[-1]):
                count, days = counted(len(absent), "day"), some(map(date_text, absent))
                self.notes.append(f"No symbol has trades on {count} when {exchange.name} was open: {days}.")

    def locate(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trading day of each input bar, and its place in the day: -1 while the market is closed."""
        day, place = self.trading_day.locate(stamps)
        day = stamps // DAY_SECONDS if self._dated_by_trading_day else self._owner[day - self._first]
        return day, np.where(self._open[day - self._first, place], place, -1)

    def in_time_order(self, stamps: np.ndarray) -> np.ndarray:
        """Numbers that rise with time. Stamps do not, where an evening has the date of the trading day after it."""
        is_evening = (stamps - 1) % DAY_SECONDS >= self.trading_day.origin * 60 % DAY_SECONDS
        return np.asarray(stamps - (is_evening & self._dated_by_trading_day) * DAY_SECONDS)

    def day_of(self, stamp: int) -> int:
        """The trading day that is under way at a moment, or is the next to open on that day."""
        day = (stamp - self.trading_day.origin * 60) // DAY_SECONDS
        return int(self._owner[day - self._first]) if 0 <= day - self._first < len(self._owner) else day

    def position(self, stamp: int) -> tuple[int, int]:
        """The trading day at a moment, and the number of its bars that have ended."""
        trading_day = self.trading_day
        # A moment at which one day gives way to the next is the end of the first.
        date, second = divmod(stamp - 1 - trading_day.origin * 60, DAY_SECONDS)
        day = (stamp - 1) // DAY_SECONDS if self._dated_by_trading_day else self.day_of(stamp - 1)
        _, ended = trading_day.bars_within(trading_day.origin, trading_day.origin + (second + 1) / 60)
        if day != date and not self._dated_by_trading_day:
            # Between Friday's night and Monday morning, only the night's bars have ended.
            ended = min(ended, int((trading_day.minutes < trading_day.sessions[0][1]).sum()))
        return day, ended

    def open_bars(self, day: int) -> tuple[int, int]:
        """The first of a day's bars in which the exchange is open, and one past the last."""
        if self.exchange is None:
            return 0, len(self.trading_day.starts)
        self.exchange.cover(day, day)
        return self._bars_within(self.exchange.hours.get(day), self.exchange.usual_hours)

    def first_date(self, day: int) -> int:
        """The earliest date that counts to a trading day with bars. Friday's night, on Saturday, counts to Monday."""
        return int(np.argmax(self._owner == day)) + self._first

    def why_closed(self, day: int) -> str:
        """Why a day with bars has none within the trading hours."""
        if self.exchange is not None and day not in self.exchange.hours:
            return f"not a trading day in the calendar of {self.exchange.name}"
        return "no bars within the trading hours"

    def short_among(self, days: np.ndarray) -> dict[int, str]:
        """Those of the days on which the market opened late or closed early, each with its reason."""
        return {day: self._short[day] for day in days.tolist() if day in self._short}

    def _traded(self, bars: Bars) -> np.ndarray:
        """Whether any symbol has trades, shaped (day, bar)."""
        traded = np.zeros_like(self._open)
        for _, rows in bars.by_symbol():
            day, place = self.locate(bars.stamp[rows][bars.values[rows, VOLUME] > 0])
            traded[day[place >= 0] - self._first, place[place >= 0]] = True
        return traded

    def _join_nights(self, traded: np.ndarray) -> None:
        """Friday's night belongs to Monday: the next day that has a day session and no night of its own."""
        is_night = self.trading_day.minutes < self.trading_day.sessions[0][1]
        night, daytime = (traded[:, bars].sum(axis=1) > 0 for bars in (is_night, ~is_night))
        active = np.flatnonzero(night | daytime)
        for day, following in zip(active, active[1:]):
            if not daytime[day] and not night[following] and following - day <= 14:
                self._owner[day] = following + self._first

    def _close_as(self, exchange: ExchangeCalendar) -> None:
        """Mark the bars of the exchange's holidays and short days as closed."""
        usual = exchange.usual_hours
        for row in range(len(self._open)):
            own = exchange.hours.get(row + self._first)
            first, stop = self._bars_within(own, usual)
            self._open[row, :first] = self._open[row, stop:] = False
            if own is not None and not self._open[row].all():
                self._short[row + self._first] = f"a short day on {exchange.name}, {hours_text(own)}"

    def _bars_within(self, own: Sessions | None, usual: Sessions) -> tuple[int, int]:
        """The first bar and one past the last on a day with its `own` hours, which are None on a holiday."""
        if own is None:
            return 0, 0
        minutes = self.trading_day.minutes
        first, stop = 0, len(minutes)
        if own[0][0] > usual[0][0]:
            first = int(np.searchsorted(minutes + self.trading_day.bar_size, own[0][0], "right"))
        if own[-1][1] < usual[-1][1]:
            stop = int(np.searchsorted(minutes, own[-1][1]))
        return first, stop

    def _find_short_days(self, traded: np.ndarray) -> None:
        """Note the days on which no symbol trades for a long first or last part."""
        since_first, until_last = np.maximum.accumulate(traded, 1), np.maximum.accumulate(traded[:, ::-1], 1)[:, ::-1]
        for row in np.flatnonzero(long_gaps(since_first & until_last, usual=traded)):
            first, last = self.trading_day.minutes[traded[row]][[0, -1]]
            hours = f"{time_text(first)}-{time_text(last + self.trading_day.bar_size)}"
            self._short.setdefault(int(self.days[row]), f"a short day, with trades only in {hours}")


def long_gaps(present: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """For an array shaped (day, bar): the days with a longer gap than the trading of nearby days can explain.

    What is usually missing is taken from `usual`, which defaults to `present`.
    """
    width = present.shape[1]
    position = np.arange(1, width + 1, dtype=np.int16)
    longest = (position - np.maximum.accumulate(present * position, axis=1)).max(axis=1) / width
    missing = 1 - pd.Series((present if usual is None else usual).mean(axis=1))
    usually_missing = missing.rolling(21, center=True, min_periods=1).median().to_numpy()
    return np.asarray((longest > LONGEST_GAP) & (longest > 3 * usually_missing))
