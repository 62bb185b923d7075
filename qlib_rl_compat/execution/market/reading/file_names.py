"""The symbol in the path of a file that has no symbol column."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable

MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WORD_END = r"(?![^\W_])"
BAR_SIZE = re.compile(rf"(?i)(^|[-_. ]+)(\d+(s|m|min|h)|[mh]\d\d?){WORD_END}")
NO_SYMBOL = re.compile(rf"(?i)\d\d?|({MONTH})[a-z]*|data|bars|part\b.*|\w{{32}}-\d+|(month|day)=.*|(year|date)=")


def symbol_in(path: Path, years: Iterable[str]) -> str:
    """AAA, from AAA.csv, AAA-5m-2024-01.csv or AAA/2024/01.csv. Only one of `years` can be part of a date."""
    year = f"(?:{'|'.join(years) or '$^'})"
    date = (
        rf"{year}([-_.]?\d\d?){{1,2}}|(?<![^\W_])(({MONTH})[a-z]*[-_.]?|\d\d[-_.])?{year}([-_.]?(({MONTH})[a-z]*|q\d))?"
    )
    period = re.compile(rf"(?i)(?<!\d)({date})([-_ ]+(to[-_ ]+)?\d{{4}}[\d-]*)?{WORD_END}")
    parts = [path.stem, *reversed(path.absolute().parent.parts)]
    for depth, part in enumerate(parts):
        name, periods = period.subn("", part)
        name = BAR_SIZE.sub("", name).strip("-_. ") if periods or depth else name
        is_in_a_date = any(re.fullmatch(rf"(\w+=)?{year}[\d-]*", above) for above in parts[depth : depth + 4])
        if name and not (is_in_a_date and NO_SYMBOL.fullmatch(name)):
            return name
    return path.stem
