"""Whether a bar's time names its start or its end. The wrong choice moves every bar."""

from __future__ import annotations

from typing import Mapping, Sequence

from qlib_rl_compat.execution.market.activity import Activity, Coverage
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, Sessions, hours_text
from qlib_rl_compat.execution.market.errors import InputError


def find_stamp(activity: Activity, readings: Mapping[str, Coverage], known: Sequence[Sessions]) -> tuple[str, bool]:
    """Return "start" or "end", and whether that is only assumed.

    `readings` are the hours that the bars cover under each stamp, and `known` are hours that they may have, best
    first. Raises InputError if the sessions do not settle it.
    """
    start, end = readings["start"], readings["end"]
    if start.sessions == end.sessions:  # A market that never closes has no edges to tell by.
        return "start", True
    lead, sessions = _compare(start, end, known)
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
    if has_first_bar and is_usual and has_range and sessions[0][0] != end.busy[0][0] and len(sessions) == 1:
        return "start", True
    raise InputError(
        f"The sessions do not show whether a bar's time is its start, which gives the hours {hours_text(start.busy)}, "
        f"or its end, which gives {hours_text(end.busy)}. Pass --stamp start or --stamp end."
    )


def _compare(start: Coverage, end: Coverage, known: Sequence[Sessions]) -> tuple[int, Sessions]:
    """By how much start stamps fit better than end stamps, and the likeliest sessions."""
    for hours in known:
        if lead := (hours in (start.sessions, start.busy)) - (hours in (end.sessions, end.busy)):
            return lead, hours
    stated = {edge for session in known[0] for edge in session} if len(known) == 1 else set()

    def roundness(edge: int) -> tuple[int, bool]:
        return sum(edge % unit == 0 for unit in (5, 15, 30)), edge in stated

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
