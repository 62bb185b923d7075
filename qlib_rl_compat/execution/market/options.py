"""What the user said about the input."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import Mapping, Sequence

from qlib_rl_compat.execution.market.errors import InputError


@dataclass(frozen=True)
class Options:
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
