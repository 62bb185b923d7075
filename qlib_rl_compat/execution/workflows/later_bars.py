"""Bars that come after `prepare`, read as the project's own were and checked against its trading day."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, Mapping, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import VOLUME, Bars
from qlib_rl_compat.execution.market.cleaning.volumes import check_volumes
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, hours_text, parse_hours
from qlib_rl_compat.execution.market.days import Market, arrange
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.market.live import Time, stamp_of
from qlib_rl_compat.execution.market.options import ReadingOptions, Source, reading_options
from qlib_rl_compat.execution.market.reading.bars import bar_roles, read_bars
from qlib_rl_compat.execution.market.reading.symbols import match_symbol
from qlib_rl_compat.execution.market.reading.table import rows_of_symbol
from qlib_rl_compat.execution.market.sessions import hours
from qlib_rl_compat.execution.market.sessions.time_zones import check_clock, shifted_days
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

# Keywords of `prepare`: those that a project stores, those that later bars may be given, and those that select.
REMEMBERED = ("names", "timezone", "source_timezone", "volume_kind", "volume_unit", "trust_prices")
KEYWORDS = (*REMEMBERED, "encoding", "decimal", "date_order", "columns", "bar_size", "stamp")
SELECTIONS = ("symbol", "instruments", "start", "end")
CHECKED = slice(1_000_000)  # the rows that are enough to show the bars' clock
CHINESE_LUNCH_BREAK = 690, 780  # the only one that older projects can have


def reading_record(bars: Bars, options: ReadingOptions, market: Market, max_missing: float | None) -> dict[str, object]:
    """What a project stores about how its bars were read. A key that an older project lacks has a default."""
    day = market.calendar.trading_day
    return {
        **{name: getattr(options, name) for name in (*REMEMBERED, "columns")},
        "max_missing": max_missing,
        "source_seconds": day.source_seconds,
        "auctions": sorted(map(int, day.auctions)),
        "auction_seconds": {str(edge): int(seconds) for edge, seconds in sorted(day.auctions.items())},
        "close_is_followed": day.close_is_followed,
        "late_morning_stamp": day.lunch_break is not None,
        "lunch_break": day.lunch_break,
        "volume_in_hours": round(day.volume_in_hours, 3),
        "running_totals": bars.running_totals,
        "volume_units": bars.volume_units,
    }


class LaterBarReader:
    """Reads bars as a project's own were read.

    Args:
        manifest: The contents of project.json.
        stored: The project's `reading_record`.
        given: Keywords of `prepare` that replace what the record has.
        may_select: Whether those may also choose symbols and dates.

    Raises:
        TypeError: A keyword is unknown.
        InputError: A keyword's value is bad, or asks for another bar size than the project's.
    """

    def __init__(
        self, manifest: Mapping[str, Any], stored: Mapping[str, Any], given: Mapping[str, Any], may_select: bool = False
    ) -> None:
        allowed = (*KEYWORDS, *SELECTIONS) if may_select else KEYWORDS
        for name in given:
            if name not in allowed:
                raise TypeError(f"Unknown keyword {name!r}. {did_you_mean(name, allowed)}")
        self._manifest, self._stored, self._step = manifest, stored, manifest["step"]
        self.exchange = ExchangeCalendar(manifest["exchange"]) if manifest["exchange"] else None
        self.size, self.sessions = manifest["bar_size"], parse_hours(manifest["hours"])
        own = reading_options(self.exchange, **given)
        if own.bar_size not in (None, self.size):
            raise InputError(f"--bar-size {own.bar_size}: the policy was trained on bars of {self.size} minutes.")
        self._merges = own.bar_size is not None
        self.options = dataclasses.replace(
            own,
            stamp=own.stamp or manifest["stamp"],
            features=[signal["name"] for signal in manifest["signals"]],
            known_columns=stored.get("columns", {}),
            bar_size=self.size,
            **{name: stored[name] for name in REMEMBERED if stored.get(name) and given.get(name) in (None, (), [])},
        )
        self._symbols = set(manifest["symbols"])
        # Gives the project's name for a symbol. A live call asks for each symbol of its DataFrame, at every step.
        self.known_as = functools.lru_cache(None)(functools.partial(match_symbol, known=self._symbols))

    def read_one(self, sources: Sequence[Source], symbol: str, now: Time | None = None) -> tuple[Bars, TradingDay]:
        """As `read`, for one symbol. Of a DataFrame only its rows are read, which keeps a live call quick."""
        name, parts = self.known_as(symbol), []
        roles, spelling = bar_roles(self.options), name if symbol.isdigit() else symbol
        for source in sources:
            if isinstance(source, pd.DataFrame):
                source, own = rows_of_symbol(source, roles, symbol, lambda text: self.known_as(text) == name)
                spelling = own or spelling
            parts.append(source)
        return self.read(parts, spelling, now)

    def read(
        self, sources: Sequence[Source], symbol: str | None = None, now: Time | None = None
    ) -> tuple[Bars, TradingDay]:
        """The bars, or those of one symbol, and the project's trading day for bars of their size.

        Bars after `now` have no say in how the volumes are read. Raises InputError for bars of another kind.
        """
        options = dataclasses.replace(self.options, symbol=symbol) if symbol else self.options
        bars = read_bars(sources, options, self._symbols)
        names = [*map(self.known_as, bars.symbols)]
        bars.symbols = names if len(set(names)) == len(names) else bars.symbols
        running_totals, units = self._stored.get("running_totals", False), self._stored.get("volume_units", {})
        until = math.inf if now is None else stamp_of("now", now, bars)
        check_volumes(bars, self.options, running_totals, units, until)
        if self.exchange is not None:
            self.exchange.cover(int(bars.stamp.min()) // DAY_SECONDS, int(bars.stamp.max()) // DAY_SECONDS)
        day = self._trading_day(bars)
        self._check_times(bars, day)
        return bars, day

    def market(self, bars: Bars, day: TradingDay, shifted: set[int] | None = None) -> Market:
        """Lay the bars that `read` gave out as whole days, as `prepare` does.

        The `shifted` days trade an hour early or late. By default they are guessed from the bars.
        """
        check_clock(bars, self.options, hours_are_given=True)
        shifted = shifted_days(bars, day, self.options) if shifted is None else shifted
        return arrange(bars, day, self.exchange, self._stored.get("max_missing"), shifted)

    def _trading_day(self, bars: Bars) -> TradingDay:
        """The project's trading day, for input of these bars' length. Raises InputError if that cannot serve."""
        known = self._stored.get("source_seconds", self.size * 60)
        source = 60 if bars.are_trades else self._source_seconds(bars, known)
        can_merge = self.size * 60 % source == 0
        if source not in (known, self.size * 60) and not (can_merge and (self._merges or bars.are_trades)):
            fix = f"To merge them, pass --bar-size {self.size}." if can_merge else "Give bars of that size."
            raise InputError(
                f"These bars are {source / 60:g} minutes long, but the policy was trained on a bar size of "
                f"{self.size} minutes. {fix}"
            )
        stamp = "start" if bars.are_trades else self.options.stamp
        if source != self._stored.get("source_seconds") or stamp != self._manifest["stamp"]:
            # The project does not say how such bars stamp an auction.
            unnoted = dataclasses.replace(bars, notes=[])
            return hours.find_trading_day(unnoted, self.options, None, self.sessions, self._step)
        if self._stored_day.lunch_break:
            hours.move_last_morning_bar(bars, self._stored_day.lunch_break)
        return self._stored_day

    @functools.cached_property
    def _stored_day(self) -> TradingDay:
        """The trading day that `prepare` found, from `reading_record`."""
        stored = self._stored
        start, end = stored.get("lunch_break") or CHINESE_LUNCH_BREAK
        return TradingDay(
            self.sessions,
            self.size,
            stored["source_seconds"],
            self._manifest["stamp"],
            False,
            self._step,
            auctions={edge: stored.get("auction_seconds", {}).get(str(edge), 1) for edge in stored["auctions"]},
            close_is_followed=stored.get("close_is_followed", False),
            lunch_break=(start, end) if stored["late_morning_stamp"] else None,
            volume_in_hours=stored["volume_in_hours"],
            trust_prices=self.options.trust_prices,
        )

    def _source_seconds(self, bars: Bars, known: int) -> int:
        """The bars' length, which is the `known` one unless they show otherwise. A thin stock has few close bars."""
        gaps = bars.gaps_within_days()
        if not len(gaps):
            return known
        usual, shortest = hours.source_seconds(bars), int(gaps.min())
        if usual <= known or shortest <= known:
            return min(usual, known)
        count, days = int((gaps == shortest).sum()), max(len(np.unique(bars.stamp // DAY_SECONDS)) - 1, 1)
        cover = count * shortest / (60 * days * sum(end - start for start, end in self.sessions))
        return shortest if count >= 10 or (count >= 2 and cover >= 0.5) else known

    def _check_times(self, bars: Bars, day: TradingDay) -> None:
        """Refuse bars on another clock, or stamped at their other end. They would silently give other decisions."""
        stamps, volume = bars.stamp[CHECKED], bars.values[CHECKED, VOLUME]
        dates, place = day.locate(stamps)
        opening, closing = self.sessions[0][0] * 60, self.sessions[-1][1] * 60
        at_open, at_close = (int((stamps % DAY_SECONDS == edge % DAY_SECONDS).sum()) for edge in (opening, closing))
        project_hours = f"the project's hours, {hours_text(self.sessions)}"
        inside, usual = hours.share_of(volume, place >= 0), self._stored.get("volume_in_hours", 1.0)
        width, days = len(day.starts), len(np.unique(dates))
        is_off = inside < 0.6 * usual or (inside < 0.9 * usual and self._misses_an_edge(place, volume, width))
        # A few stray bars of a thinly traded stock prove nothing.
        if is_off and (not inside or ((place < 0) & (volume > 0)).sum() >= width / 8):
            raise InputError(
                f"These bars do not line up with {project_hours}. If their times are on another clock, name it with "
                "--source-timezone, and the exchange's with --timezone. Otherwise leave out the bars of other hours."
            )
        # Start stamps fall on the opening and not on the close, and end stamps the other way round.
        expected, stray = (at_open, at_close) if day.stamp == "start" else (at_close, at_open)
        is_dense = (place >= 0).sum() >= width * max(days - 1, 1) / 2
        if is_dense and not expected and stray >= days / 2 and (place < 0).sum() <= (stray + 1) * len(self.sessions):
            other = "end" if day.stamp == "start" else "start"
            raise InputError(
                f"These bars seem to be stamped at their {other}, and the project's are stamped at their {day.stamp}. "
                f"If so, pass --stamp {other}."
            )

    def _misses_an_edge(self, place: np.ndarray, volume: np.ndarray, width: int) -> bool:
        """Whether the day's first or last hour never trades."""
        hour = max(min(60 // self.size, width // 4), 1)
        traded = np.bincount(place[(place >= 0) & (volume > 0)], minlength=width)
        return not (traded[:hour].any() and traded[-hour:].any())
