"""Bars of any number of symbols, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, Sequence

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_SECONDS, EVENING

MAX_BARS = 20_000_000
FIELDS = ("open", "high", "low", "close", "volume")
OPEN, HIGH, LOW, CLOSE, VOLUME = range(5)


@dataclass
class Bars:
    """Sorted by symbol, then by time, with no duplicates."""

    symbols: list[str]
    symbol: np.ndarray
    """Positions in `symbols`."""
    stamp: np.ndarray
    """Seconds since 1970 on the exchange's clock."""
    values: np.ndarray
    """A float32 column for each of FIELDS, then for each signal, then for Qlib's factor if the bars are `adjusted`."""
    signals: Sequence[str] = ()
    adjusted: bool = False
    offsets: set[int] = field(default_factory=set)
    """The offsets from UTC that the times were written with."""
    has_unmarked_times: bool = False
    dated_by_trading_day: bool = False
    """Whether an evening's bars carry the date of the trading day that follows."""
    notes: list[str] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)

    def by_symbol(self) -> Iterator[tuple[str, slice]]:
        """Each symbol with its rows."""
        bounds = np.searchsorted(self.symbol, np.arange(len(self.symbols) + 1))
        return zip(self.symbols, map(slice, bounds, bounds[1:]))

    def has_evenings_first(self) -> bool:
        """Before sorting: whether the rows run forward in time, except that a date's evening precedes its morning."""
        stamp = self.stamp[:1_000_000]
        step, day = np.diff(stamp), stamp // DAY_SECONDS
        back = (step < -DAY_SECONDS // 4) & (np.diff(day) == 0) & (stamp[:-1] % DAY_SECONDS >= EVENING * 60)
        back &= np.diff(self.symbol[: len(stamp)]) == 0
        return bool(
            back.sum() > len(np.unique(day)) / 2
            and (step >= 0).mean() > 0.8
            and (step < 0).sum() < 1.5 * back.sum() + len(self.symbols)
        )
