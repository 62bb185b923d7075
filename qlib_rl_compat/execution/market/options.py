"""What the user says about the input: its sources, and the options for reading them."""

from __future__ import annotations

import datetime
import numbers
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping, Sequence, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.clock import check_timezone, utc_offsets
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import check_choices
from qlib_rl_compat.execution.market.sessions.trading_calendar import ExchangeCalendar


@dataclass(frozen=True)
class ReadingOptions:
    """`prepare`'s options for reading. Whatever is None or empty is worked out, or does not apply."""

    symbol: str | None = None
    instruments: Sequence[str] = ()
    start: int | None = None
    end: int | None = None
    """The first and the last day to read, in days since 1970."""
    columns: Mapping[str, str] = field(default_factory=dict)
    names: Sequence[str] = ()
    signals: Sequence[str] = ()
    bar_size: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    timezone: str | None = None
    source_timezone: str | None = None
    volume_kind: str | None = None
    volume_unit: float | None = None
    trust_prices: bool = False
    known_columns: Mapping[str, str] = field(default_factory=dict)
    """As `columns`, but only for the tables that have them."""


def day_number(flag: str, date: str | datetime.date | None) -> int | None:
    """Days since 1970."""
    if date is None:
        return None
    try:
        return (datetime.date.fromisoformat(str(date)[:10]) - datetime.date(1970, 1, 1)).days
    except ValueError:
        raise InputError(f"{flag} {date}: write the date like 2024-01-31.") from None


Source = Union[Path, pd.DataFrame]
DATE_ORDERS = ("ymd", "dmy", "mdy")
PathOrFrame = Union[str, "os.PathLike[str]", pd.DataFrame]
"""A file, a folder, a Qlib data folder or a DataFrame."""
DECIMAL_MARKS = {"point": ".", "comma": ","}
VOLUME_KINDS = ("bar", "cumulative", "trade")


def source_of(given: object) -> Source:
    """The path or the DataFrame."""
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


def check_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    """Raise InputError unless the value is None or one of the choices."""
    if value is not None and value not in choices:
        raise InputError(f"{flag} {value}: choose from {', '.join(choices)}.")


def reading_options(
    exchange: ExchangeCalendar | None,
    *,
    symbol: str | None = None,
    instruments: str | Sequence[str] = (),
    start: str | datetime.date | None = None,
    end: str | datetime.date | None = None,
    columns: Mapping[str, str] | None = None,
    names: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    bar_size: int | None = None,
    timezone: str | None = None,
    source_timezone: str | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    volume_kind: str | None = None,
    volume_unit: float | None = None,
    trust_prices: bool = False,
) -> ReadingOptions:
    """The keywords are `prepare`'s."""
    check_choice("--date-order", date_order, DATE_ORDERS)
    check_choice("--decimal", decimal, tuple(DECIMAL_MARKS))
    check_choice("--volume-kind", volume_kind, VOLUME_KINDS)
    if volume_unit is not None and not (isinstance(volume_unit, numbers.Real) and 0 < volume_unit <= 1e6):
        raise InputError(f"--volume-unit {volume_unit}: give the number of shares in one unit of volume, such as 100.")
    if bar_size is not None and bar_size < 1:
        raise InputError(f"--bar-size {bar_size}: give whole minutes, at least 1.")
    return ReadingOptions(
        symbol=symbol,
        instruments=_listed(instruments),
        start=day_number("--start", start),
        end=day_number("--end", end),
        columns=check_choices(columns or {}),
        names=_listed(names),
        signals=list(dict.fromkeys([features] if isinstance(features, str) else features)),
        bar_size=bar_size,
        encoding=encoding,
        decimal=DECIMAL_MARKS.get(decimal or ""),
        date_order=date_order,
        timezone=_timezone(timezone, source_timezone, exchange),
        source_timezone=source_timezone,
        volume_kind=volume_kind,
        volume_unit=None if volume_unit is None else float(volume_unit),
        trust_prices=bool(trust_prices),
    )


def _listed(words: str | Sequence[str]) -> list[str]:
    return [word.strip() for text in ([words] if isinstance(words, str) else words) for word in text.split(",")]


def _timezone(timezone: str | None, source_timezone: str | None, exchange: ExchangeCalendar | None) -> str | None:
    """The zone that times are converted to."""
    for flag, zone in (("--timezone", timezone), ("--source-timezone", source_timezone)):
        if zone is not None:
            check_timezone(flag, zone)
    if exchange is None:
        return timezone
    a_year = np.arange(19_723, 20_089)
    if timezone is not None and (utc_offsets(a_year, timezone) != utc_offsets(a_year, exchange.timezone)).any():
        raise InputError(
            f"--timezone {timezone}: {exchange.name} is in {exchange.timezone}. "
            "To name the clock that the times are written in, use --source-timezone."
        )
    return exchange.timezone
