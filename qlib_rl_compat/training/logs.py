"""Logged values as the writers need them."""

from __future__ import annotations

import functools
import numbers
import re
from decimal import Decimal
from typing import Any, Mapping

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_float(value: object) -> object:
    """A number of any type as a float, the only kind that the writers see. Anything else as it is."""
    if type(value) in (float, str, pd.Timestamp):
        return value
    if isinstance(value, (float, int)):
        return float(value)
    single = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
    is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
    return float(single) if isinstance(single, (numbers.Real, Decimal, np.bool_)) and not is_time else value


@functools.lru_cache(maxsize=1024)
def _as_text(name_or_text: object) -> Any:
    is_formula = isinstance(name_or_text, str) and _FORMULA.match(name_or_text) and not _NUMBER.fullmatch(name_or_text)
    return f"'{name_or_text}" if is_formula else name_or_text


def spreadsheet_safe(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with an apostrophe before each name or text that a spreadsheet would run as a formula."""
    return {_as_text(name): _as_text(value) if isinstance(value, str) else value for name, value in row.items()}
