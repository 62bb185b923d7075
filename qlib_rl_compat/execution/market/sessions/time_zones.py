"""Bars that trade whole hours before or after the sessions, because their times are on another clock."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, utc_offsets
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

SHIFTED = "its hours are shifted by one, as between two changes to daylight saving (--source-timezone, --timezone)"
TIME_ZONE_SHIFTS = [minutes for minutes in range(-720, 720, 30) if abs(minutes) >= 60]
FEWEST_BARS = 5  # A few prints outside the sessions prove nothing.


def minutes_late(stamps: np.ndarray, volume: np.ndarray, day: TradingDay, shifts: Sequence[int]) -> int:
    """The one of `shifts` by which the bars trade later than the sessions, or 0.

    Moving the sessions so far must take in full trading, and give up hardly any. Each date has the same weight,
    so one day's news in extended hours does not decide.
    """
    stamps, volume = stamps[volume > 0], volume[volume > 0]
    inside = day.locate(np.arange(DAY_MINUTES) * 60)[1] >= 0
    minute = stamps % DAY_SECONDS // 60
    if (~inside[minute]).sum() < FEWEST_BARS:
        return 0
    dates, date = np.unique(day.since_origin(stamps)[0], return_inverse=True)
    share = np.bincount(minute, volume / np.bincount(date, volume)[date], DAY_MINUTES) / len(dates)
    shift = max(shifts, key=lambda minutes: share[np.roll(inside, minutes)].sum())
    moved = np.roll(inside, shift)
    gained, lost = moved & ~inside, inside & ~moved
    is_full = share[gained].sum() > 0.4 * gained.sum() / inside.sum()
    return shift if is_full and share[lost].sum() < share[gained].sum() / 5 else 0


def shifted_days(bars: Bars, day: TradingDay) -> set[int]:
    """The days that the market trades an hour early or late, because America and Europe change clocks on other dates.

    Each such stretch of one to three weeks is judged as a whole, and by its own bars alone.
    """
    if not bars.may_shift:
        return set()
    dates = day.since_origin(bars.stamp)[0]
    span = np.arange(dates.min(), dates.max() + 1)
    between = span[utc_offsets(span, "Europe/London") - utc_offsets(span, "America/New_York") != 5 * 60]
    shifted = set()
    for stretch in filter(len, np.split(between, np.flatnonzero(np.diff(between) > 1) + 1)):
        rows = (dates >= stretch[0]) & (dates <= stretch[-1])
        if minutes_late(bars.stamp[rows], bars.values[rows, VOLUME], day, (-60, 60)):
            shifted.update(stretch.tolist())
    return shifted
