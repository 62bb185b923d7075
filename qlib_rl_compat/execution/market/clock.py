"""Days, times of day and sessions, as numbers and as text.

A day is counted in days since 1970, and a stamp in seconds since 1970, both on the exchange's clock.
"""

from __future__ import annotations

import re
from typing import List, SupportsInt, Tuple

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError

DAY_SECONDS, HOUR_SECONDS, DAY_MINUTES = 86_400, 3600, 1440
EVENING = 15 * 60
"""A session that opens from this minute on and runs past midnight belongs to the next trading day."""

Sessions = List[Tuple[int, int]]
"""Opening and closing times, in minutes since the trading day's midnight. Those of the evening before are negative."""


def date_text(day: SupportsInt) -> str:
    """Days since 1970 as 2024-01-31."""
    return str(np.datetime64(int(day), "D"))


def stamp_text(stamp: int) -> str:
    """Seconds since 1970 as 2024-01-31 09:30:00."""
    return str(np.datetime64(int(stamp), "s")).replace("T", " ")


def time_text(minute: int) -> str:
    """Minutes since midnight as 09:30."""
    return f"{minute // 60 % 24:02d}:{minute % 60:02d}"


def hours_text(sessions: Sessions) -> str:
    """Sessions as --hours spells them."""
    return ",".join(f"{time_text(start)}-{time_text(end) if end % DAY_MINUTES else '24:00'}" for start, end in sessions)


def parse_hours(text: str) -> Sessions:
    """The sessions in a value of --hours."""
    matches = [
        re.fullmatch(r"(\d\d?):([0-5]\d)[-–](\d\d?):([0-5]\d)", part) for part in text.replace(" ", "").split(",")
    ]
    written = [int(match[n]) * 60 + int(match[n + 1]) for match in matches if match for n in (1, 3)]
    edges = written[:1]
    for edge in written[1:]:
        edges.append(edges[-1] + ((edge - edges[-1]) % DAY_MINUTES or DAY_MINUTES))
    if (
        not all(matches)
        or max(written) > DAY_MINUTES
        or edges[-1] - edges[0] > DAY_MINUTES
        or (edges[-2] > DAY_MINUTES and edges[0] < EVENING)
    ):
        raise InputError(
            f"--hours {text}: give sessions in order and within 24 hours, like 09:30-11:30,13:00-15:00. "
            "A night session comes first, like 21:00-02:30,09:00-15:00."
        )
    evening_before = DAY_MINUTES if edges[-1] > DAY_MINUTES and edges[0] >= EVENING else 0
    return [(start - evening_before, end - evening_before) for start, end in zip(edges[::2], edges[1::2])]


def utc_offsets(days: np.ndarray, zone: str) -> np.ndarray:
    """The zone's offset from UTC in minutes, at noon UTC on each of the days."""
    noon = pd.DatetimeIndex((np.asarray(days, np.int64) * DAY_SECONDS + DAY_SECONDS // 2).astype("datetime64[s]"))
    return np.asarray((noon.tz_localize("UTC").tz_convert(zone).tz_localize(None) - noon) // pd.Timedelta(1, "min"))
