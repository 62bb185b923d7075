"""Bars of any number of symbols, as arrays."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field, replace
from typing import Iterator, Mapping

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_SECONDS, EVENING

MAX_BARS = 20_000_000
FIELDS = ("open", "high", "low", "close", "volume")
OPEN, HIGH, LOW, CLOSE, VOLUME = range(5)


@dataclass
class Bars:
    """Rows of bars, sorted by symbol and then by time, with no duplicates, and what reading them showed."""

    symbols: list[str]
    symbol: np.ndarray  # positions in `symbols`
    stamp: np.ndarray  # seconds since 1970 on the exchange's clock
    values: np.ndarray  # float32: a column for each of FIELDS, for each signal, and for the factor if `adjusted`
    adjusted: bool = False  # whether prices and volumes come with Qlib's adjustment factor
    offsets: set[int] = field(default_factory=set)  # from UTC, in seconds, that the times were written with
    last_offset: int | None = None  # that of the latest bar
    zone: str | datetime.tzinfo | None = None  # of the stamps, if an option or a column's type names it
    has_unmarked_times: bool = False  # whether some times have no offset
    dated_by_trading_day: bool = False  # whether an evening's bars carry the date of the trading day that follows
    are_trades: bool = False  # whether the input's rows are single trades
    turnover: np.ndarray | None = None  # the money traded in each row, until the volumes are checked
    lots_column: str | None = None  # the name of a volume column which says that it counts lots
    running_totals: bool = False  # whether the input's volumes were the day's totals so far
    volume_units: Mapping[str, float] = field(default_factory=dict)  # by symbol: the shares in one unit of the input
    notes: list[str] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)  # a sentence for each row that was mended or dropped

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

    def only(self, rows: np.ndarray) -> Bars:
        """A copy with these rows."""
        return replace(self, symbol=self.symbol[rows], stamp=self.stamp[rows], values=self.values[rows])

    def gaps_within_days(self) -> np.ndarray:
        """The seconds from each bar to its symbol's next, if that comes within half a day."""
        gaps = np.diff(self.stamp)[np.diff(self.symbol) == 0]
        return np.asarray(gaps[gaps < DAY_SECONDS // 2])

    def has_evenings_first(self) -> bool:
        """Before sorting: whether the rows run forward in time, except that a date's evening precedes its morning."""
        stamp = self.stamp[:1_000_000]
        step, day = np.diff(stamp), stamp // DAY_SECONDS
        back = (step < -DAY_SECONDS // 4) & (np.diff(day) == 0) & (stamp[:-1] % DAY_SECONDS >= EVENING * 60)
        to_morning = (back & (np.diff(self.symbol[: len(stamp)]) == 0)).sum()
        if to_morning <= len(np.unique(day)) / 2:
            return False
        return bool((step >= 0).mean() > 0.8 and (step < 0).sum() < 1.5 * to_morning + len(self.symbols))


def merge_bars(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """One bar from each run of bars that starts at a row in `first`. The close and the signals are the last one's."""
    bars: np.ndarray = values[np.append(first[1:], len(values)) - 1]
    bars[:, OPEN] = values[first, OPEN]
    bars[:, HIGH] = np.maximum.reduceat(values[:, HIGH], first)
    bars[:, LOW] = np.minimum.reduceat(values[:, LOW], first)
    bars[:, VOLUME] = np.add.reduceat(values[:, VOLUME], first, dtype=np.float64)
    return bars
