"""Working out the trading day: bar size, sessions, and whether a bar is stamped at its start or its end."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from qlib_rl_compat.execution.market import auctions
from qlib_rl_compat.execution.market.activity import Activity, Coverage, moves_with_daylight_saving
from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, Sessions, clock, hours_text
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.exchange import Exchange
from qlib_rl_compat.execution.market.options import Options
from qlib_rl_compat.execution.market.trading_day import TradingDay

FEWEST_BARS = 4
USUAL_STEP = 30  # minutes
# Bars of 30 minutes or more have round times under either stamp, and then well-known hours decide.
WELL_KNOWN = (
    "09:30-11:30,13:00-15:00",
    "09:30-12:00,13:00-16:00",
    "09:00-11:30,12:30-15:00",
    "09:00-11:30,12:30-15:30",
    "09:30-16:00",
    "08:00-16:30",
    "09:00-17:30",
)


def find_trading_day(
    bars: Bars, options: Options, exchange: Exchange | None, hours: Sessions | None, stamp: str | None, step: int | None
) -> TradingDay:
    """Work out from the bars whatever is not given, and add to their notes what they suggest."""
    source, size = _sizes(bars, options.bar_size)
    check_clock(bars, options, hours is not None)
    sessions = hours
    if exchange is not None:
        exchange.load(int(bars.stamp.min()) // DAY_SECONDS, int(bars.stamp.max()) // DAY_SECONDS)
        sessions = hours or _in_whole_bars(exchange.usual_hours, source)
    activity = Activity(bars, source)
    if bars.are_trades:
        stamp = "start"
    lunch_break = None if stamp == "start" else _misplaced_lunch_break(activity, sessions)
    if lunch_break:
        move_last_morning_bar(bars, lunch_break)
        activity = Activity(bars, source)
    readings = {name: activity.coverage(name) for name in ("start", "end")}
    scores = {
        name: (sessions in (found.sessions, found.busy), _plausibility(found.sessions) + _plausibility(found.busy))
        for name, found in readings.items()
    }
    assumed = stamp is None and scores["start"] == scores["end"]
    stamp = stamp or max(scores, key=scores.__getitem__)
    sessions = sessions or _inferred(bars, readings[stamp], source, stamp)

    if any((end - start) % size for start, end in sessions):
        raise InputError(
            f"The hours {hours_text(sessions)} do not divide into bars of {size} minutes. Set --hours or --bar-size."
        )
    if sum(end - start for start, end in sessions) < FEWEST_BARS * size:
        raise InputError(
            f"The hours {hours_text(sessions)} hold fewer than {FEWEST_BARS} bars of {size} minutes. "
            "Use shorter bars, or set --hours."
        )
    own_hours = [
        _rounded(readings[stamp], readings[stamp].sessions, source, stamp),
        _regular(readings[stamp], source, stamp),
    ]
    if exchange is not None:
        own_hours.append(exchange.usual_hours)
    own_edges = {edge for each in own_hours for session in each for edge in session}
    found = auctions.find_auctions(activity, sessions, stamp, own_edges)
    bars.notes += auctions.notes(found, sessions, activity.volume.sum())
    day = TradingDay(
        sessions,
        size,
        source,
        stamp,
        assumed,
        _step(sessions, size, step),
        auctions={edge: auction.seconds for edge, auction in found.items()},
        close_is_followed=sessions[-1][1] in found and found[sessions[-1][1]].is_followed,
        lunch_break=lunch_break,
        trust_prices=options.trust_prices,
    )
    inside = day.locate(np.arange(DAY_SECONDS))[1] >= 0
    day = dataclasses.replace(day, volume_in_hours=share_of(activity.volume, inside))
    if exchange is not None and hours is None:
        _check_against(exchange, day, activity, inside)
    if day.clock_shift:
        whose = "the day that follows" if day.clock_shift > 0 else "the day on which it starts"
        bars.notes.append(
            f"The night session belongs to {whose} (--hours). Qlib needs a trading day within one date, "
            f"so its files hold times moved by {day.clock_shift:+d} minutes."
        )
    return day


def share_of(volume: np.ndarray, chosen: np.ndarray) -> float:
    """The chosen part of the volume; all, if there is none."""
    return float(volume[chosen].sum() / volume.sum()) if volume.any() else 1.0


def _sizes(bars: Bars, bar_size: int | None) -> tuple[int, int]:
    """Seconds in the input's bars, and minutes in the project's."""
    source = 60 if bars.are_trades else source_seconds(bars)
    if bar_size is None and source % 60:
        raise InputError(f"The bars are {source} seconds apart. Merge them into whole minutes, as with --bar-size 1.")
    size = bar_size or source // 60
    if size * 60 < source:
        # Thinly traded stocks have more gaps than bars, but only if some bars are that close.
        if not (np.diff(bars.stamp) == size * 60).any():
            raise InputError(f"--bar-size {size}: the bars are {source / 60:g} minutes long, and cannot be split.")
        source = size * 60
    if size * 60 % source:
        raise InputError(f"--bar-size {size}: that is not a multiple of the bars' own {source / 60:g} minutes.")
    return source, size


def source_seconds(bars: Bars) -> int:
    """The shortest of the common distances between neighbouring bars. Thin stocks have many longer ones."""
    gaps = np.diff(bars.stamp)[bars.symbol[1:] == bars.symbol[:-1]]
    gaps = gaps[gaps < DAY_SECONDS // 2]
    if not len(gaps):
        raise InputError(
            "No symbol has two bars on one day, but order execution needs intraday bars. "
            "If the time of day has a column of its own, pass --column time=NAME."
        )
    counts = np.bincount(gaps)
    return int(np.argmax(counts >= counts.max() / 2))


def check_clock(bars: Bars, options: Options, hours_are_given: bool) -> None:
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
    if moves_with_daylight_saving(bars):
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


def _in_whole_bars(sessions: Sessions, source: int) -> Sessions:
    """A vendor's last hourly bar of 09:30-16:00 is a short one."""
    size = math.ceil(source / 60)
    return [(start, end + (start - end) % size) for start, end in sessions]


def _misplaced_lunch_break(activity: Activity, given: Sessions | None) -> tuple[int, int] | None:
    """The lunch break, if the bar that ends at its start is stamped with its end, as in TongDaXin's files."""
    seen, width = activity.coverage("end").sessions, activity.width
    if len(seen) != 2:
        return None
    (opening, noon), (afternoon, closing) = seen
    start, end = noon + width, afternoon + width
    moved = [(opening, start), (end, closing)]
    is_round = width < 15 and opening % 30 == start % 30 == end % 30 == 0
    at_end, after_it = (activity.bars[(end * 60 + seconds) % DAY_SECONDS] for seconds in (0, activity.source))
    is_extra = after_it >= at_end / 2  # Otherwise it is the afternoon's first.
    return (start, end) if is_extra and (is_round or moved == given or hours_text(moved) in WELL_KNOWN) else None


def move_last_morning_bar(bars: Bars, lunch_break: tuple[int, int]) -> None:
    """From the end of the break to its start."""
    start, end = lunch_break
    is_late = bars.stamp % DAY_SECONDS == end * 60
    bars.stamp[is_late] -= (end - start) * 60
    if is_late.any():
        bars.notes.append(f"Took the bars stamped {clock(end)} for the morning's last, which ends at {clock(start)}.")


def _regular(coverage: Coverage, source: int, stamp: str) -> Sessions:
    """The hours without extended ones, whose minutes next to the open and the close may be busy too."""
    busy = _rounded(coverage, coverage.busy, source, stamp)
    if not (coverage.thin_share and busy):
        return busy
    opening, closing = busy[0][0], busy[-1][1]
    if opening % 30 >= 25:
        opening += 30 - opening % 30
    if closing % 30 <= 5:
        closing -= closing % 30
    return [(max(start, opening), min(end, closing)) for start, end in busy if start < closing and end > opening]


def _inferred(bars: Bars, coverage: Coverage, source: int, stamp: str) -> Sessions:
    covered, busy = _rounded(coverage, coverage.sessions, source, stamp), _regular(coverage, source, stamp)
    if coverage.is_padded:
        bars.notes.append("Some hours are padded with bars that have no volume, and are not trading hours (--hours).")
    if not coverage.thin_share or not busy:
        return covered
    is_clear = busy[0][0] % 30 == busy[-1][1] % 30 == 0 and coverage.thin_share < 0.1
    bars.notes.append(
        f"The bars cover {hours_text(covered)}, with only {coverage.thin_share:.1%} of the volume outside "
        f"{hours_text(busy)}. That suggests extended hours, which are {'left out' if is_clear else 'included'} "
        "(--exchange, --hours)."
    )
    return busy if is_clear else covered


def _check_against(exchange: Exchange, day: TradingDay, activity: Activity, inside: np.ndarray) -> None:
    hours = f"{exchange.name}'s hours, {hours_text(day.sessions)} in {exchange.timezone}"
    if day.volume_in_hours < 0.5:
        raise InputError(
            f"Most of the volume lies outside {hours}. If the times are on another clock, name its time zone with "
            "--source-timezone. To trade other hours, pass --hours."
        )
    edges = day.minutes[:, None] * 60 + np.arange(0, day.bar_size * 60 + 1, day.source_seconds)
    if (
        day.source_seconds > 60
        and activity.bars[np.unique(edges % DAY_SECONDS)].sum() < activity.bars[inside].sum() / 2
    ):
        raise InputError(f"The bars do not line up with {hours}. Use shorter bars, or pass --hours.")


def _plausibility(sessions: Sessions) -> int:
    """Exchanges open and close at round times. Vendors are least careful around breaks, so those count less."""
    edges = [sessions[0][0], sessions[-1][1], *(edge for session in sessions for edge in session)]
    roundness = sum(edge % unit == 0 for edge in edges for unit in (5, 15, 30))
    return 2 * roundness + (hours_text(sessions) in WELL_KNOWN)


def _rounded(coverage: Coverage, sessions: Sessions, source: int, stamp: str) -> Sessions:
    """Vendors add a bar for an auction or lose a session's last one, which makes 09:30 read as 09:29."""
    if source <= 60:
        opening = closing = (-1, 1)
    elif source == 300:  # Five minutes off may be the truth, except on the side where an auction is stamped.
        opening, closing = ((5, 0), (0, 0)) if stamp == "end" else ((0, 0), (-5, 0))
        closing = (0, 0) if coverage.has_late_auction else closing
    else:
        return sessions

    def snap(edge: int, shifts: tuple[int, int]) -> int:
        return next((edge + shift for shift in shifts if (edge + shift) % 15 == 0), edge)

    snapped = [(snap(start, opening), snap(end, closing)) for start, end in sessions]
    return [(start, end) for start, end in snapped if start < end]


def _step(sessions: Sessions, size: int, chosen: int | None) -> int:
    """About half an hour, and if possible a round time that divides each session."""
    lengths = [end - start for start, end in sessions]
    possible = range(size, sum(lengths) // 2 + 1, size)
    if chosen is not None and chosen not in possible:
        raise InputError(f"--step {chosen}: use a multiple of {size} minutes from {possible[0]} to {possible[-1]}.")

    def awkwardness(step: int) -> tuple[bool, bool, int]:
        is_near = USUAL_STEP / 2 <= step <= USUAL_STEP * 1.5
        divides = not any(length % step for length in lengths)
        return step % 5 != 0, not (is_near and divides), abs(step - USUAL_STEP)

    return chosen or min(possible[1:], key=awkwardness)  # Stock Qlib's backtest needs two bars in a step.
