"""Days that trade an hour early or late, as New York's do on a European clock between the two changes of clock."""

from __future__ import annotations

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_SECONDS, HOUR_SECONDS, utc_offsets
from qlib_rl_compat.execution.market.trading_day import TradingDay

SHIFTED = "its hours are shifted by one, as between two changes to daylight saving (--source-timezone, --timezone)"
BEFORE, FIRST, BETWEEN, LAST, AFTER, OTHER = PARTS = range(6)  # The two at either edge are an hour long.


def parts_of_day(day: TradingDay) -> np.ndarray:
    """One of PARTS for each second since the day's origin."""
    opening, closing = ((edge - day.origin) * 60 for edge in (day.sessions[0][0], day.sessions[-1][1]))
    edges = [opening - HOUR_SECONDS, opening, opening + HOUR_SECONDS, closing - HOUR_SECONDS, closing]
    lengths = np.diff(np.clip([0, *edges, closing + HOUR_SECONDS, DAY_SECONDS], 0, DAY_SECONDS))
    return np.repeat(np.array([OTHER, BEFORE, FIRST, BETWEEN, LAST, AFTER, OTHER], np.int8), lengths)


def are_shifted(days: np.ndarray, volume: np.ndarray, traded: np.ndarray, day: TradingDay) -> np.ndarray:
    """The days with an hour of full trading outside, and little in the hour at their other end.

    `volume` and `traded`, the number of bars with trades, are shaped (day, part).
    """
    hours = len(day.minutes) * day.bar_size / 60
    is_full = traded >= min(3, HOUR_SECONDS // day.source_seconds)  # One print proves nothing.
    for each in (volume, traded):
        is_full &= each > 0.4 * each[:, FIRST:AFTER].sum(axis=1, keepdims=True) / hours
    shifted = np.zeros(len(days), bool)
    for outside, other_end in ((BEFORE, LAST), (AFTER, FIRST)):
        is_quiet = is_full[:, outside] & (volume[:, other_end] < volume[:, outside] / 5) & (volume[:, BETWEEN] > 0)
        if is_quiet.any():
            # News in extended hours looks the same, except that some trading goes on at the other end.
            is_silent = traded[:, other_end] < traded[:, outside] / 3
            shifted |= is_quiet & (is_silent | are_between_changes(days))
    return shifted


def are_between_changes(days: np.ndarray) -> np.ndarray:
    """The days on which only one of America and Europe is on summer time."""
    return np.asarray(utc_offsets(days, "Europe/London") - utc_offsets(days, "America/New_York") != 5 * 60)
