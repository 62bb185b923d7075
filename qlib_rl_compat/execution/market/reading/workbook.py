"""A workbook's sheets as delimited text, in time and memory that follow its cells and not its extent."""

from __future__ import annotations

import csv
import io
import itertools
import warnings
import zipfile
from typing import Iterable, Sequence

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import Opener
from qlib_rl_compat.execution.market.reading.text import HEADER_WITHIN_LINES

XLSX, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MOST_UNPACKED_BYTES = 500_000_000  # a full sheet of bars has about 350 MB
FAR = 100  # empty columns between a table and a stray cell
MOST_FAR_ROWS = 1000


def sheets(name: str, opener: Opener, magic: bytes, limit: int) -> dict[str, bytes]:
    """Each sheet by its title, as CSV in UTF-8 with a line for each row. Raises past `limit` rows."""
    if magic == XLS:  # at most 65,536 rows of 256 cells
        frames = pd.read_excel(opener(), sheet_name=None, header=None, dtype=object, na_filter=False)
        return {title: frame.to_csv(header=False, index=False).encode() for title, frame in frames.items()}
    import openpyxl  # type: ignore[import-untyped]

    with opener() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED_BYTES:
            size = f"{MOST_UNPACKED_BYTES // 10**6} MB"
            raise InputError(f"{name} unpacks to more than {size}, the most in a workbook. Save it as CSV or Parquet.")
        found, room = {}, limit + HEADER_WITHIN_LINES
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
            sheet.reset_dimensions()  # or every row is as wide as the widest
            rows = itertools.islice(sheet.iter_rows(values_only=True), room + 1)
            found[sheet.title], count = _as_csv(f"{name}, sheet {sheet.title}", rows)
            room -= count
            if room < 0:
                raise InputError(f"{name} has more than {limit:,} rows, the most in one project. Use fewer.")
        return found


def _as_csv(name: str, rows: Iterable[Sequence[object]]) -> tuple[bytes, int]:
    """The text and the number of rows. The lines that may be the header are as wide as the widest."""
    top, rest = io.StringIO(), io.StringIO()
    first_rows, writer = [], csv.writer(rest)
    count = width = widest = far_rows = 0
    for count, row in enumerate(rows, 1):
        cells = list(row)
        if len(cells) > width:
            cells, strays = _apart(cells, width)
            width = len(cells)
            if len(row) > width + FAR:
                far_rows += 1
            cells += strays
            widest = max(widest, len(cells))
        if far_rows > MOST_FAR_ROWS:
            raise InputError(f"{name}, row {count}: many rows reach far beyond the table. Delete the columns there.")
        if count <= HEADER_WITHIN_LINES:
            first_rows.append(cells)
        else:
            writer.writerow(cells)
    csv.writer(top).writerows(cells + [None] * (widest - len(cells)) for cells in first_rows)
    return (top.getvalue() + rest.getvalue()).encode(), count


def _apart(cells: list[object], width: int) -> tuple[list[object], list[object]]:
    """The cells that belong to a table of at least this width, and the filled ones far beyond it."""
    strays = []
    for position in [position for position in range(width, len(cells)) if cells[position] is not None]:
        if position - width < FAR:
            width = position + 1
        else:
            strays.append(cells[position])
    return cells[:width], strays
