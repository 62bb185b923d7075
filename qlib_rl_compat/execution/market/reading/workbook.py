"""A workbook's sheets as delimited text. pandas would lose the cells' formats, and fill the way to a stray cell."""

from __future__ import annotations

import csv
import functools
import io
import itertools
import re
import warnings
import zipfile
from typing import TYPE_CHECKING

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import Opener
from qlib_rl_compat.execution.market.reading.text import HEADER_WITHIN_LINES

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet  # type: ignore[import-untyped]

XLSX, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MOST_UNPACKED_BYTES = 500_000_000  # a full sheet of bars has about 350 MB
LITERAL = r'((?:"[^"]*"|\\.)*)'
match_padding = functools.lru_cache(maxsize=256)(re.compile(rf"{LITERAL}(000+){LITERAL}(?:_.|;.*)*").fullmatch)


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
            found[sheet.title], count = _as_csv(sheet, room + 1)
            room -= count
            if room < 0:
                raise InputError(f"{name} has more than {limit:,} rows, the most in one project. Use fewer.")
        return found


def _as_csv(sheet: ReadOnlyWorksheet, most_rows: int) -> tuple[bytes, int]:
    """The text and the number of rows. A column that is empty in all the first rows has no name, and is skipped."""
    sheet.reset_dimensions()  # Some programs write wrong ones.
    top = sheet.iter_rows(max_row=HEADER_WITHIN_LINES, values_only=True)
    columns = sorted({column for row in top for column, value in enumerate(row) if value is not None})
    text, count = io.StringIO(), 0
    writer = csv.writer(text)
    for row in itertools.islice(sheet.iter_rows(max_col=columns[-1] + 1), most_rows) if columns else ():
        writer.writerow([_shown(row[column]) for column in columns])
        count += 1
    return text.getvalue().encode(), count


def _shown(cell: ReadOnlyCell) -> object:
    """The cell's value. A code such as 000001 or 0700.HK is often a number, with the rest in the cell's format."""
    if not isinstance(cell.value, (int, float)) or cell.value % 1 or not (match := match_padding(cell.number_format)):
        return cell.value
    before, zeros, after = (re.sub(r'["\\]', "", part) for part in match.groups())
    return f"{before}{int(cell.value):0{len(zeros)}d}{after}"
