"""Tables of bars, checked and merged into one sorted set of arrays."""

from __future__ import annotations

import collections
import re
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from qlib_rl_compat.execution.market.bars import FIELDS, MAX_BARS, Bars
from qlib_rl_compat.execution.market.cleaning import bad_rows, volumes
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, has_daylight_saving
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.options import ReadingOptions, Source
from qlib_rl_compat.execution.market.reading import symbols
from qlib_rl_compat.execution.market.reading import table as columns
from qlib_rl_compat.execution.market.reading.cells import (
    ABSENT,
    StampReader,
    find_date_order,
    find_decimal_mark,
    read_numbers,
)
from qlib_rl_compat.execution.market.reading.sources import TableFinder, market_in
from qlib_rl_compat.execution.market.reading.table import InputTable, distinct

NEEDED, FIX = ("time date", "close", "volume ticks"), "Say which it is with --column {}=NAME."
IN_LOTS = re.compile(r"(?i)[手張张]|(?<![a-z])lots?\b")
NOTES = {  # with the number of items to show
    "passed over": (10, "Passed over what holds no bars, or lies below a folder that does: {}."),
    "encoding": (3, "Read text as {} (--encoding)."),
    "unused": (200, "Unused columns (--feature, --column): {}."),
    "absent": (3, "Used the close where there is no column for {} (--column)."),
    "ticks": (3, "Took {} for the volume, since no other is given (--column)."),
    "factor": (3, "Undid {}: prices and volumes are as traded, and amounts are real shares."),
    "file name": (3, "Took the symbol from the file name (--symbol): {}."),
    "renamed": (5, "Renamed symbols that are not safe file names: {}."),
    "case": (5, "Took symbols that differ only in case for one: {}."),
    "not found": (20, "There are no bars for {} (--instruments)."),
    "remarks": (3, "Skipped remarks or totals: {}."),
    "idle": (3, "Took rows without prices or volume for bars without trades, in {}."),
}


def bar_roles(options: ReadingOptions) -> columns.ColumnRoles:
    """The columns of a table of bars."""
    return columns.ColumnRoles(columns.BAR_NAMES, NEEDED, FIX, options.columns, options.known_columns)


def read_bars(sources: Sequence[Source], options: ReadingOptions) -> Bars:
    """The bars in files, folders and DataFrames, with notes on all that was assumed, mended or not used."""
    opened, tables, room = TableFinder(bar_roles(options), options, MAX_BARS), [], MAX_BARS
    for table in (table for source in sources for table in opened.tables(source)):
        if (room := room - table.rows) < 0:
            fix = "Use fewer symbols or days, or longer bars."
            raise InputError(f"{table.name} takes the input past {MAX_BARS:,} rows, the most in one project. {fix}")
        table.at.update({f"+{name}": columns.column_position(table, name, "--feature") for name in options.signals})
        tables.append(table)
    is_market = any(isinstance(source, Path) and market_in(source, options) for source in sources)
    reader = _Reader(tables, options, () if is_market else options.instruments)
    reader.note("passed over", opened.passed_over)
    return reader.read()


class _Reader:
    """Fills one set of arrays from all tables, a chunk at a time, and collects the notes."""

    def __init__(self, tables: list[InputTable], options: ReadingOptions, wanted: Iterable[str]) -> None:
        self.tables, self.options, self.wanted = tables, options, set(map(symbols.normalize, wanted))
        adjusted = any("factor" in table.at for table in tables)
        room = sum(table.rows for table in tables)
        self.fields = [*FIELDS, *(f"+{name}" for name in options.signals)]
        if adjusted:
            self.fields.append("factor")
        self.symbols, self.size = symbols.SymbolCodes(), 0
        self.noted: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self.file, self.line, symbol = (np.empty(room, np.int32) for _ in range(3))
        values = np.empty((room, len(self.fields)), np.float32)
        self.bars = Bars([], symbol, np.empty(room, np.int64), values, options.signals, adjusted)
        if any("turnover" in table.at for table in tables):
            self.bars.turnover = np.full(room, np.nan, np.float32)
        self.latest = 0

    def note(self, kind: str, items: Iterable[str]) -> None:
        self.noted[kind].update(dict.fromkeys(items))

    def read(self) -> Bars:
        bars, codes = self.bars, self.symbols.codes
        with tqdm(
            desc="Reading", total=len(self.line), unit=" bars", unit_scale=True, disable=None, leave=False
        ) as bar:
            for number in range(len(self.tables)):
                self._read_table(number, bar)
        if not self.size:
            why = "".join(bars.bad_rows[:1]) or "See --symbol, --instruments, --start and --end."
            raise InputError(f"{some(table.name for table in self.tables) or 'The input'}: there are no bars. {why}")
        bars.symbols = sorted(names := [*map(symbols.as_file_name, codes)])
        bars.symbol = np.searchsorted(bars.symbols, names).astype(np.int32)[bars.symbol[: self.size]]
        bars.take(slice(self.size))
        bars.has_unmarked_times, bars.offsets = ABSENT in bars.offsets, bars.offsets - {ABSENT}
        bars.may_shift = bars.has_unmarked_times and not self._is_clock_stated()
        bars.dated_by_trading_day = bars.has_evenings_first()
        spellings, bars.are_trades = self.symbols.spellings, self._are_trades()
        if bars.are_trades:
            volumes.sort_trades(bars, self.file)
        else:
            bad_rows.sort_without_duplicates(bars, lambda n: self.tables[self.file[n]].where(self.line[n]), spellings)
        self.note("renamed", (f"{old!r} to {new}" for old, new in zip(codes, names) if old != new))
        self.note("case", (" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1))
        self.note("not found", sorted(self.wanted - set(codes)))
        bars.notes += [text.format(some(self.noted[k], most)) for k, (most, text) in NOTES.items() if self.noted[k]]
        return bars

    def _is_clock_stated(self) -> bool:
        """Whether the options convert the times to the exchange's clock, or name a clock that never changes."""
        target, source = self.options.timezone, self.options.source_timezone
        zone = target or source
        if zone is None:
            return False
        return bool(target and source) or not has_daylight_saving(self.bars.stamp // DAY_SECONDS, zone)

    def _are_trades(self) -> bool:
        if self.options.volume_kind in ("bar", "trade"):
            return self.options.volume_kind == "trade"
        has_ranges = any(table.columns("open", "high", "low") for table in self.tables)
        return not has_ranges and volumes.have_irregular_times(self.bars.stamp)

    def _choose_volume(self, table: InputTable) -> None:
        """Settle which columns give the volume and its unit."""
        at = table.at

        def has_numbers(role: str) -> bool:
            columns = (read_numbers(chunk[at[role]], ".") for chunk in table.chunks()) if role in at else ()
            return any((column > 0).any() for column in columns)

        is_chosen = "volume" in bar_roles(self.options).for_header(table.header).chosen
        if (ticks := at.pop("ticks", None)) is not None and not is_chosen and not has_numbers("volume"):
            at["volume"] = ticks
            self.note("ticks", [repr(table.header[ticks])])
        are_contracts = "turnover" in at and has_numbers("open_interest")
        at.pop("open_interest", None)
        if are_contracts:  # Their turnover shows the contract's multiplier, and orders count contracts.
            del at["turnover"]
        elif IN_LOTS.search(table.header[at["volume"]]):
            self.bars.lots_column = table.header[at["volume"]]

    def _read_table(self, number: int, progress: tqdm) -> None:
        table, at, options, bad = self.tables[number], self.tables[number].at, self.options, self.bars.bad_rows
        self._choose_volume(table)
        self.note("unused", (repr(n) for i, n in enumerate(table.header) if i not in at.values() and n.strip("_")))
        self.note("absent", (role for role in FIELDS if role not in at))
        self.note("factor", (table.header[i] for role, i in at.items() if role == "factor"))
        if not (options.encoding or table.encoding.startswith("utf")):
            self.note("encoding", [table.encoding])
        # One month's dates may be ambiguous where the next one's are not.
        near = (*self.tables[number : number + 40], *self.tables[max(number - 40, 0) : number])
        reader = StampReader(table, options.date_order or find_date_order(near), options, self.bars.offsets)
        mark = options.decimal or find_decimal_mark(table, table.columns(*self.fields))
        known, symbol = len(bad), options.symbol
        for chunk in table.chunks():
            day, second = reader.read(chunk, *table.columns("time", "date"))
            if "symbol" not in at and not symbol and table.path and (day != ABSENT).any():
                years = np.unique(day[day != ABSENT].astype("datetime64[D]").astype("datetime64[Y]")).astype(str)
                self.note("file name", [symbol := symbols.symbol_in(table.path, years)])
            if "symbol" not in at and (day != ABSENT).any() and symbols.is_unusable(symbol or ""):
                raise InputError(f"{table.name} has no symbol column, and no name that can serve. Pass --symbol.")
            kept = self._read_chunk(number, chunk, np.where(second == ABSENT, ABSENT, day), second, symbol or "", mark)
            self._note_latest((day * DAY_SECONDS + second)[kept], reader.row_offsets[kept])
            progress.update(len(chunk))
            if bad_rows.are_too_many(len(bad) - known, table.rows):
                fix = "Correct them, or see --column, --names, --decimal and --date-order."
                raise InputError(f"{bad[known].rpartition('. ')[0]}. Too many rows are bad to pass over them. {fix}")
        table.first = []

    def _note_latest(self, stamps: np.ndarray, offsets: np.ndarray) -> None:
        """Keep the offset from UTC of the latest bar, to which a live call converts its `now`."""
        if len(stamps) and stamps.max() >= self.latest:
            self.latest, offset = int(stamps.max()), int(offsets[stamps.argmax()])
            self.bars.last_offset = None if offset == ABSENT else offset

    def _read_chunk(
        self, number: int, chunk: pd.DataFrame, day: np.ndarray, second: np.ndarray, own: str, mark: str
    ) -> np.ndarray:
        """Add the chunk's good rows to the bars, and return which they are."""
        table, at, options, bars = self.tables[number], self.tables[number].at, self.options, self.bars
        codes, texts = distinct(chunk[at["symbol"]]) if "symbol" in at else (np.zeros(len(chunk), int), [own])
        names, only = [*map(symbols.normalize, texts)], options.symbol and symbols.normalize(options.symbol)
        keep = np.array([name == (only or name) and name in (self.wanted or [name]) for name in names])[codes]
        keep &= (day == ABSENT) | ((day >= (options.start or 0)) & (day <= (options.end or np.inf)))
        read = {role: read_numbers(chunk[at[role]], mark) for role in self.fields if role in at}
        values = np.column_stack([{"factor": np.ones(len(day)), **read}.get(f, read["close"]) for f in self.fields])
        if (remark := keep & (day == ABSENT) & ~bad_rows.is_price(read["close"])).any():
            rows = chunk[remark & (chunk != "").any(axis=1)].itertuples()
            self.note("remarks", (table.where(n) for n, *cells in rows if "".join(map(str, cells)).strip()))
        idle = keep & (day != ABSENT) & bad_rows.have_no_trades(values)
        if idle.any():
            self.note("idle", [table.name])
        keep &= ~remark & ~idle

        def name(rows: np.ndarray, role: str, cause: str, remedy: str = bad_rows.DROPPED) -> None:
            for line, cell in chunk[at[role]][rows & keep].items() if role in at and rows.any() else ():
                column = table.header[at[role]] or role
                bars.bad_rows.append(f"{table.where(line)}: {column} is {str(cell)[:60]!r}, {cause}. {remedy}.")
            keep[rows] &= remedy != bad_rows.DROPPED

        when = "time" if "time" in at else "date"
        beyond = chunk.iloc[:, len(table.header) :].to_numpy(bool).any(axis=1)
        name(beyond, when, f"in a row with more than the header's {len(table.header)} fields")
        name(day == ABSENT, when, "which gives no date and time like 2024-01-31 09:30 (--column date=NAME)")
        name(np.array([*map(symbols.is_unusable, names)])[codes], "symbol", "which cannot be a symbol")
        bad_rows.mend(values, self.fields, mark, name)
        if "high" in at and "low" in at:
            name(bad_rows.swap_high_and_low(values), "high", "which is below the low", "Swapped them")
        numbering = np.zeros(len(texts), np.int32)
        for code in pd.unique(codes[keep]):
            numbering[code] = self.symbols.code(texts[code], table.name)
        span = slice(self.size, self.size + int(keep.sum()))
        bars.symbol[span], bars.stamp[span] = numbering[codes[keep]], (day * DAY_SECONDS + second)[keep]
        bars.values[span], self.file[span], self.line[span] = values[keep], number, chunk.index[keep]
        if bars.turnover is not None and "turnover" in at:
            bars.turnover[span] = read_numbers(chunk[at["turnover"]], mark)[keep].clip(0, bad_rows.LARGEST)
        self.size = span.stop
        return np.asarray(keep)
