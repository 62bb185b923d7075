"""What the user said about the input."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, Sequence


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
