"""Tables of bars, checked and merged into one sorted set of arrays."""

from __future__ import annotations

import collections
import itertools
import re
from pathlib import Path
from typing import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from qlib_rl_compat.execution.market.bars import FIELDS, MAX_BARS, Bars
from qlib_rl_compat.execution.market.cleaning import bad_rows, volumes
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.options import ReadingOptions, Source
from qlib_rl_compat.execution.market.reading import symbols
from qlib_rl_compat.execution.market.reading.cells import (
    ABSENT,
    StampReader,
    find_date_order,
    find_decimal_mark,
    read_numbers,
)
from qlib_rl_compat.execution.market.reading.sources import TableFinder, market_in
from qlib_rl_compat.execution.market.reading.table import BAR_NAMES, ColumnRoles, InputTable, column_position, distinct

NEEDED_ROLES = ("time date", "close", "volume ticks")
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


def bar_roles(options: ReadingOptions) -> ColumnRoles:
    """The columns of a table of bars."""
    fix = "Say which it is with --column {}=NAME."
    return ColumnRoles(BAR_NAMES, NEEDED_ROLES, fix, options.columns, options.known_columns)


def read_bars(sources: Sequence[Source], options: ReadingOptions, known: Collection[str] = ()) -> Bars:
    """The bars in files, folders and DataFrames, with notes on all that was assumed, mended or not used.

    Files that are named for one of the `known` symbols are never taken for another. Raises InputError for bad input.
    """
    finder, tables, room = TableFinder(bar_roles(options), options, MAX_BARS), [], MAX_BARS
    for table in itertools.chain.from_iterable(map(finder.tables, sources)):
        if (room := room - table.rows) < 0:
            fix = "Use fewer symbols or days, or longer bars."
            raise InputError(f"{table.name} takes the input past {MAX_BARS:,} rows, the most in one project. {fix}")
        table.positions.update({f"+{name}": column_position(table, name, "--feature") for name in options.features})
        tables.append(table)
    if options.symbol:
        tables = _tables_of(options.symbol, tables, sources, known)
    is_market = any(isinstance(source, Path) and market_in(source, options) for source in sources)
    reader = _BarReader(tables, options, () if is_market else options.instruments)
    reader.note("passed over", finder.passed_over)
    return reader.read()


def _tables_of(
    symbol: str, tables: list[InputTable], sources: Sequence[Source], known: Collection[str]
) -> list[InputTable]:
    """Without the tables that have no symbol column, and whose path shows that they are of another symbol.

    If no path names a known symbol, all are this one's. So is a file that the user named, unless it is named for
    another. A lone file may still be, if the symbol is new: it may have been renamed.
    """
    wanted = symbols.match_symbol(symbol, known)
    may_be_renamed = len(tables) == 1 and wanted not in known
    known = {wanted, *known}
    given = {str(source) for source in sources if isinstance(source, Path)}
    paths = {table.name: table.path for table in tables if table.path and "symbol" not in table.positions}
    owners = {name: symbols.known_symbol_in(path, known) for name, path in paths.items()}
    if not any(owners.values()):
        return tables
    owners.update({name: wanted for name in given & set(owners) if not owners[name] or may_be_renamed})
    if own := [table for table in tables if owners.get(table.name, wanted) == wanted]:
        return own
    raise InputError(
        f"There are no bars for the symbol {symbol!r}. By their files' names, they are of "
        f"{some(filter(None, owners.values()))}. Give this symbol's file, or add a symbol column."
    )


class _BarReader:
    """Fills one set of arrays from all tables, a chunk at a time, and collects the notes."""

    def __init__(self, tables: list[InputTable], options: ReadingOptions, wanted: Iterable[str]) -> None:
        self.tables, self.options, self.wanted = tables, options, set(map(symbols.normalize, wanted))
        roles = {role for table in tables for role in table.positions}
        self.fields = [*FIELDS, *(f"+{name}" for name in options.features)]  # the roles of the columns of `values`
        if "factor" in roles:
            self.fields.append("factor")
        self.symbols = symbols.SymbolCodes()
        self.noted: dict[str, dict[str, None]] = collections.defaultdict(dict)  # for each of NOTES, an ordered set
        self.size = self.latest = 0  # the rows that are filled, and their latest stamp
        room = sum(table.rows for table in tables)
        self.file, self.line = np.empty((2, room), np.int32)  # where each row comes from
        values = np.empty((room, len(self.fields)), np.float32)
        self.bars = Bars([], np.empty(room, np.int32), np.empty(room, np.int64), values, "factor" in roles)
        if "turnover" in roles:
            self.bars.turnover = np.full(room, np.nan, np.float32)

    def note(self, kind: str, items: Iterable[str]) -> None:
        """Add items to one of NOTES."""
        self.noted[kind].update(dict.fromkeys(items))

    def read(self) -> Bars:
        """Read all tables, and sort their rows."""
        bars, codes = self.bars, self.symbols.codes
        progress = tqdm(desc="Reading", total=len(self.line), unit=" bars", unit_scale=True, disable=None, leave=False)
        with progress:
            for number in range(len(self.tables)):
                self._read_table(number, progress)
        if not self.size:
            why = "".join(bars.bad_rows[:1]) or "See --symbol, --instruments, --start and --end."
            raise InputError(f"{some(table.name for table in self.tables) or 'The input'}: there are no bars. {why}")
        names = [*map(symbols.as_file_name, codes)]
        bars.symbols = sorted(names)
        bars.symbol = np.searchsorted(bars.symbols, names).astype(np.int32)[bars.symbol[: self.size]]
        bars.take(slice(self.size))
        bars.has_unmarked_times, bars.offsets = ABSENT in bars.offsets, bars.offsets - {ABSENT}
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

    def _are_trades(self) -> bool:
        """Whether the rows are single trades: the user says so, or they have one price and keep to no grid."""
        if self.options.volume_kind in ("bar", "trade"):
            return self.options.volume_kind == "trade"
        has_ranges = any(table.columns("open", "high", "low") for table in self.tables)
        return not has_ranges and volumes.have_irregular_times(self.bars.stamp)

    def _choose_volume(self, table: InputTable) -> None:
        """Settle which columns give the volume and its unit."""
        at = table.positions

        def has_numbers(role: str) -> bool:
            columns = (read_numbers(chunk[at[role]], ".") for chunk in table.chunks()) if role in at else ()
            return any((column > 0).any() for column in columns)

        is_chosen = "volume" in bar_roles(self.options).chosen_in(table.header)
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
        """Add a table's rows to the bars. Raises InputError if too many are bad."""
        table, options, bad = self.tables[number], self.options, self.bars.bad_rows
        self._choose_volume(table)
        at = table.positions
        self.note("unused", (repr(n) for i, n in enumerate(table.header) if i not in at.values() and n.strip("_")))
        self.note("absent", (role for role in FIELDS if role not in at))
        self.note("factor", (table.header[i] for i in table.columns("factor")))
        if not (options.encoding or table.encoding.startswith("utf")):
            self.note("encoding", [table.encoding])
        # One month's dates may be ambiguous where the next one's are not.
        near = (*self.tables[number : number + 40], *self.tables[max(number - 40, 0) : number])
        times = StampReader(table, options.date_order or find_date_order(near), options)
        mark = options.decimal or find_decimal_mark(table, table.columns(*self.fields))
        earlier, symbol = len(bad), options.symbol or ""
        for chunk in table.chunks():
            day, second, offset = times.read(chunk, *table.columns("time", "date"))
            if "symbol" not in at and (day != ABSENT).any():
                symbol = self._symbol_of(table, symbol, day[day != ABSENT])
            day[second == ABSENT] = ABSENT
            stamp = day * DAY_SECONDS + second
            kept = self._read_chunk(number, chunk, day, stamp, symbol, mark)
            self.bars.offsets.update(pd.unique(offset[day != ABSENT]).tolist())
            if kept.any() and stamp[kept].max() >= self.latest:  # A live call converts its `now` to that bar's clock.
                self.latest, last_offset = int(stamp[kept].max()), int(offset[kept][stamp[kept].argmax()])
                self.bars.last_offset = None if last_offset == ABSENT else last_offset
                self.bars.zone = options.timezone or times.zone
            progress.update(len(chunk))
            if bad_rows.are_too_many(len(bad) - earlier, table.rows):
                fix = "Correct them, or see --column, --names, --decimal and --date-order."
                raise InputError(f"{bad[earlier].rpartition('. ')[0]}. Too many rows are bad to pass over them. {fix}")
        table.first_chunk = []

    def _symbol_of(self, table: InputTable, known: str, days: np.ndarray) -> str:
        """The symbol of a table that has no column for it: the `known` one, or else the one in its path."""
        if not known and table.path:
            years = np.unique(days.astype("datetime64[D]").astype("datetime64[Y]")).astype(str)
            known = symbols.symbol_in(table.path, years)
            self.note("file name", [known])
        if symbols.is_unusable(known):
            raise InputError(f"{table.name} has no symbol column, and no name that can serve. Pass --symbol.")
        return known

    def _read_chunk(
        self, number: int, chunk: pd.DataFrame, day: np.ndarray, stamp: np.ndarray, own: str, mark: str
    ) -> np.ndarray:
        """Add the chunk's good rows to the bars, and return which they are. `own` serves without a symbol column."""
        table, at, options, bars = self.tables[number], self.tables[number].positions, self.options, self.bars
        codes, texts = distinct(chunk[at["symbol"]]) if "symbol" in at else (np.zeros(len(chunk), int), [own])
        names, only = [*map(symbols.normalize, texts)], options.symbol and symbols.normalize(options.symbol)
        keep = np.array([name == (only or name) and name in (self.wanted or [name]) for name in names])[codes]
        keep &= (day == ABSENT) | ((day >= (options.start or 0)) & (day <= (options.end or np.inf)))
        read = {role: read_numbers(chunk[at[role]], mark) for role in self.fields if role in at}
        read.setdefault("factor", np.ones(len(day)))
        values = np.column_stack([read.get(role, read["close"]) for role in self.fields])
        if (remark := keep & (day == ABSENT) & ~bad_rows.is_price(read["close"])).any():
            rows = chunk[remark & (chunk != "").any(axis=1)].itertuples()
            self.note("remarks", (table.where(n) for n, *cells in rows if "".join(map(str, cells)).strip()))
        idle = keep & (day != ABSENT) & bad_rows.have_no_trades(values)
        if idle.any():
            self.note("idle", [table.name])
        keep &= ~remark & ~idle

        def report(rows: np.ndarray, role: str, cause: str, remedy: str = bad_rows.DROPPED) -> None:
            if role in at and rows.any():
                column = table.header[at[role]] or role
                for line, cell in chunk[at[role]][rows & keep].items():
                    bars.bad_rows.append(f"{table.where(line)}: {column} is {str(cell)[:60]!r}, {cause}. {remedy}.")
            keep[rows] &= remedy != bad_rows.DROPPED

        when = "time" if "time" in at else "date"
        beyond = chunk.iloc[:, len(table.header) :].to_numpy(bool).any(axis=1)
        report(beyond, when, f"in a row with more than the header's {len(table.header)} fields")
        report(day == ABSENT, when, "which gives no date and time like 2024-01-31 09:30 (--column date=NAME)")
        report(np.array([*map(symbols.is_unusable, names)])[codes], "symbol", "which cannot be a symbol")
        bad_rows.mend(values, self.fields, mark, report)
        if "high" in at and "low" in at:
            report(bad_rows.swap_high_and_low(values), "high", "which is below the low", "Swapped them")
        numbering = np.zeros(len(texts), np.int32)
        for code in pd.unique(codes[keep]):
            numbering[code] = self.symbols.code(texts[code], table.name)
        span = slice(self.size, self.size + int(keep.sum()))
        bars.symbol[span], bars.stamp[span] = numbering[codes[keep]], stamp[keep]
        bars.values[span], self.file[span], self.line[span] = values[keep], number, chunk.index[keep]
        if bars.turnover is not None and "turnover" in at:
            bars.turnover[span] = read_numbers(chunk[at["turnover"]], mark)[keep].clip(0, bad_rows.LARGEST)
        self.size = span.stop
        return np.asarray(keep)
