"""A workbook's sheets as delimited text, in time and memory that follow its cells and not its extent."""

from __future__ import annotations

import csv
import io
import warnings
import zipfile
from typing import Iterable, Iterator, Sequence

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import Opener

XLSX, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MOST_UNPACKED_BYTES = 500_000_000  # a full sheet of bars has about 350 MB
WIDE, MOST_STRAY_ROWS = 1000, 100  # A row of more columns than WIDE, nearly all empty, has a stray cell.


def sheets(name: str, opener: Opener, magic: bytes) -> dict[str, bytes]:
    """Each sheet by its title, as CSV in UTF-8 with a line for each row."""
    if magic == XLS:  # at most 65,536 rows of 256 cells
        frames = pd.read_excel(opener(), sheet_name=None, header=None, dtype=object, na_filter=False)
        return {title: _as_csv(frame.itertuples(index=False)) for title, frame in frames.items()}
    import openpyxl  # type: ignore[import-untyped]

    with opener() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED_BYTES:
            limit = f"{MOST_UNPACKED_BYTES // 10**6} MB"
            raise InputError(f"{name} unpacks to more than {limit}, the most in a workbook. Save it as CSV or Parquet.")
        found = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
            sheet.reset_dimensions()  # or every row is as wide as the widest
            rows = sheet.iter_rows(values_only=True)
            found[sheet.title] = _as_csv(_narrowed(f"{name}, sheet {sheet.title}", rows))
        return found


def _narrowed(name: str, rows: Iterable[Sequence[object]]) -> Iterator[Sequence[object]]:
    """Without empty cells at the end. A stray cell moves next to the others, where the reader names it."""
    strays = 0
    for number, row in enumerate(rows, 1):
        cells = list(row)
        if len(cells) > WIDE and cells.count(None) > 0.9 * len(cells):
            strays += 1
            if strays > MOST_STRAY_ROWS:
                raise InputError(f"{name}, row {number}: many rows reach to column {len(cells):,}. Delete those cells.")
            cells = [*_trimmed(cells[:WIDE]), *(cell for cell in cells[WIDE:] if cell is not None)]
        yield _trimmed(cells)


def _trimmed(cells: list[object]) -> list[object]:
    while cells and cells[-1] is None:
        cells.pop()
    return cells


def _as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()
