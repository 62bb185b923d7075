"""The trading day: bar size, sessions, and whether a bar is stamped at its start or its end."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import List, Tuple

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.bars import Bars
from qlib_rl_compat.execution.market.reading.stamps import DAY

Sessions = List[Tuple[int, int]]
"""Opening and closing times, in minutes since midnight."""

MINUTES = DAY // 60
FEWEST_BARS = 4
LONGEST_HOLE = 3  # minutes without bars that are a closing auction, not a break
# Bars of 30 minutes or more have round times under either stamp, and then well-known hours decide.
WELL_KNOWN = ("09:30-11:30,13:00-15:00", "09:30-16:00", "09:30-12:00,13:00-16:00", "08:00-16:30", "09:00-17:30")


@dataclass(frozen=True)
class TradingDay:
    sessions: Sessions
    bar_size: int
    """Minutes in one of the project's bars."""
    source_seconds: int
    """Seconds in one of the input's bars."""
    stamp: str
    stamp_is_assumed: bool
    step: int
    """Minutes between two decisions of the policy."""
    auctions: frozenset[int]
    """The openings and closings that are the market's own, not just those of the chosen hours."""

    @property
    def starts(self) -> np.ndarray:
        """The minute at which each bar starts."""
        return np.concatenate([np.arange(start, end, self.bar_size) for start, end in self.sessions])

    @property
    def frequency(self) -> str:
        """Qlib's name for the bar size."""
        return f"{self.bar_size}min"

    @property
    def steps(self) -> int:
        return math.ceil(len(self.starts) * self.bar_size / self.step)

    def locate(self, stamps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The day of each input bar, and its place among `starts`: -1 outside the hours."""
        ends = self.stamp == "end"
        place = np.full(DAY, -1, np.int16)
        for start, end in self.sessions:
            # An auction stamped on the very edge of a session joins the bar beside it.
            edge, inside = (start * 60 - 1, start) if ends else (end * 60, end - 1)
            if 0 <= edge < DAY and self.source_seconds <= 300 and (start if ends else end) in self.auctions:
                place[edge] = np.searchsorted(self.starts, inside, side="right") - 1
        for position, start in enumerate(self.starts):
            place[start * 60 : (start + self.bar_size) * 60] = position
        day, second = np.divmod(stamps - ends, DAY)
        return day, place[second]


def clock(minute: int) -> str:
    """Minutes since midnight as 09:30."""
    return f"{minute // 60:02d}:{minute % 60:02d}"


def hours_text(sessions: Sessions) -> str:
    """Sessions as --hours spells them."""
    return ",".join(f"{clock(start)}-{clock(end)}" for start, end in sessions)


def parse_hours(text: str) -> Sessions:
    """The sessions in a value of --hours."""
    matches = [
        re.fullmatch(r"(\d\d?):([0-5]\d)[-–](\d\d?):([0-5]\d)", part) for part in text.replace(" ", "").split(",")
    ]
    sessions = [(int(m[1]) * 60 + int(m[2]), int(m[3]) * 60 + int(m[4])) for m in matches if m]
    edges = [edge for session in sessions for edge in session]
    if not all(matches) or edges != sorted(set(edges)) or edges[-1] > MINUTES:
        raise InputError(f"--hours {text}: give sessions in order and within one day, like 09:30-11:30,13:00-15:00.")
    return sessions


def find_trading_day(
    bars: Bars, bar_size: int | None, sessions: Sessions | None, stamp: str | None, step: int | None
) -> TradingDay:
    """Work out from the bars whatever is None."""
    source = _source_seconds(bars)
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

    readings = {name: _usual_sessions(bars.stamp, source, name) for name in ("start", "end")}
    if sessions is None and bars.zoned:
        _refuse_daylight_saving(bars)
    scores = {name: (found == sessions, _plausibility(found)) for name, found in readings.items()}
    assumed = stamp is None and scores["start"] == scores["end"]
    stamp = stamp or max(scores, key=scores.__getitem__)
    usual = _rounded(readings[stamp], source, stamp)
    sessions = sessions or usual

    if any((end - start) % size for start, end in sessions):
        raise InputError(
            f"The hours {hours_text(sessions)} do not divide into bars of {size} minutes. Set --hours or --bar-size."
        )
    if sum(end - start for start, end in sessions) < FEWEST_BARS * size:
        raise InputError(
            f"The hours {hours_text(sessions)} hold fewer than {FEWEST_BARS} bars of {size} minutes. "
            "Use shorter bars, or set --hours."
        )
    auctions = frozenset(edge for session in usual for edge in session)
    return TradingDay(sessions, size, source, stamp, assumed, _step(sessions, size, step), auctions)


def _source_seconds(bars: Bars) -> int:
    """The most common distance between neighbouring bars."""
    gaps = np.diff(bars.stamp)[bars.symbol[1:] == bars.symbol[:-1]]
    gaps = gaps[gaps < DAY // 2]
    if not len(gaps):
        raise InputError(
            "No symbol has two bars on one day, but order execution needs intraday bars. "
            "If the time of day has a column of its own, pass --column time=NAME."
        )
    return int(np.bincount(gaps).argmax())


def _refuse_daylight_saving(bars: Bars) -> None:
    day, second = np.divmod(bars.stamp, DAY)
    by_day = pd.Series(second).groupby(day).agg(["min", "max"])
    seen = set(zip(by_day["min"], by_day["max"]))
    if any((first + 3600, last + 3600) in seen for first, last in seen):
        raise InputError(
            "On the clock that the times are written in, the trading hours move with daylight saving. "
            "Name the exchange's time zone, as with --timezone America/New_York."
        )


def _usual_sessions(stamps: np.ndarray, source: int, stamp: str) -> Sessions:
    """The runs of minutes that bars cover at least half as often as they cover the busy ones."""
    starts = np.bincount((stamps - (source if stamp == "end" else 0)) % DAY // 60, minlength=MINUTES)
    width = math.ceil(source / 60)
    usual = np.flatnonzero(starts >= np.percentile(starts[starts > 0], 90) / 2)
    runs = np.split(usual, np.flatnonzero(np.diff(usual) > width + LONGEST_HOLE) + 1)
    if max(map(len, runs)) > 10:  # Beside real sessions, a lone bar is an auction or an after-hours print.
        runs = [run for run in runs if len(run) > 1]
    return [(int(run[0]), min(int(run[-1]) + width, MINUTES)) for run in runs]


def _plausibility(sessions: Sessions) -> int:
    """Exchanges open and close at round times. Vendors are least careful around breaks, so those count less."""
    edges = [sessions[0][0], sessions[-1][1], *(edge for session in sessions for edge in session)]
    roundness = sum(edge % unit == 0 for edge in edges for unit in (5, 15, 30))
    return 2 * roundness + (hours_text(sessions) in WELL_KNOWN)


def _rounded(sessions: Sessions, source: int, stamp: str) -> Sessions:
    """Vendors add a bar for an auction or lose a session's last one, which makes 09:30 read as 09:29."""
    if source <= 60:
        opening = closing = (-1, 1)
    elif source == 300:  # Five minutes off may be the truth, except on the side where an auction is stamped.
        opening, closing = ((5, 0), (0, 0)) if stamp == "end" else ((0, 0), (-5, 0))
    else:
        return sessions

    def snap(edge: int, shifts: tuple[int, int]) -> int:
        return next((edge + shift for shift in shifts if (edge + shift) % 15 == 0), edge)

    snapped = [(snap(start, opening), snap(end, closing)) for start, end in sessions]
    return [(start, end) for start, end in snapped if start < end]


def _step(sessions: Sessions, size: int, chosen: int | None) -> int:
    lengths = [end - start for start, end in sessions]
    # Stock Qlib's backtest needs two bars in a step.
    possible = range(2 * size, sum(lengths) // 2 + 1, size)
    if chosen is not None and chosen not in possible:
        raise InputError(f"--step {chosen}: use a multiple of {size} minutes from {possible[0]} to {possible[-1]}.")

    def awkwardness(step: int) -> tuple[bool, bool, bool, int]:
        steps = sum(lengths) / step
        return not 2 <= steps <= 18, any(length % step for length in lengths), step % 5 != 0, abs(step - 30)

    return chosen or min(possible, key=awkwardness)
