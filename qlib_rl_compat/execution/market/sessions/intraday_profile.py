"""When in the day bars and their volume occur: the evidence for trading hours and auctions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Collection

import numpy as np

from qlib_rl_compat.execution.market.bars import HIGH, LOW, VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, EVENING, HOUR_SECONDS, Sessions, time_text

LONGEST_HOLE = 3  # minutes without bars that are a closing auction, not a break
LONGEST_PAUSE = 35  # minutes between continuous trading and its auction


@dataclass
class CoveredHours:
    """The hours that the bars suggest, if they are stamped at the start or if at the end."""

    sessions: Sessions
    busy: Sessions  # the same, without a beginning and an end that have hardly any volume
    thin_share: float  # the share of the volume that lies in those
    is_padded: bool  # whether other hours usually have bars too, but no trades
    rounded: Sessions  # `sessions` as an exchange would state them, without the odd bars that vendors add or lose
    regular: Sessions  # `busy`, likewise


class IntradayProfile:
    """By second of the day: the number of bars, those with trades, those with several prices, and their volume."""

    def __init__(self, bars: Bars, source_seconds: int) -> None:
        self.source = source_seconds
        self.width = math.ceil(source_seconds / 60)
        second, volume = bars.stamp % DAY_SECONDS, bars.values[:, VOLUME]
        has_range = bars.values[:, HIGH] > bars.values[:, LOW]
        self.bars, self.traded, self.ranged, self.volume = (
            np.bincount(second, by, DAY_SECONDS) for by in (None, volume > 0, has_range, volume)
        )

    def coverage(self, stamp: str) -> CoveredHours:
        """The hours that the bars cover if their `stamp` is at the "start", or at the "end".

        Those are the runs of minutes that have at least half as many bars as the busy ones.
        """
        lead = self.source if stamp == "end" else 0
        count, traded, volume = (
            np.roll(each, -lead).reshape(DAY_MINUTES, 60).sum(axis=1) for each in (self.bars, self.traded, self.volume)
        )
        padding = self._padding(count, traded)
        was_usual = count[padding] >= _busy(count) / 2
        count[padding] = 0
        sessions = _in_trading_order(self._runs(count))
        busy, thin_share = self._without_thin_ends(sessions, count, volume)
        after_close = count[(sessions[-1][1] + np.arange(LONGEST_PAUSE)) % DAY_MINUTES]
        has_late_auction = bool(after_close.max() >= _busy(count) / 2)
        rounded, regular = (self._rounded(each, stamp, has_late_auction) for each in (sessions, busy))
        if thin_share and regular:
            regular = _within_half_hours(regular)
        return CoveredHours(sessions, busy, thin_share, bool(was_usual.any()), rounded, regular)

    def _rounded(self, sessions: Sessions, stamp: str, has_late_auction: bool) -> Sessions:
        """The sessions on round times. Vendors add a bar for an auction, or lose one, so that 09:30 reads as 09:29."""
        if self.width == 1:
            opening = closing = (-1, 1)
        elif self.width < 15:  # One bar off may be the truth, except on the side where an auction is stamped.
            opening = (self.width if stamp == "end" else 0, 0)
            closing = (-self.width if stamp == "start" and not has_late_auction else 0, 0)
        else:
            return sessions

        def snap(edge: int, shifts: tuple[int, int]) -> int:
            return next((edge + shift for shift in shifts if (edge + shift) % 15 == 0), edge)

        snapped = [(snap(start, opening), snap(end, closing)) for start, end in sessions]
        return [(start, end) for start, end in snapped if start < end]

    def _padding(self, count: np.ndarray, traded: np.ndarray) -> np.ndarray:
        """The minutes of stretches that have bars, and no trades where chance would give many."""
        present = np.flatnonzero(count)
        busy = _busy(traded)
        dead = np.flatnonzero(traded[present] <= busy / 50)
        stretches = (present[run] for run in np.split(dead, np.flatnonzero(np.diff(dead) > 1) + 1))
        long = [run for run in stretches if len(run) > 1 and len(run) * self.width >= 15 and len(run) * busy >= 20]
        return np.concatenate([present[:0], *long])

    def _runs(self, count: np.ndarray) -> Sessions:
        """The sessions that the bars per minute show, in order from midnight. The last may end past 24:00."""
        busy = _busy(count)
        usual = np.flatnonzero(count >= busy / 2)

        def is_break(before: int, after: int) -> bool:
            between = np.arange(before + self.width, after) % DAY_MINUTES
            # Thinly traded stocks have fewer bars at midday, but not none.
            return len(between) > LONGEST_HOLE and count[between].sum() * self.width < busy * len(between) / 10

        runs = np.split(usual, [n for n in range(1, len(usual)) if is_break(usual[n - 1], usual[n])])
        if max(map(len, runs)) > 10:  # Beside real sessions, a few lone bars are an auction or after-hours prints.
            runs = [run for run in runs if len(run) > 1 and len(run) * self.width > 10]
        sessions = [(int(run[0]), min(int(run[-1]) + self.width, DAY_MINUTES)) for run in runs]
        if len(runs) > 1 and not is_break(runs[-1][-1], runs[0][0] + DAY_MINUTES):
            return [*sessions[1:-1], (sessions[-1][0], sessions[0][1] + DAY_MINUTES)]
        return sessions

    def _without_thin_ends(self, sessions: Sessions, count: np.ndarray, volume: np.ndarray) -> tuple[Sessions, float]:
        """The sessions without a quiet beginning and end, such as extended hours, and the share of volume in those."""
        minutes = np.concatenate([np.arange(*session) for session in sessions])
        # Futures and currencies are quiet at night, and those hours are regular all the same.
        if len(minutes) >= 20 * 60 or (sessions[0][0] < 0 and len(sessions) > 1):
            return sessions, 0.0
        minutes = minutes[count[minutes % DAY_MINUTES] > 0]
        volume = volume[minutes % DAY_MINUTES]
        # The stretch in which busy minutes outnumber quiet ones by the most.
        lead = np.cumsum([0, *np.where(volume >= 0.25 * np.percentile(volume, 75), 1, -1)])
        stop = int(np.argmax(lead - np.minimum.accumulate(lead)))
        start = int(np.argmin(lead[:stop]))
        thin = np.concatenate([volume[:start], volume[stop:]])
        if len(thin) * self.width < 30 or len(thin) < 2 or thin.mean() >= 0.15 * volume[start:stop].mean():
            return sessions, 0.0
        first, last = int(minutes[start]), int(minutes[stop - 1]) + self.width
        busy = [(max(a, first), min(b, last)) for a, b in sessions if a < last and b > first]
        same_day = DAY_MINUTES if last <= 0 else 0
        return [(a + same_day, b + same_day) for a, b in busy], float(thin.sum() / volume.sum())


def _busy(count: np.ndarray) -> float:
    """The number of bars in a well-covered minute."""
    return float(np.percentile(count[count > 0], 90)) if count.any() else 0.0


def _within_half_hours(busy: Sessions) -> Sessions:
    """The sessions without up to five busy minutes of extended hours before and after a half hour."""
    opening, closing = busy[0][0], busy[-1][1]
    if opening % 30 >= 25:
        opening += 30 - opening % 30
    if closing % 30 <= 5:
        closing -= closing % 30
    return [(max(start, opening), min(end, closing)) for start, end in busy if start < closing and end > opening]


def _in_trading_order(sessions: Sessions) -> Sessions:
    """The sessions with a night session first, since it opens the next trading day."""
    *day, (start, end) = sessions
    after_a_long_break = bool(day) and start >= 17 * 60 and start - day[-1][1] >= 120 and 6 * 60 <= day[0][0] < 12 * 60
    if (start >= EVENING and end > DAY_MINUTES) or after_a_long_break:
        return [(start - DAY_MINUTES, end - DAY_MINUTES), *day]
    return sessions


def find_auctions(
    profile: IntradayProfile, sessions: Sessions, stamp: str, own_edges: Collection[int], notes: list[str]
) -> dict[int, int]:
    """For each opening or close that has an auction just outside it, by its minute: the seconds that this reaches.

    Only `own_edges` are the market's openings and closes. Beyond one that the user chose, trading goes on. An auction
    with more than a trace of the volume is added to `notes`.
    """
    slot = max(profile.source, 60)
    volume, traded = (np.roll(each, -(stamp == "end")) for each in (profile.volume, profile.traded))
    inside = np.concatenate([np.arange(start * 60, end * 60) for start, end in sessions]) % DAY_SECONDS
    usual_volume, usual_traded = (each[inside].mean() * slot for each in (volume, traded))
    found = {}
    for number, (_, closing) in enumerate(sessions):
        opening = sessions[(number + 1) % len(sessions)][0]
        slots = min((opening - closing) % DAY_MINUTES * 60 // slot, max(HOUR_SECONDS // slot, 3))
        outward = np.arange(slots * slot).reshape(slots, slot)
        for edge, seconds in ((closing, closing * 60 + outward), (opening, opening * 60 - 1 - outward)):
            if not slots or edge not in own_edges:
                continue
            volumes, counts = (each[seconds % DAY_SECONDS].sum(axis=1) for each in (volume, traded))
            # Whether trading goes on outside the session, as in extended hours.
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
                found[edge] = reach * slot
            if volumes[:reach].sum() > volume.sum() / 1000:
                where = f"{'before' if edge == opening else 'after'} {time_text(edge)}"
                share = f"{volumes[:reach].sum() / volume.sum():.1%} of the volume"
                notes.append(f"Took what trades just {where} for an auction, with {share}. It joins the bar beside it.")
    return found


def _reach(volumes: np.ndarray, most: int, is_followed: bool) -> int:
    """The number of slots up to the auction's last. `volumes` run outward from the edge, in those of a usual bar."""
    if is_followed:
        peak = int(np.argmax(volumes[:most]))
        stands_out = volumes[peak] >= max(1, 3 * np.delete(volumes, peak).max())
        return peak + 1 if stands_out else 0
    heavy = np.flatnonzero(volumes[:most] >= 0.25)
    return int(heavy[-1]) + 1 if len(heavy) else 0
