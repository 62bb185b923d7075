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
    bar_size: int
    """Minutes in one of the project's bars."""
    source_seconds: int
    """Seconds in one of the input's bars."""
    stamp: str
    stamp_is_assumed: bool
    step: int
    """Minutes between two decisions of the policy."""
    auctions: Mapping[int, int]
    """The openings and closings that have an auction just outside the session, and the seconds that it reaches."""
    close_is_followed: bool = True
    """Whether after-hours trades may follow within the closing auction's bar. False only in older projects."""
    lunch_break: tuple[int, int] | None = None
    """Its start and end, if the morning's last bar is stamped with the latter."""
    volume_in_hours: float = 1.0
    """The share of the input's volume that lies within the sessions."""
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

    def since_origin(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and a second within the bar, counted from that day's origin."""
        return np.divmod(stamps - (self.stamp == "end") - self.origin * 60, DAY_SECONDS)

    def locate(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and its place among `starts`: -1 outside the hours."""
        day, second = self.since_origin(stamps)
        return day, self._places[second]

    def ends(self, stamps: np.ndarray) -> np.ndarray:
        """When each input bar ends. An auction that is stamped at a close takes no time."""
        if self.stamp == "end":
            return stamps
        closings = [end % DAY_MINUTES * 60 for _, end in self.sessions if end in self.auctions]
        return np.where(np.isin(stamps % DAY_SECONDS, closings), stamps, stamps + self.source_seconds)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """By second since the origin."""
        place = np.full(DAY_SECONDS, -1, np.int16)
        for start, end in reversed(self.sessions):  # In a short break, a close has the better claim.
            opening, closing = (start - self.origin) * 60, (end - self.origin) * 60
            first, stop = np.searchsorted(self.minutes, [start, end])
            place[max(opening - self.auctions.get(start, 0), 0) : opening] = first
            place[closing : closing + self.auctions.get(end, 0)] = stop - 1
        for position, start in enumerate(self.minutes - self.origin):
            place[start * 60 : (start + self.bar_size) * 60] = position
        return place
