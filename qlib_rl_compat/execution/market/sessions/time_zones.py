"""Whether the bars' times are on the exchange's clock. On another, they trade hours before or after the sessions."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, hours_text, utc_offsets
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import ReadingOptions
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

SHIFTED = "its hours are shifted by one, as between two changes to daylight saving (--source-timezone, --timezone)"
TIME_ZONE_SHIFTS = [minutes for minutes in range(-720, 720, 30) if abs(minutes) >= 60]
FEWEST_OUTSIDE = 5  # A few prints outside the sessions prove nothing.
# A zone for each set of dates on which clocks change.
DAYLIGHT_SAVING = ("America/New_York", "Europe/London", "Australia/Sydney", "Pacific/Auckland", "America/Santiago")


def check_clock(bars: Bars, options: ReadingOptions, hours_are_given: bool) -> None:
    """Say which clock the times are taken to be on, and refuse one on which the days do not line up."""
    target, source = options.timezone, options.source_timezone
    unknown = bars.has_unmarked_times and not source
    if not target and bars.offsets and max(bars.offsets) - min(bars.offsets) > 3600:
        raise InputError("The times are in several time zones. Name the exchange's with --timezone or --exchange.")
    if not target and bars.offsets == {0}:
        bars.notes.append("Times are in UTC. For the exchange's own clock, pass --timezone or --exchange.")
    if target and unknown:
        bars.notes.append(
            f"Times that name no offset from UTC were not converted: they are taken to be in the time zone {target} "
            "already. If they are not, pass --source-timezone."
        )
    if source and not bars.has_unmarked_times:
        bars.notes.append("--source-timezone has no effect, since every time has its own offset.")
    if source and not target:
        bars.notes.append(f"Times stay in {source}. To convert them, pass --timezone or --exchange too.")
    if _moves_with_daylight_saving(bars):
        cause = "On the clock that the times are read in, the trading hours move by an hour with daylight saving."
        if hours_are_given or (target and not unknown):
            bars.notes.append(f"{cause} Check --timezone and --source-timezone.")
            return
        fixes = []
        if unknown:
            fixes.append("their own time zone, as with --source-timezone UTC")
        if not target:
            fixes.append("the exchange's time zone, as with --timezone America/New_York or --exchange XNYS")
        raise InputError(f"{cause} Name {', and '.join(fixes)}. If the hours really move, choose them with --hours.")


def _moves_with_daylight_saving(bars: Bars) -> bool:
    """Whether summer and winter days look more alike once one kind is moved by an hour."""
    traded = bars.stamp[bars.values[:, VOLUME] > 0] // 1800
    if not len(traded):
        return False
    first, last = int(traded.min()) // 48, int(traded.max()) // 48
    traded -= first * 48
    half_hours = np.bincount(traded, minlength=(last - first + 1) * 48).reshape(-1, 48)
    for zone in DAYLIGHT_SAVING:
        offsets = utc_offsets(np.arange(first, last + 1), zone)
        summer, winter = (
            half_hours[is_it].sum(axis=0) for is_it in (offsets > offsets.min(), offsets == offsets.min())
        )
        if summer.any() and winter.any():
            as_is, earlier, later = (
                np.abs(np.roll(summer, shift) / summer.sum() - winter / winter.sum()).sum() for shift in (0, -2, 2)
            )
            if as_is > 0.05 and min(earlier, later) < 0.6 * as_is:
                return True
    return False


def check_hours_fit(bars: Bars, day: TradingDay, exchange: ExchangeCalendar | None, hours_are_given: bool) -> None:
    """Refuse bars that trade hours before or after the sessions. If the user chose those, only say so."""
    hours = f"the hours {hours_text(day.sessions)}" if hours_are_given or not exchange else exchange.hours_text()
    fix = "If the times are on another clock, name its time zone with --source-timezone"
    if not bars.has_unmarked_times:
        fix = "If the times' offset from UTC is wrong, remove it and name their real clock with --source-timezone"
    fix += "." if exchange else ", and the exchange's with --timezone."
    causes = [
        f"{symbol} trades {abs(late) / 60:g} h {'later' if late > 0 else 'earlier'} than {hours}"
        for symbol, rows in bars.by_symbol()
        if (late := _minutes_late(bars.stamp[rows], bars.values[rows, VOLUME], day, TIME_ZONE_SHIFTS))
    ]
    if exchange and not hours_are_given and day.volume_in_hours < 0.5:
        causes.insert(0, f"Most of the volume lies outside {hours}")
    if causes and not hours_are_given:
        raise InputError(f"{causes[0]}. {fix} To trade other hours, pass --hours.")
    bars.notes += [f"{cause}. {fix}" for cause in causes[:3]]


def shifted_days(bars: Bars, day: TradingDay, options: ReadingOptions) -> set[int]:
    """The days that the market trades an hour early or late, because America and Europe change clocks on other dates.

    Each such stretch of one to three weeks is judged as a whole, and by its own bars alone. There are none where the
    times have an offset, are converted from a named zone, or are in a zone without daylight saving.
    """
    if not bars.has_unmarked_times or (options.timezone and options.source_timezone):
        return set()
    dates = day.since_origin(bars.stamp)[0]
    zone = options.timezone or options.source_timezone
    if zone and len(set(utc_offsets(np.arange(dates.min() - 90, dates.max() + 90, 30), zone))) == 1:
        return set()
    between, shifted = between_clock_changes(range(dates.min(), dates.max() + 1)), set()
    for stretch in filter(len, np.split(between, np.flatnonzero(np.diff(between) > 1) + 1)):
        rows = (dates >= stretch[0]) & (dates <= stretch[-1])
        if _minutes_late(bars.stamp[rows], bars.values[rows, VOLUME], day, (-60, 60)):
            shifted.update(stretch.tolist())
    return shifted


def between_clock_changes(span: range) -> np.ndarray:
    """Those of the days on which only one of America and Europe has daylight saving."""
    days = np.array(span, np.int64)
    return np.asarray(days[utc_offsets(days, "Europe/London") - utc_offsets(days, "America/New_York") != 5 * 60])


def _minutes_late(stamps: np.ndarray, volume: np.ndarray, day: TradingDay, shifts: Sequence[int]) -> int:
    """The one of `shifts` by which the bars trade later than the sessions, or 0.

    Moving the sessions so far must take in full trading, and give up hardly any. Each date has the same weight,
    so one day's news in extended hours does not decide.
    """
    stamps, volume = stamps[volume > 0], volume[volume > 0]
    inside = day.locate(np.arange(DAY_MINUTES) * 60)[1] >= 0
    minute = stamps % DAY_SECONDS // 60
    if (~inside[minute]).sum() < FEWEST_OUTSIDE:
        return 0
    dates, date = np.unique(day.since_origin(stamps)[0], return_inverse=True)
    share = np.bincount(minute, volume / np.bincount(date, volume)[date], DAY_MINUTES) / len(dates)
    shift = max(shifts, key=lambda minutes: share[np.roll(inside, minutes)].sum())
    moved = np.roll(inside, shift)
    gained, lost = moved & ~inside, inside & ~moved
    is_full = share[gained].sum() > 0.4 * gained.sum() / inside.sum()
    return shift if is_full and share[lost].sum() < share[gained].sum() / 5 else 0
