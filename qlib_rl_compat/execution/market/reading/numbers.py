"""Numbers, with either decimal mark and any thousands separator."""

from __future__ import annotations

import re
import unicodedata
from typing import Any, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.reading.table import Chunk, Table

NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
SPELLING = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip(" \t\n$¥€£").lower()


def _read(text: str, mark: str) -> float | None:
    if not SPELLING[mark].fullmatch(text):
        return None
    try:
        return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
    except ValueError:
        return None


def find_decimal_mark(table: Table, roles: Sequence[str]) -> str:
    """The mark of the first number that can be read in one way only, such as 10,5 or 1,234.5."""
    doubt = None
    ungrouped = False
    for chunk in table.chunks():
        for role in roles:
            if chunk.cells[role].dtype != object:
                continue
            for cell in pd.unique(chunk.cells[role]):
                if cell.isdigit():
                    ungrouped = ungrouped or len(cell) > 3
                    continue
                point, comma = _read(_tidy(cell), "."), _read(_tidy(cell), ",")
                if (point is None) != (comma is None):
                    return "." if comma is None else ","
                if point != comma and doubt is None:
                    doubt = cell, chunk.lines[chunk.cells[role] == cell][0]
        # Prices with three decimals are common, and a comma-separated file all but rules out a decimal comma.
        if doubt and "." in doubt[0] and (table.separator == "," or ungrouped):
            return "."
    if doubt is None:
        return "."
    cell, line = doubt
    raise table.error(
        line, f"{cell!r} may hold a decimal mark or a thousands separator. Pass --decimal point or --decimal comma."
    )


def read_numbers(table: Table, chunk: Chunk, role: str, mark: str) -> Any:
    """The column as float64, with NaN for cells that hold no value."""
    cells = chunk.cells[role]
    if mark == "." or cells.dtype != object:
        try:
            return np.asarray(cells.astype(np.float64))
        except ValueError:
            pass
    codes, distinct = pd.factorize(cells)
    values = np.full(len(distinct), np.nan)
    for code, cell in enumerate(distinct):
        text = _tidy(cell)
        if text not in NO_VALUE:
            value = _read(text, mark)
            if value is None:
                cause = f"{table.name(role)} is {cell!r}, which is not a number with the decimal mark {mark!r}."
                raise table.error(chunk.lines[codes == code][0], cause)
            values[code] = value
    return values[codes]
