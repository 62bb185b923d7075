"""Whether a bar's time names its start or its end. The wrong choice moves every bar."""

from __future__ import annotations

from typing import Mapping

from qlib_rl_compat.execution.market.activity import Activity, Coverage
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, Sessions, hours_text, parse_hours
from qlib_rl_compat.execution.market.errors import InputError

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


def find_stamp(
    activity: Activity, readings: Mapping[str, Coverage], chosen: Sessions | None, official: Sessions | None
) -> tuple[str, bool]:
    """Return "start" or "end", and whether that is only assumed.

    `readings` are the hours that the bars cover under each stamp. `chosen` are the user's hours, and `official` the
    exchange's. Raises InputError if the sessions do not settle it.
    """
    start, end = readings["start"], readings["end"]
    if start.sessions == end.sessions:  # A market that never closes has no edges to tell by.
        return "start", True
    lead, sessions = _compare(start, end, chosen, official)
    opening = sessions[0][0] * 60 % DAY_SECONDS
    has_first_bar = _is_full_bar(activity, opening)
    is_usual = activity.traded[opening] >= activity.traded[opening + activity.source] / 2
    if lead > 0 and (has_first_bar or not start.thin_share):
        return "start", False

    # No bar ends at an opening, except an auction. That comes every day, and only a lunch break can confirm it.
    is_unexplained = has_first_bar and not (is_usual and len(sessions) > 1)
    for (_, closing), (reopening, _) in zip(sessions, sessions[1:]):
        is_unexplained |= _is_full_bar(activity, closing * 60) and _is_full_bar(activity, reopening * 60)
    if lead < 0 and not is_unexplained:
        return "end", False

    # Many feeds add a bar at the close. The one at the opening is no auction if it has more than one price.
    has_range = activity.ranged[opening] >= activity.traded[opening] / 2
    # Where long bars have round times either way, only known hours show that those are the opening and the close.
    are_edges = activity.width < 15 or sessions in (chosen, official) or hours_text(sessions) in WELL_KNOWN
    if has_first_bar and is_usual and has_range and are_edges and len(sessions) == 1:
        return "start", True
    raise InputError(
        f"The sessions do not show whether a bar's time is its start, which gives the hours {hours_text(start.busy)}, "
        f"or its end, which gives {hours_text(end.busy)}. Pass --stamp start or --stamp end."
    )


def _compare(
    start: Coverage, end: Coverage, chosen: Sessions | None, official: Sessions | None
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


def _is_full_bar(activity: Activity, second: int) -> bool:
    """Whether the bars with this stamp are no rarity, and have half the volume of their busier neighbour."""
    own, *neighbours = ((second + step * activity.source) % DAY_SECONDS for step in (0, -1, 1))
    other = max(neighbours, key=activity.volume.__getitem__)
    count, other_count = activity.traded[[own, other]]
    return bool(count > other_count / 10 and activity.volume[own] * other_count >= activity.volume[other] * count / 2)
