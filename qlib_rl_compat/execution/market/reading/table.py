"""A CSV or Parquet file as chunks of cells, each row with its line number."""

from __future__ import annotations

import codecs
import csv
import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Iterator, Mapping

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.reading import columns

CHUNK_ROWS = 4096
HEADER_WITHIN_LINES = 100
SEPARATORS = ",;\t|， "
SUMMARY_ROW = re.compile(r"\s*((grand |sub)?totals?|sum|average|合计|总计|小计)\W*$", re.IGNORECASE)
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
}


@dataclass
class Chunk:
    lines: Any
    cells: dict[str, Any]
    """By role: an array of strings or, from Parquet, perhaps a Series of numbers or times."""

    def keep(self, rows: Any) -> Chunk:
        return Chunk(self.lines[rows], {role: cells[rows] for role, cells in self.cells.items()})


class Table:
    path: Path
    header: list[str]
    roles: dict[str, int]
    rows: int
    """An upper bound, known before any row is parsed."""
    skipped: set[int]
    """The lines below the header that hold remarks, units or totals."""
    separator = ","
    unit = "line"

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def where(self, line: int) -> str:
        return f"{self.path}, {self.unit} {line}"

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.where(line)}: {cause}")

    def name(self, role: str) -> str:
        return self.header[self.roles[role]].strip()

    def require(self, *roles: str, fix: str) -> None:
        """At least one of `roles` must be present."""
        if not set(roles) & set(self.roles):
            present = some((repr(name.strip()) for name in self.header if name.strip()), 20)
            raise InputError(f"{self.path}: no column is named like {roles[0]!r}. The columns are {present}. {fix}")


def open_table(path: Path, names: columns.Names, chosen: Mapping[str, str], encoding: str | None, limit: int) -> Table:
    """Counting stops once the table is known to have more than `limit` rows."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    with path.open("rb") as file:
        start = file.read(4096)
    for magic, kind in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {kind}. Save or unpack it as CSV or Parquet.")
    if start.startswith(b"PAR1"):
        return ParquetTable(path, names, chosen)
    return TextTable(path, names, chosen, [encoding] if encoding else _likely_encodings(start), limit)


def _likely_encodings(start: bytes) -> list[str]:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return [encoding]
    if start.count(0) > len(start) / 4:
        return ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    return ["utf-8", "gb18030", "cp1252"]


class TextTable(Table):
    def __init__(
        self, path: Path, names: columns.Names, chosen: Mapping[str, str], encodings: list[str], limit: int
    ) -> None:
        self.path = path
        self.skipped = set()
        for self.encoding in encodings:
            try:
                lines = self._count_lines(limit + HEADER_WITHIN_LINES)
                break
            except UnicodeError:
                continue
            except LookupError:
                raise InputError(f"--encoding {self.encoding}: there is no such encoding.") from None
        else:
            raise InputError(f"{path} is not text in {' or '.join(encodings)}. Name its encoding with --encoding.")
        self._find_header(names, chosen)
        self.rows = lines - self.header_line
        self.roles = columns.assign(self.where(self.header_line), self.header, names, chosen)

    def _open(self) -> IO[str]:
        file = self.path.open(encoding=self.encoding)
        try:
            if file.read(1) != "\ufeff":
                file.seek(0)
        except UnicodeError:
            file.close()
            raise
        return file

    def _count_lines(self, enough: int) -> int:
        lines, last = 0, "\n"
        with self._open() as file:
            while lines <= enough and (block := file.read(1 << 20)):
                lines, last = lines + block.count("\n"), block[-1]
        return lines + (last != "\n")

    def _find_header(self, names: columns.Names, chosen: Mapping[str, str]) -> None:
        """The header is the line that names the most roles, under the separator that makes it so."""
        with self._open() as file:
            top = [file.readline(100_000).replace("\0", "") for _ in range(HEADER_WITHIN_LINES)]
        if not "".join(top).strip():
            raise InputError(f"{self.path} is empty.")
        most = 0
        for separator, (number, line) in itertools.product(SEPARATORS, enumerate(top, 1)):
            # A title in plain words can name roles too, so spaces count only when nothing else does.
            if separator in line and re.search(r"[^\W\d]{2}", line) and (separator != " " or most < 2):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                named = len(columns.candidates(cells, names, chosen))
                if named > most:
                    most, self.header, self.header_line, self.separator = named, cells, number, separator
        if not most:
            raise InputError(
                f"{self.path}: none of the first {HEADER_WITHIN_LINES} lines names the columns. Add a line like "
                f"{','.join(names)!r}, or say which column is which with --column."
            )

    def chunks(self) -> Iterator[Chunk]:
        with self._open() as file:
            below_header = itertools.islice(file, self.header_line, None)
            reader = csv.reader(below_header, delimiter=self.separator, skipinitialspace=True, strict=True)
            while True:
                first = self.header_line + reader.line_num + 1
                rows: list[list[str]] = []
                try:
                    rows.extend(itertools.islice(reader, CHUNK_ROWS))
                except csv.Error as error:
                    line = first + sum(map(_height, rows))
                    raise self.error(line, f"this is not valid CSV ({error}). Look for a stray quote.") from None
                if not rows:
                    return
                lines = np.arange(first, first + len(rows))
                if lines[-1] != self.header_line + reader.line_num:
                    lines = first + np.cumsum([0, *map(_height, rows[:-1])])
                chunk = self._data_rows(rows, lines)
                if len(chunk.lines):
                    yield chunk

    def _data_rows(self, rows: list[list[str]], lines: Any) -> Chunk:
        width = len(self.header)
        for i in np.flatnonzero(np.fromiter(map(len, rows), int, len(rows)) != width):
            if any(map(str.strip, rows[i][width:])):
                raise self.error(
                    lines[i],
                    f"{len(rows[i])} fields, but the header has {width}. "
                    f"Put quotes around values that contain {self.separator!r}.",
                )
            rows[i] = (rows[i] + [""] * width)[:width]
        grid = np.array(list(itertools.chain.from_iterable(rows)), dtype=object).reshape(-1, width)
        # Every row of data has a time, and most times start with a digit: only the other rows need a closer look.
        when = self.roles.get("date", self.roles.get("time", 0))
        keep = np.char.isdigit(grid[:, when].astype("U1"))
        for i in np.flatnonzero(~keep):
            keep[i] = self._is_data(rows[i], when, lines[i])
        return Chunk(lines[keep], {role: grid[keep, position] for role, position in self.roles.items()})

    def _is_data(self, row: list[str], when: int, line: int) -> bool:
        filled = [cell for cell in row if cell.strip()]
        if not filled or [cell.lstrip("\ufeff") for cell in row] == self.header:
            return False
        has_numbers = len(filled) > 1 and any(re.fullmatch(r"[\d\s.,+-]*\d\s*", cell) for cell in filled)
        is_summary = not re.search(r"\d", row[when]) and any(map(SUMMARY_ROW.match, filled))
        if has_numbers and not is_summary:
            return True
        self.skipped.add(int(line))
        return False


def _height(row: list[str]) -> int:
    return 1 + sum(cell.count("\n") for cell in row)


class ParquetTable(Table):
    unit = "row"

    def __init__(self, path: Path, names: columns.Names, chosen: Mapping[str, str]) -> None:
        self.path = path
        self.skipped = set()
        with path.open("rb") as file:
            parquet = self._parquet(file)
            self.header, self.rows = parquet.schema_arrow.names, parquet.metadata.num_rows
        self.roles = columns.assign(str(path), self.header, names, chosen)

    def _parquet(self, file: IO[bytes]) -> Any:
        try:
            import pyarrow.parquet
        except ImportError as error:
            raise InputError(
                f'Reading {self.path} needs pyarrow ({error}). With NumPy 1 or 2: pip install "pyarrow<26"'
            ) from None
        try:
            return pyarrow.parquet.ParquetFile(file)
        except (ValueError, OSError) as error:
            raise InputError(f"{self.path} is a damaged Parquet file: {error}") from None

    def chunks(self) -> Iterator[Chunk]:
        first = 1
        wanted = {role: self.header[position] for role, position in self.roles.items()}
        with self.path.open("rb") as file:
            for batch in self._parquet(file).iter_batches(50 * CHUNK_ROWS, columns=sorted(set(wanted.values()))):
                cells = {role: _cells(role, batch.column(name).to_pandas()) for role, name in wanted.items()}
                yield Chunk(np.arange(first, first + batch.num_rows), cells)
                first += batch.num_rows


def _cells(role: str, values: pd.Series) -> Any:
    typed = "M" if role in ("date", "time") else "" if role in ("symbol", "direction") else "fiu"
    if values.dtype.kind in typed:
        return values
    codes, distinct = pd.factorize(values)
    return np.array([*map(str, distinct), ""], dtype=object)[codes]
