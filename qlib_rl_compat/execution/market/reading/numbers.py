"""Numbers, with either decimal mark and any thousands separator."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from typing import Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import InputTable, distinct

UNREADABLE = -np.inf
NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
SPELLING = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}


def _read(cell: str, mark: str) -> float:
    text = unicodedata.normalize("NFKC", cell).strip(" \t\n$¥€£").lower()
    if text not in NO_VALUE and SPELLING[mark].fullmatch(text):
        with contextlib.suppress(ValueError):
            return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
    return np.nan if text in NO_VALUE else UNREADABLE


def find_decimal_mark(table: InputTable, positions: Sequence[int]) -> str:
    """The mark of most of the first numbers that can be read in one way only, such as 10,5 or 1,234.5."""
    doubt, ungrouped = None, False
    for chunk in table.chunks():
        votes = []
        for cell in (cell for p in positions if chunk[p].dtype.kind not in "fiu" for cell in distinct(chunk[p])[1]):
            ungrouped = ungrouped or (cell.isdigit() and len(cell) > 3)
            point, comma = (0.0, 0.0) if cell.isdigit() else (_read(cell, "."), _read(cell, ","))
            if (point == UNREADABLE) != (comma == UNREADABLE):
                votes.append("." if comma == UNREADABLE else ",")
            elif abs(point - comma) > 0:
                doubt = doubt or (cell, chunk.index[(chunk[list(positions)].astype(str) == cell).any(axis=1)][0])
            if len(votes) == 9:
                break
        # Prices with three decimals are common, and a comma-separated file all but rules out a decimal comma.
        if doubt and "." in doubt[0] and (table.separator == "," or ungrouped):
            votes.append(".")
        if votes:
            return max(".,", key=votes.count)
    if doubt is None:
        return "."
    cause = f"{doubt[0]!r} may hold a decimal mark or a thousands separator. Pass --decimal point or --decimal comma."
    raise InputError(f"{table.where(doubt[1])}: {cause}")


def read_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """The column as float64, with NaN for a cell that holds no value and UNREADABLE for one that holds no number."""
    if mark == "." or cells.dtype.kind in "fiu":
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(cells.to_numpy().astype(np.float64))
    codes, texts = distinct(cells)
    return np.asarray(np.array([_read(text, mark) for text in texts])[codes])
