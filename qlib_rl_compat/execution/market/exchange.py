"""An exchange's time zone, hours, holidays and short days, from exchange_calendars."""

from __future__ import annotations

import collections

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.clock import Sessions
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean


class Exchange:
    """The calendar that --exchange names."""

    def __init__(self, name: str) -> None:
        import exchange_calendars

        self.name = name.upper()
        known = {each.upper(): each for each in exchange_calendars.get_calendar_names()}
        if self.name not in known:
            raise InputError(f"--exchange {name}: no such calendar. {did_you_mean(self.name, known)}")
        self._calendar = exchange_calendars.get_calendar(known[self.name])
        self.timezone = str(self._calendar.tz)
        self.hours: dict[int, Sessions] = {}
        """The sessions of each trading day, by days since 1970."""
        self.usual_hours: Sessions = []
        """The sessions of most of the loaded days."""
        self._loaded = range(0)

    def cover(self, first: int, last: int) -> None:
        """As `load`, which is slow, unless those days are there. Days that were loaded stay."""
        if first not in self._loaded or last not in self._loaded:
            self.load(min([first, *self._loaded[:1]]), max([last + 31, *self._loaded[-1:]]))

    def load(self, first: int, last: int) -> None:
        """Fill `hours` for the days from `first` to `last`, and a few on either side."""
        calendar = self._calendar
        start, end = (pd.Timestamp(day, unit="D") for day in (first - 7, last + 7))
        start, end = max(start, calendar.bound_min() or start), min(end, calendar.bound_max() or end)
        if start + pd.Timedelta(7, "D") > end:
            raise InputError(
                f"--exchange {self.name}: its calendar does not reach the days of these bars. "
                "Upgrade exchange_calendars, or use --timezone and --hours."
            )
        self.hours, self._loaded = {}, range(first, last + 1)
        schedule = type(calendar)(start=start, end=end).schedule
        edges = [
            (schedule[name].dt.tz_convert(self.timezone).dt.tz_localize(None) - schedule.index).dt.total_seconds() // 60
            for name in ("open", "break_start", "break_end", "close")
        ]
        for day, row in zip(schedule.index.to_numpy().astype("datetime64[D]").astype(np.int64).tolist(), zip(*edges)):
            minutes = [int(edge) for edge in row if not np.isnan(edge)]
            self.hours[day] = list(zip(minutes[::2], minutes[1::2]))
        counts = collections.Counter(map(tuple, self.hours.values()))
        self.usual_hours = list(counts.most_common(1)[0][0]) if counts else []
