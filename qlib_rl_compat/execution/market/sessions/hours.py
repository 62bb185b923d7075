"""Working out the trading day: bar size, sessions, and whether a bar is stamped at its start or its end."""

from __future__ import annotations

import dataclasses
import math
from typing import Mapping

import numpy as np

from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, Sessions, hours_text, parse_hours, time_text
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import ReadingOptions
from qlib_rl_compat.execution.market.sessions.intraday_profile import CoveredHours, IntradayProfile, find_auctions
from qlib_rl_compat.execution.market.sessions.time_zones import check_clock, check_hours_fit
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

# Bars of 30 minutes or more have round times under either stamp, and then well-known hours decide.
WELL_KNOWN = (
    "09:30-11:30,13:00-15:00",
    "09:30-12:00,13:00-16:00",
    "09:00-11:30,12:30-15:00",
    "09:00-11:30,12:30-15:30",
    "09:30-16:00",
    "08:00-16:30",
    "09:00-17:30",
    "18:00-17:00",
    *(f"21:00-{close},09:00-11:30,13:30-15:00" for close in ("23:00", "01:00", "02:30")),
)


FEWEST_BARS = 4
USUAL_STEP = 30  # minutes


def find_trading_day(
    bars: Bars, options: ReadingOptions, exchange: ExchangeCalendar | None, hours: Sessions | None, step: int | None
) -> TradingDay:
    """The trading day of the bars, to whose notes it adds what it assumed.

    The user's `hours` and `step` are worked out if they are None. Raises InputError if the bars do not fit them or
    the exchange, or can be read in two ways.
    """
    source, size = _bar_sizes(bars, options.bar_size)
    check_clock(bars, options, hours is not None)
    official = None
    if exchange is not None:
        exchange.load(int(bars.stamp.min()) // DAY_SECONDS, int(bars.stamp.max()) // DAY_SECONDS)
        official = _in_whole_bars(exchange.usual_hours, source)
    sessions = hours or official
    profile = IntradayProfile(bars, source)
    stamp = "start" if bars.are_trades else options.stamp
    lunch_break = None if stamp == "start" else _misplaced_lunch_break(profile, sessions)
    if lunch_break:
        move_last_morning_bar(bars, lunch_break)
        profile = IntradayProfile(bars, source)
    if exchange is not None and hours is None:
        _check_grid(exchange, profile)
    readings = {name: profile.coverage(name) for name in ("start", "end")}
    assumed = False
    if stamp is None:
        stamp, assumed = _find_stamp(profile, readings, hours, official)
    sessions = sessions or _hours_covered(bars, readings[stamp])

    named = exchange.hours_text() if exchange and not hours else f"The hours {hours_text(sessions)}"
    if any((end - start) % size for start, end in sessions):
        raise InputError(f"{named} do not divide into bars of {size} minutes. Set --hours or --bar-size.")
    if sum(end - start for start, end in sessions) < FEWEST_BARS * size:
        fix = "Use shorter bars, or set --hours."
        raise InputError(f"{named} hold fewer than {FEWEST_BARS} bars of {size} minutes. {fix}")
    own_hours = [readings[stamp].rounded, readings[stamp].regular]
    if exchange is not None:
        own_hours.append(exchange.usual_hours)
    own_edges = {edge for each in own_hours for session in each for edge in session}
    auctions = find_auctions(profile, sessions, stamp, own_edges, bars.notes)
    day = TradingDay(sessions, size, source, stamp, assumed, _step_minutes(sessions, size, step), auctions)
    inside = day.locate(np.arange(DAY_SECONDS))[1] >= 0
    share = share_of(profile.volume, inside)
    day = dataclasses.replace(day, lunch_break=lunch_break, volume_in_hours=share, trust_prices=options.trust_prices)
    check_hours_fit(bars, day, exchange, hours_are_given=hours is not None)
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


def _bar_sizes(bars: Bars, bar_size: int | None) -> tuple[int, int]:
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
    gaps = bars.gaps_within_days()
    if not len(gaps):
        raise InputError(
            "No symbol has two bars on one day, but order execution needs intraday bars. "
            "If the time of day has a column of its own, pass --column time=NAME."
        )
    counts = np.bincount(gaps)
    return int(np.argmax(counts >= counts.max() / 2))


def _in_whole_bars(sessions: Sessions, source: int) -> Sessions:
    """The sessions, lengthened to whole bars of `source` seconds: hourly bars of 09:30-16:00 end with a short one."""
    size = math.ceil(source / 60)
    return [(start, end + (start - end) % size) for start, end in sessions]


def _misplaced_lunch_break(profile: IntradayProfile, given: Sessions | None) -> tuple[int, int] | None:
    """The lunch break, if the bar that ends at its start is stamped with its end, as in TongDaXin's files."""
    seen, width = profile.coverage("end").sessions, profile.width
    if len(seen) != 2:
        return None
    (opening, noon), (afternoon, closing) = seen
    start, end = noon + width, afternoon + width
    moved = [(opening, start), (end, closing)]
    is_round = width < 15 and not any(edge % 30 for edge in (opening, start, end, closing))
    at_end, after_it = (profile.bars[(end * 60 + seconds) % DAY_SECONDS] for seconds in (0, profile.source))
    is_extra = after_it >= at_end / 2  # Otherwise it is the afternoon's first.
    return (start, end) if is_extra and (is_round or moved == given or hours_text(moved) in WELL_KNOWN) else None


def move_last_morning_bar(bars: Bars, lunch_break: tuple[int, int]) -> None:
    """Restamp the bars that carry the end of the lunch break with its start, and add a note."""
    start, end = lunch_break
    is_late = bars.stamp % DAY_SECONDS == end * 60
    bars.stamp[is_late] -= (end - start) * 60
    if is_late.any():
        bars.notes.append(
            f"Took the bars stamped {time_text(end)} for the morning's last, which ends at {time_text(start)}."
        )


def _hours_covered(bars: Bars, coverage: CoveredHours) -> Sessions:
    """The hours of bars that come with none: those that they cover, without clear extended hours."""
    covered, busy = coverage.rounded, coverage.regular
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


def _check_grid(exchange: ExchangeCalendar, profile: IntradayProfile) -> None:
    """Refuse bars that straddle the exchange's opening, as hourly bars on the hour do in New York."""
    sessions = _in_whole_bars(exchange.usual_hours, profile.source)
    within = np.concatenate([np.arange(start * 60, end * 60 + 1) for start, end in sessions]) % DAY_SECONDS
    edges = np.concatenate([np.arange(start * 60, end * 60 + 1, profile.source) for start, end in sessions])
    if profile.source > 60 and profile.bars[edges % DAY_SECONDS].sum() < profile.bars[within].sum() / 2:
        raise InputError(f"The bars do not line up with {exchange.hours_text()}. Use shorter bars, or pass --hours.")


def _step_minutes(sessions: Sessions, size: int, chosen: int | None) -> int:
    """The minutes between decisions: about 30, and if possible a round time that divides each session."""
    lengths = [end - start for start, end in sessions]
    possible = range(size, sum(lengths) // 2 + 1, size)
    if chosen is not None and chosen not in possible:
        raise InputError(f"--step {chosen}: use a multiple of {size} minutes from {possible[0]} to {possible[-1]}.")

    def awkwardness(step: int) -> tuple[bool, bool, int]:
        is_near = USUAL_STEP / 2 <= step <= USUAL_STEP * 1.5
        divides = not any(length % step for length in lengths)
        return step % 5 != 0, not (is_near and divides), abs(step - USUAL_STEP)

    return chosen or min(possible[1:], key=awkwardness)  # Stock Qlib's backtest needs two bars in a step.


def _find_stamp(
    profile: IntradayProfile, readings: Mapping[str, CoveredHours], chosen: Sessions | None, official: Sessions | None
) -> tuple[str, bool]:
    """Return "start" or "end", and whether that is only assumed.

    `readings` are the hours that the bars cover under each stamp. `chosen` are the user's hours, and `official` the
    exchange's. Raises InputError if the sessions do not settle it.
    """
    start, end = readings["start"], readings["end"]
    if start.sessions == end.sessions:  # A market that never closes has no edges to tell by.
        return "start", True
    lead, sessions = _compare_stamps(start, end, chosen, official)
    opening = sessions[0][0] * 60 % DAY_SECONDS
    has_first_bar = _is_full_bar(profile, opening)
    is_usual = profile.traded[opening] >= profile.traded[opening + profile.source] / 2
    if lead > 0 and (has_first_bar or not start.thin_share):
        return "start", False

    # No bar ends at an opening, except an auction. That comes every day, and only a lunch break can confirm it.
    is_unexplained = has_first_bar and not (is_usual and len(sessions) > 1)
    for (_, closing), (reopening, _) in zip(sessions, sessions[1:]):
        is_unexplained |= _is_full_bar(profile, closing * 60) and _is_full_bar(profile, reopening * 60)
    if lead < 0 and not is_unexplained:
        return "end", False

    # Many feeds add a bar at the close. The one at the opening is no auction if it has more than one price.
    has_range = profile.ranged[opening] >= profile.traded[opening] / 2
    # Where long bars have round times either way, only known hours show that those are the opening and the close.
    are_edges = profile.width < 15 or sessions in (chosen, official) or hours_text(sessions) in WELL_KNOWN
    if has_first_bar and is_usual and has_range and are_edges and len(sessions) == 1:
        return "start", True
    raise InputError(
        f"The sessions do not show whether a bar's time is its start, which gives the hours {hours_text(start.busy)}, "
        f"or its end, which gives {hours_text(end.busy)}. Pass --stamp start or --stamp end."
    )


def _compare_stamps(
    start: CoveredHours, end: CoveredHours, chosen: Sessions | None, official: Sessions | None
) -> tuple[int, Sessions]:
    """By how much start stamps fit better than end stamps, and the likeliest sessions."""
    for known in ([chosen], [official] if official else [*map(parse_hours, WELL_KNOWN)]):
        by_start, by_end = ([hours for hours in (each.sessions, each.busy) if hours in known] for each in (start, end))
        if bool(by_start) != bool(by_end):
            return (1, by_start[-1]) if by_start else (-1, by_end[-1])
    official_edges = {edge for session in official or () for edge in session}

    def roundness(edge: int) -> tuple[bool, int]:
        return edge in official_edges, sum(edge % unit == 0 for unit in (5, 15, 30))

    def edges(sessions: Sessions) -> list[int]:
        """Vendors are least careful around breaks, so the day's opening and close count twice."""
        return [sessions[0][0], sessions[-1][1], *(edge for session in sessions for edge in session)]

    pairs = [*zip(edges(start.sessions), edges(end.sessions)), *zip(edges(start.busy), edges(end.busy))]
    lead = sum((roundness(a) > roundness(b)) - (roundness(a) < roundness(b)) for a, b in pairs)
    likeliest = [
        (max(end_open, start_open, key=roundness), max(end_close, start_close, key=roundness))
        for (end_open, end_close), (start_open, start_close) in zip(end.regular, start.regular)
    ]
    return lead, likeliest or end.busy


def _is_full_bar(profile: IntradayProfile, second: int) -> bool:
    """Whether the bars with this stamp are no rarity, and have half the volume of their busier neighbour."""
    own, *neighbours = ((second + step * profile.source) % DAY_SECONDS for step in (0, -1, 1))
    other = max(neighbours, key=profile.volume.__getitem__)
    count, other_count = profile.traded[[own, other]]
    return bool(count > other_count / 10 and profile.volume[own] * other_count >= profile.volume[other] * count / 2)
