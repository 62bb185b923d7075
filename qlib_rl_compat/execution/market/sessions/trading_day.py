"""The shape of a trading day: its sessions, its bars, and the steps between decisions."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Mapping

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, Sessions


@dataclass(frozen=True)
class TradingDay:
    """What all days of a project have in common."""

    sessions: Sessions
    bar_size: int  # minutes in one of the project's bars
    source_seconds: int  # seconds in one of the input's bars
    stamp: str  # "start" or "end": which end of an input bar its time names
    stamp_is_assumed: bool
    step: int  # minutes between two decisions of the policy
    auctions: Mapping[int, int]  # by the minute of an opening or a close: the seconds that its auction lies outside
    close_is_followed: bool = True  # whether the closing auction's bar may hold later trades; False in older projects
    lunch_break: tuple[int, int] | None = None  # its start and end, if the morning's last bar is stamped with the end
    volume_in_hours: float = 1.0  # the share of the input's volume that lies within the sessions
    trust_prices: bool = False

    @functools.cached_property
    def minutes(self) -> np.ndarray:
        """The minute at which each bar starts."""
        return np.concatenate([np.arange(start, end, self.bar_size) for start, end in self.sessions])

    @property
    def clock_shift(self) -> int:
        """Qlib needs a trading day within one date. The minutes by which stored times are moved for that."""
        return max(-self.sessions[0][0], 0) + min(DAY_MINUTES - self.sessions[-1][1], 0)

    @property
    def starts(self) -> np.ndarray:
        """`minutes` on the stored clock."""
        return np.asarray(self.minutes + self.clock_shift)

    @property
    def origin(self) -> int:
        """The minute at which one trading day gives way to the next."""
        opening, closing = self.sessions[0][0], self.sessions[-1][1]
        return opening - (DAY_MINUTES - closing + opening) // 2 if self.clock_shift else 0

    @property
    def frequency(self) -> str:
        """Qlib's name for the bar size."""
        return f"{self.bar_size}min"

    @property
    def steps(self) -> int:
        """The number of decisions in a whole day."""
        return math.ceil(len(self.starts) * self.bar_size / self.step)

    @property
    def has_night(self) -> bool:
        """Whether the first of several sessions opens on the evening before."""
        return self.sessions[0][0] < 0 and len(self.sessions) > 1

    def minute_of(self, seconds: float) -> float:
        """A stamp or a time of day, in seconds, on the scale of `minutes`."""
        return (seconds - self.origin * 60) % DAY_SECONDS / 60 + self.origin

    def bars_within(self, start: float, end: float) -> tuple[int, int]:
        """The first bar that lies wholly between these minutes, and one past the last."""
        first = np.searchsorted(self.minutes, start)
        stop = np.searchsorted(self.minutes + self.bar_size, end, "right")
        return int(first), int(stop)

    def since_origin(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and a second within the bar, counted from that day's origin."""
        return np.divmod(stamps - (self.stamp == "end") - self.origin * 60, DAY_SECONDS)

    def locate(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and its place among `starts`: -1 outside the hours."""
        day, second = self.since_origin(stamps)
        return day, self._places[second]

    def is_after_close(self, stamps: np.ndarray) -> np.ndarray:
        """For each input bar, whether it lies after the day's last session."""
        return np.asarray(self.since_origin(stamps)[1] >= (self.sessions[-1][1] - self.origin) * 60)

    def ends(self, stamps: np.ndarray) -> np.ndarray:
        """When each input bar ends. An auction that is stamped at a close takes no time."""
        if self.stamp == "end":
            return stamps
        closings = [end % DAY_MINUTES * 60 for _, end in self.sessions if end in self.auctions]
        return np.where(np.isin(stamps % DAY_SECONDS, closings), stamps, stamps + self.source_seconds)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """The place among `starts` of each second since the origin. An auction has that of the bar beside it."""
        place = np.full(DAY_SECONDS, -1, np.int16)
        for start, end in reversed(self.sessions):  # In a short break, a close has the better claim.
            opening, closing = (start - self.origin) * 60, (end - self.origin) * 60
            first, stop = np.searchsorted(self.minutes, [start, end])
            place[max(opening - self.auctions.get(start, 0), 0) : opening] = first
            place[closing : closing + self.auctions.get(end, 0)] = stop - 1
        for position, start in enumerate(self.minutes - self.origin):
            place[start * 60 : (start + self.bar_size) * 60] = position
        return place
