"""Files of bars, checked and merged into one sorted set of arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.market.reading import symbols
from qlib_rl_compat.execution.market.reading.columns import BAR_NAMES
from qlib_rl_compat.execution.market.reading.numbers import find_decimal_mark, read_numbers
from qlib_rl_compat.execution.market.reading.stamps import StampReader, stamp_text
from qlib_rl_compat.execution.market.reading.table import Chunk, Table, open_table

MAX_BARS = 20_000_000
FIELDS = ("open", "high", "low", "close", "volume")
OPEN, HIGH, LOW, CLOSE, VOLUME = range(5)
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq")
LARGEST = 1e30  # Qlib stores float32, and volumes are summed.


@dataclass(frozen=True)
class Dialect:
    """What the user said about the files. Whatever is None is worked out."""

    symbol: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    timezone: str | None = None


@dataclass
class Bars:
    """Sorted by symbol, then by time, with no duplicates."""

    symbols: list[str]
    symbol: Any
    """Positions in `symbols`."""
    stamp: Any
    """Seconds since 1970 on the exchange's clock."""
    values: Any
    """One float32 column for each of FIELDS."""
    zoned: bool = False
    """Whether times came with an offset from UTC, and no time zone was named to convert them to."""
    notes: list[str] = field(default_factory=list)


def read_bars(paths: Sequence[Path], dialect: Dialect) -> Bars:
    return _Reader(_open_tables(paths, dialect), dialect).read()


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            found = [p for p in path.iterdir() if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")]
        elif not path.exists() and "*" in path.name:  # Windows leaves patterns to the program.
            found = list(path.parent.glob(path.name))
        else:
            found = [path]
        if not found:
            raise InputError(f"{path}: no CSV or Parquet files are there.")
        yield from sorted(found)


def _open_tables(paths: Sequence[Path], dialect: Dialect) -> list[Table]:
    tables, room = [], MAX_BARS
    for path in _files(paths):
        table = open_table(path, BAR_NAMES, dialect.columns, dialect.encoding, room)
        room -= table.rows
        if room < 0:
            raise InputError(
                f"{path} takes the input past {MAX_BARS:,} rows, the most that one project holds. "
                "Use fewer symbols or days, or longer bars."
            )
        for roles in (("time", "date"), ("close",), ("volume",)):
            table.require(*roles, fix=f"Say which it is with --column {roles[0]}=NAME.")
        tables.append(table)
    return tables


class _Reader:
    def __init__(self, tables: list[Table], dialect: Dialect) -> None:
        self.tables = tables
        self.dialect = dialect
        self.symbols = symbols.Symbols()
        self.offsets: dict[int, Path] = {}
        self.notes: list[str] = []
        self.without_prices = 0
        room = sum(table.rows for table in tables)
        self.size = 0
        self.symbol, self.file, self.line = (np.empty(room, np.int32) for _ in range(3))
        self.stamp = np.empty(room, np.int64)
        self.values = np.empty((room, len(FIELDS)), np.float32)

    def read(self) -> Bars:
        with tqdm(
            desc="Reading", total=len(self.stamp), unit=" bars", unit_scale=True, disable=None, leave=False
        ) as bar:
            for number in range(len(self.tables)):
                self._read_table(number, bar)
        if not self.size:
            which = f" of {self.dialect.symbol}" if self.dialect.symbol else ""
            raise InputError(f"{some(table.path for table in self.tables)}: there are no bars{which}.")
        if self.offsets and max(self.offsets) - min(self.offsets) > 3600:
            files = some(dict.fromkeys(self.offsets.values()))
            raise InputError(f"{files}: the times are in several time zones. Name the exchange's with --timezone.")
        names = sorted(self.symbols.names)
        rank = {name: position for position, name in enumerate(names)}
        symbol = np.array([rank[name] for name in self.symbols.names], np.int32)[self.symbol[: self.size]]
        rows = self._sorted_rows(symbol)
        self._take_notes()
        return Bars(names, symbol[rows], self.stamp[rows], self.values[rows], bool(self.offsets), self.notes)

    def _read_table(self, number: int, progress: Any) -> None:
        table = self.tables[number]
        present = [role for role in FIELDS if role in table.roles]
        mark = self.dialect.decimal or find_decimal_mark(table, present)
        stamps = StampReader(table, self.dialect.date_order, self.dialect.timezone)
        for chunk in table.chunks():
            progress.update(len(chunk.lines))
            chunk = self._of_chosen_symbol(chunk)
            numbers = {role: read_numbers(table, chunk, role, mark) for role in present}
            values = np.column_stack([numbers.get(role, numbers["close"]) for role in FIELDS])
            # Vendors write a bar without trades as a row without prices.
            traded = ~np.isnan(values[:, :VOLUME]).all(axis=1) | (values[:, VOLUME] > 0)
            if not traded.all():
                self.without_prices += int((~traded).sum())
                chunk, values = chunk.keep(traded), values[traded]
            if len(values):
                _check_values(table, chunk, values)
                rows = slice(self.size, self.size + len(values))
                self.symbol[rows], self.stamp[rows] = self._symbol_codes(table, chunk), stamps.read(chunk)
                self.values[rows], self.file[rows], self.line[rows] = values, number, chunk.lines
                self.size = rows.stop
        self.offsets.update(dict.fromkeys(stamps.offsets, table.path))

    def _of_chosen_symbol(self, chunk: Chunk) -> Chunk:
        if self.dialect.symbol is None or "symbol" not in chunk.cells:
            return chunk
        codes, distinct = pd.factorize(chunk.cells["symbol"])
        wanted = symbols.tidy(self.dialect.symbol)
        return chunk.keep(np.array([symbols.tidy(text) == wanted for text in distinct], bool)[codes])

    def _symbol_codes(self, table: Table, chunk: Chunk) -> Any:
        if "symbol" not in chunk.cells:
            return self.symbols.code(self.dialect.symbol or table.path.stem, str(table.path))
        codes, distinct = pd.factorize(chunk.cells["symbol"])
        lines = chunk.lines[np.unique(codes, return_index=True)[1]]
        return np.array([self.symbols.code(text, table.where(line)) for text, line in zip(distinct, lines)])[codes]

    def _sorted_rows(self, symbol: Any) -> Any:
        key = (symbol.astype(np.int64) << 34) + self.stamp[: self.size]
        rows = np.argsort(key, kind="stable")
        key = key[rows]
        repeats = np.flatnonzero(key[1:] == key[:-1]) + 1
        differs = (self.values[rows[repeats]] != self.values[rows[repeats - 1]]).any(axis=1)
        if differs.any():
            first = repeats[differs][0]
            raise self._conflict(rows[first - 1], rows[first])
        if len(repeats):
            self.notes.append(f"Dropped {counted(len(repeats), 'exact duplicate')}.")
        return np.delete(rows, repeats)

    def _conflict(self, earlier: int, later: int) -> InputError:
        table = self.tables[int(self.file[later])]
        column = np.flatnonzero(self.values[earlier] != self.values[later])[0]
        fix = "Remove one of them."
        if "symbol" not in table.roles:
            fix = "Remove one of them or, if they are different stocks, pass --column symbol=NAME."
        spellings = sorted(self.symbols.spellings[self.symbols.names[self.symbol[later]]])
        if len(spellings) > 1:
            fix = f"{some(spellings)} differ only in case, which Qlib's file names ignore. Rename all but one."
        if not (self.stamp[: self.size] % 86_400).any():
            fix = "No bar has a time of day: name that column with --column time=NAME."
        return table.error(
            self.line[later],
            f"a second bar for {self.symbols.names[self.symbol[later]]} at {stamp_text(self.stamp[later])}, with "
            f"{FIELDS[column]} {self.values[later, column]!s} against {self.values[earlier, column]!s} in "
            f"{self.tables[self.file[earlier]].where(self.line[earlier])}. {fix}",
        )

    def _take_notes(self) -> None:
        skipped = [table.where(line) for table in self.tables for line in sorted(table.skipped)]
        unnamed = [table.path.name for table in self.tables if "symbol" not in table.roles and not self.dialect.symbol]
        absent = [role for role in FIELDS if any(role not in table.roles for table in self.tables)]
        renamed = [f"{old!r} to {new}" for old, new in self.symbols.renamed.items()]
        joined = [" and ".join(sorted(each)) for each in self.symbols.spellings.values() if len(each) > 1]
        for found, note in (
            (joined, f"Took symbols that differ only in case for one: {some(joined)}."),
            (skipped, f"Skipped {counted(len(skipped), 'line')} of remarks or totals: {some(skipped, 3)}."),
            (self.without_prices, f"Took {counted(self.without_prices, 'row')} without prices as missing bars."),
            (unnamed, f"Took the symbol from the file name (--symbol): {some(unnamed, 3)}."),
            (absent, f"Used the close where there is no column for {some(absent)} (--column)."),
            (renamed, f"Renamed symbols that are not safe file names: {some(renamed)}."),
            (set(self.offsets) == {0}, "Times are in UTC. For the exchange's own clock, pass --timezone."),
        ):
            if found:
                self.notes.append(note)


def _check_values(table: Table, chunk: Chunk, values: Any) -> None:
    valid = (values > 1 / LARGEST) & (values < LARGEST)
    valid[:, VOLUME] |= values[:, VOLUME] == 0
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        role, value = FIELDS[column] if FIELDS[column] in table.roles else "close", values[row, column]
        if np.isnan(value):
            cause = "has no value"
        elif value > 0:
            cause = f"is {value:g}, which is out of range"
        else:
            cause = f"is {value:g}, but " + (
                "a volume cannot be negative" if role == "volume" else "prices must be positive"
            )
        raise table.error(chunk.lines[row], f"{table.name(role)} {cause}. Correct the row or remove it.")
    upside_down = np.flatnonzero(values[:, HIGH] < values[:, LOW])
    if len(upside_down) and {"high", "low"} <= set(table.roles):
        high, low = values[upside_down[0], [HIGH, LOW]]
        raise table.error(chunk.lines[upside_down[0]], f"the high, {high:g}, is below the low, {low:g}.")
