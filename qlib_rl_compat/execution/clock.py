"""A day's ticks as whole numbers, which are searched many times faster than a DatetimeIndex."""

from __future__ import annotations

import functools
from array import array
from bisect import bisect_left, bisect_right
from typing import Any

import pandas as pd

_SECOND = 10**9
_DAYS_KEPT = 2048


class Clock:
    def __init__(self, index: Any) -> None:
        self.index = index
        self.nanoseconds = array("q", index.values.astype("M8[ns]").tobytes())
        self._stamps: dict[int, Any] = {}
        self._part: tuple[Any, Any] = (None, None)

    def stamp(self, position: int) -> Any:
        if position not in self._stamps:
            self._stamps[position] = self.index[position]
        return self._stamps[position]

    def ticks_before(self, time: Any) -> int:
        return bisect_left(self.nanoseconds, time.value)

    def span(self, start: Any, end: Any) -> slice:
        """The ticks from `start` until a second before `end`, which is how Qlib leaves the end out."""
        return slice(self.ticks_before(start), bisect_right(self.nanoseconds, end.value - _SECOND))

    def part(self, span: slice) -> Any:
        """``index[span]``. The orders of one day mostly have the same hours."""
        part = self._part
        if part[0] != span:
            part = self._part = (span, self.index[span])
        return part[1]


_clocks: dict[int, Clock] = {}  # A clock holds its index, so no other object can have that id.


def clock_of(index: Any, *times: Any) -> Clock | None:
    """None unless the index is in order and without repeats, and it and the `times` have no time zone."""
    for time in times:
        if type(time) is not pd.Timestamp or time.tzinfo is not None:
            return None
    clock = _clocks.get(id(index))
    if clock is None and type(index) is pd.DatetimeIndex and index.tz is None:
        if not (index.is_monotonic_increasing and index.is_unique):
            return None
        if len(_clocks) >= _DAYS_KEPT:
            _clocks.clear()
        clock = _clocks[id(index)] = Clock(index)
    return clock


@functools.lru_cache(maxsize=_DAYS_KEPT)
def midnight(date: Any) -> Any:
    return pd.Timestamp(date)
