"""Bars of any number of symbols, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator, Mapping, Sequence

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
    last_offset: int | None = None
    """That of the latest bar, if it has one."""
    has_unmarked_times: bool = False
    may_shift: bool = False
    """Whether neither the times nor the options rule out a clock that changes on other dates than the exchange's."""
    dated_by_trading_day: bool = False
    """Whether an evening's bars carry the date of the trading day that follows."""
    are_trades: bool = False
    """Whether the input's rows are single trades."""
    turnover: np.ndarray | None = None
    """The money traded in each row, until the volumes are checked."""
    lots_column: str | None = None
    """The name of a volume column which says that it counts lots."""
    running_totals: bool = False
    """Whether the input's volumes were the day's totals so far. `values` has each bar's own."""
    volume_units: Mapping[str, float] = field(default_factory=dict)
    """By symbol, the shares in one unit of the input's volume. `values` has shares."""
    notes: list[str] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)

    def by_symbol(self) -> Iterator[tuple[str, slice]]:
        """Each symbol with its rows."""
        bounds = np.searchsorted(self.symbol, np.arange(len(self.symbols) + 1))
        return zip(self.symbols, map(slice, bounds, bounds[1:]))

    def sort_key(self) -> np.ndarray:
        """A number for each row that rises with the symbol, and then with the time."""
        return np.asarray((self.symbol.astype(np.int64) << 34) + self.stamp)

    def take(self, rows: np.ndarray | slice) -> None:
        """Keep these rows, in this order."""
        self.symbol = self.symbol[rows]  # one at a time, to hold one copy at most
        self.stamp = self.stamp[rows]
        self.values = self.values[rows]
        self.turnover = None if self.turnover is None else self.turnover[rows]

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


def merge_bars(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """One bar from each run of bars that starts at a row in `first`. The close and the signals are the last one's."""
    bars: np.ndarray = values[np.append(first[1:], len(values)) - 1]
    bars[:, OPEN] = values[first, OPEN]
    bars[:, HIGH] = np.maximum.reduceat(values[:, HIGH], first)
    bars[:, LOW] = np.minimum.reduceat(values[:, LOW], first)
    bars[:, VOLUME] = np.add.reduceat(values[:, VOLUME], first, dtype=np.float64)
    return bars
