"""The shape of a trading day: its sessions, its bars, and the steps between decisions."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_SECONDS, MINUTES, Sessions


@dataclass(frozen=True)
class TradingDay:
    """What all days of a project have in common."""

    sessions: Sessions
    bar_size: int
    """Minutes in one of the project's bars."""
    source_seconds: int
    """Seconds in one of the input's bars."""
    stamp: str
    stamp_is_assumed: bool
    step: int
    """Minutes between two decisions of the policy."""
    auctions: frozenset[int]
    """The openings and closings at which a bar just outside the session holds an auction."""
    late_morning_stamp: bool = False
    """Whether the morning's last bar is stamped 13:00."""

    @functools.cached_property
    def minutes(self) -> np.ndarray:
        """The minute at which each bar starts."""
        return np.concatenate([np.arange(start, end, self.bar_size) for start, end in self.sessions])

    @property
    def clock_shift(self) -> int:
        """Qlib needs a trading day within one date. The minutes by which stored times are moved for that."""
        return max(-self.sessions[0][0], 0) + min(MINUTES - self.sessions[-1][1], 0)

    @property
    def starts(self) -> np.ndarray:
        """`minutes` on the stored clock."""
        return np.asarray(self.minutes + self.clock_shift)

    @property
    def origin(self) -> int:
        """The minute at which one trading day gives way to the next."""
        opening, closing = self.sessions[0][0], self.sessions[-1][1]
        return opening - (MINUTES - closing + opening) // 2 if self.clock_shift else 0

    @property
    def frequency(self) -> str:
        """Qlib's name for the bar size."""
        return f"{self.bar_size}min"

    @property
    def steps(self) -> int:
        """The number of decisions in a whole day."""
        return math.ceil(len(self.starts) * self.bar_size / self.step)

    def locate(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and its place among `starts`: -1 outside the hours."""
        day, second = np.divmod(stamps - (self.stamp == "end") - self.origin * 60, DAY_SECONDS)
        return day, self._places[second]

    def ends(self, stamps: np.ndarray) -> np.ndarray:
        """When each input bar ends. An auction that is stamped at a close takes no time."""
        if self.stamp == "end":
            return stamps
        closings = [end % MINUTES * 60 for _, end in self.sessions if end in self.auctions]
        return np.asarray(stamps + self.source_seconds * ~np.isin(stamps % DAY_SECONDS, closings))

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """By second since the origin."""
        ends = self.stamp == "end"
        place = np.full(DAY_SECONDS, -1, np.int16)
        for start, end in self.sessions:
            # An auction stamped on the very edge of a session joins the bar beside it.
            edge, inside = (start, start) if ends else (end, end - 1)
            second = (edge - self.origin) * 60 - ends
            if 0 <= second < DAY_SECONDS and edge in self.auctions:
                place[second] = np.searchsorted(self.minutes, inside, side="right") - 1
        if self.late_morning_stamp:
            place[13 * 3600 - 1] = np.searchsorted(self.minutes, 13 * 60) - 1
        for position, start in enumerate(self.minutes - self.origin):
            place[start * 60 : (start + self.bar_size) * 60] = position
        return place
