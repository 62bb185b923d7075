"""Auctions just outside the sessions, which join the bar beside them."""

from __future__ import annotations

import math
from typing import Collection, NamedTuple

import numpy as np

from qlib_rl_compat.execution.market.activity import LONGEST_PAUSE, Activity
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, HOUR_SECONDS, MINUTES, Sessions, clock


class Auction(NamedTuple):
    """What trades just before an opening or after a closing."""

    seconds: int
    """How far it reaches from that edge."""
    volume: float


def find_auctions(activity: Activity, sessions: Sessions, stamp: str, own_edges: Collection[int]) -> dict[int, Auction]:
    """By the minute of the edge. Only `own_edges` are the market's; beyond one that the user chose, trading goes on."""
    slot = max(activity.source, 60)
    volume, traded = (np.roll(each, -(stamp == "end")) for each in (activity.volume, activity.traded))
    inside = np.concatenate([np.arange(start * 60, end * 60) for start, end in sessions]) % DAY_SECONDS
    usual_volume, usual_traded = (each[inside].mean() * slot for each in (volume, traded))
    found = {}
    for number, (_, closing) in enumerate(sessions):
        opening = sessions[(number + 1) % len(sessions)][0]
        slots = min((opening - closing) % MINUTES * 60 // slot, max(HOUR_SECONDS // slot, 3))
        outward = np.arange(slots * slot).reshape(slots, slot)
        for edge, seconds in ((closing, closing * 60 + outward), (opening, opening * 60 - 1 - outward)):
            if not slots or edge not in own_edges:
                continue
            volumes, counts = (each[seconds % DAY_SECONDS].sum(axis=1) for each in (volume, traded))
            is_followed = slots >= 3 and bool(np.median(counts) > usual_traded / 10)
            if is_followed and edge == opening:
                continue
            # An auction comes every day. A few days' news after hours can average as much volume.
            regular = np.where(counts >= usual_traded / 4, volumes, 0)
            reach = _reach(regular / (usual_volume or 1), math.ceil(LONGEST_PAUSE * 60 / slot), is_followed)
            is_stamped_on_edge = counts[0] > 0 and (edge == closing) == (stamp == "start")
            if not reach and is_stamped_on_edge and not is_followed:
                reach = 1
            if reach:
                found[edge] = Auction(reach * slot, float(volumes[:reach].sum()))
    return found


def _reach(volumes: np.ndarray, most: int, is_followed: bool) -> int:
    """The number of slots up to the auction's last. `volumes` run outward from the edge, in those of a usual bar."""
    if is_followed:
        peak = int(np.argmax(volumes[:most]))
        stands_out = volumes[peak] >= max(1, 3 * np.delete(volumes, peak).max())
        return peak + 1 if stands_out else 0
    heavy = np.flatnonzero(volumes[:most] >= 0.25)
    return int(heavy[-1]) + 1 if len(heavy) else 0


def notes(auctions: dict[int, Auction], sessions: Sessions, total_volume: float) -> list[str]:
    """One for each auction that has more than a trace of the volume."""
    openings = {start for start, _ in sessions}
    return [
        f"Took what trades just {'before' if edge in openings else 'after'} {clock(edge)} for an auction, with "
        f"{auction.volume / total_volume:.1%} of the volume. It joins the bar beside it."
        for edge, auction in sorted(auctions.items())
        if auction.volume > total_volume / 1000
    ]
