"""What the user says about the input: its sources, and the options for reading them."""

from __future__ import annotations

import datetime
import numbers
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.clock import utc_offsets
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import by_role
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar

Source = Union[Path, pd.DataFrame]
PathOrFrame = Union[str, "os.PathLike[str]", pd.DataFrame]
"""A file, a folder, a Qlib data folder or a DataFrame."""
DECIMAL_MARKS = {"point": ".", "comma": ","}
CHOICES = {
    "stamp": ("start", "end"),
    "date_order": ("ymd", "dmy", "mdy"),
    "decimal": tuple(DECIMAL_MARKS),
    "volume_kind": ("bar", "cumulative", "trade"),
}


@dataclass(frozen=True)
class ReadingOptions:
    """`prepare`'s options for reading, checked. Whatever is None or empty is worked out, or does not apply."""

    symbol: str | None = None
    instruments: Sequence[str] = ()
    start: int | None = None  # in days since 1970, as is `end`
    end: int | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    known_columns: Mapping[str, str] = field(default_factory=dict)  # as `columns`, for the tables that have them
    names: Sequence[str] = ()
    features: Sequence[str] = ()
    bar_size: int | None = None
    stamp: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # the mark itself
    date_order: str | None = None
    timezone: str | None = None
    source_timezone: str | None = None
    volume_kind: str | None = None
    volume_unit: float | None = None
    trust_prices: bool = False


def reading_options(exchange: ExchangeCalendar | None, **keywords: Any) -> ReadingOptions:
    """Check those of `prepare`'s keywords that are fields of `ReadingOptions`. Raises InputError for a bad value."""
    given = ReadingOptions(**keywords)
    for name, choices in CHOICES.items():
        if keywords.get(name) not in (None, *choices):
            raise InputError(f"--{name.replace('_', '-')} {keywords[name]}: choose from {', '.join(choices)}.")
    unit = given.volume_unit
    if unit is not None and not (isinstance(unit, numbers.Real) and 0 < unit <= 1e6):
        raise InputError(f"--volume-unit {unit}: give the number of shares in one unit of volume, such as 100.")
    if given.bar_size is not None and given.bar_size < 1:
        raise InputError(f"--bar-size {given.bar_size}: give whole minutes, at least 1.")
    return replace(
        given,
        instruments=_listed(given.instruments),
        start=day_number("--start", keywords.get("start")),
        end=day_number("--end", keywords.get("end")),
        columns=by_role(given.columns or {}),
        names=_listed(given.names),
        features=list(dict.fromkeys([given.features] if isinstance(given.features, str) else given.features)),
        decimal=DECIMAL_MARKS.get(given.decimal or ""),
        timezone=_timezone(given.timezone, given.source_timezone, exchange),
        volume_unit=None if unit is None else float(unit),
        trust_prices=bool(given.trust_prices),
    )


def day_number(flag: str, date: str | datetime.date | None) -> int | None:
    """A date in days since 1970. Raises InputError, which names the `flag`, if it is no date."""
    if date is None:
        return None
    try:
        return (datetime.date.fromisoformat(str(date)[:10]) - datetime.date(1970, 1, 1)).days
    except ValueError:
        raise InputError(f"{flag} {date}: write the date like 2024-01-31.") from None


def source_of(given: object) -> Source:
    """A caller's path or DataFrame. Raises InputError for anything else."""
    if isinstance(given, (str, os.PathLike)):
        return Path(given).expanduser()
    if not isinstance(given, pd.DataFrame):
        raise InputError(f"Bars and orders are given as paths or DataFrames, not as {type(given).__name__}.")
    return given


def sources_of(bars: PathOrFrame | Sequence[PathOrFrame]) -> list[Source]:
    """One source or several, as a list."""
    if isinstance(bars, (str, pd.DataFrame, pd.Series)) or not isinstance(bars, Iterable):
        return [source_of(bars)]
    return [*map(source_of, bars)]


def _listed(words: str | Sequence[str]) -> list[str]:
    """The words of one or several comma-separated texts."""
    return [word.strip() for text in ([words] if isinstance(words, str) else words) for word in text.split(",")]


def _timezone(timezone: str | None, source_timezone: str | None, exchange: ExchangeCalendar | None) -> str | None:
    """The zone that times are converted to. Raises InputError if it is unknown, or is not the exchange's."""
    for flag, zone in (("--timezone", timezone), ("--source-timezone", source_timezone)):
        try:
            pd.Timestamp(0, tz="UTC").tz_convert(zone)
        except (KeyError, ValueError, OSError):
            raise InputError(f"{flag} {zone}: no such time zone. Use a name like America/New_York.") from None
    if exchange is None:
        return timezone
    a_year = np.arange(19_723, 20_089)  # Two names may mean one zone, so compare the offsets of 2024.
    if timezone is not None and (utc_offsets(a_year, timezone) != utc_offsets(a_year, exchange.timezone)).any():
        raise InputError(
            f"--timezone {timezone}: {exchange.name} is in {exchange.timezone}. "
            "To name the clock that the times are written in, use --source-timezone."
        )
    return exchange.timezone
