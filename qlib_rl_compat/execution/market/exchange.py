"""An exchange's time zone, hours, holidays and short days, from exchange_calendars."""

from __future__ import annotations

import collections
import datetime

import numpy as np
import pandas as pd

from qlib_rl_compat import stack
from qlib_rl_compat.execution.market.clock import Sessions, date_text
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.extras import import_extra


class Exchange:
    """The calendar that --exchange names."""

    def __init__(self, name: str) -> None:
        exchange_calendars = import_extra("exchange_calendars", "--exchange", "exchange-calendars>=4.2.8")
        self.name = name.upper()
        known = {each.upper(): each for each in exchange_calendars.get_calendar_names()}
        if self.name not in known:
            raise InputError(f"--exchange {name}: no such calendar. {did_you_mean(self.name, known)}")
        self._calendar = exchange_calendars.get_calendar(known[self.name])
        self.timezone = str(self._calendar.tz)
        self.hours: dict[int, Sessions] = {}
        """The sessions of each trading day, by days since 1970. Any day outside `known` may be one."""
        self.usual_hours: Sessions = []
        """The sessions of most of the loaded days."""
        bounds = self._calendar.bound_min() or pd.Timestamp(0), self._calendar.bound_max() or pd.Timestamp.max
        first, last = ((bound.date() - datetime.date(1970, 1, 1)).days for bound in bounds)
        self.known = range(first, last + 1)
        """The days whose holidays the calendar has."""
        self._loaded = range(0)
        self._weekdays: set[int] = set()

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

    def is_expected(self, day: int) -> bool:
        """Whether a loaded day is a trading day or, beyond the calendar, on a day of the week that usually is."""
        return day in self.hours and (day in self.known or day % 7 in self._weekdays)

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
        self._weekdays = {day % 7 for day in self.hours}
        self.hours.update({day: self.usual_hours for day in wanted if day not in self.known})
