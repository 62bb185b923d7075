"""The symbol in the path of a file that has no symbol column."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable

COMPRESSIONS = "gz|gzip|bz2|xz|snappy|zstd?|lz4|brotli"
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WORD_END = r"(?![^\W_])"
MINUTES = r"\d*[-_ .]?(min(ute)?s?|分钟线?|分鐘線?|分k?)"
BAR_SIZE = rf"{MINUTES}|\d+[-_ .]?(sec(ond)?s?|hours?|hr)|\d+[smht]|[mh]\d\d?|hourly"
CONTENTS = "intraday|ohlcv?|bars|candles|k?lines|kbars|trades|ticks|data|history|historical|prices|sample|full|adjusted"
# What follows the symbol, as in AAA_5min_bars, 600000_5分钟 or TradingView's "AAA, 5"; and what precedes it.
AFTER = re.compile(rf"(?i)(?<=[^-_. ,])([-_. ,]+({BAR_SIZE}|{CONTENTS}){WORD_END}|, \d+$)|(?<=[a-z])\d+min(ute)?s?$")
BEFORE = re.compile(rf"(?i)^(({MINUTES}|(?-i:\d+[smh])|{CONTENTS})[-_. ]+)+(?=.)")
ONLY_A_SIZE = re.compile(rf"(?i)(?=\d){MINUTES}|minutes?|(?-i:\d+[smh])")  # MIN, 3M and M1 are symbols
NO_SYMBOL = re.compile(
    rf"(?i)\d\d?|({MONTH})[a-z]*|{BAR_SIZE}|{CONTENTS}|part\b.*|\w{{32}}-\d+|(month|day)=.*|(year|date)="
)


def symbol_in(path: Path, years: Iterable[str]) -> str:
    """AAA, from AAA.csv, AAA_5min.csv, AAA-5m-2024-01.csv or AAA/2024/01.csv. Only `years` can be part of a date."""
    year = f"(?:{'|'.join(years) or '$^'})"
    date = (
        rf"{year}([-_.]?\d\d?){{1,2}}|(?<![^\W_])(({MONTH})[a-z]*[-_.]?|\d\d[-_.])?{year}([-_.]?(({MONTH})[a-z]*|q\d))?"
    )
    period = re.compile(rf"(?i)(?<!\d)({date})([-_ ]+(to[-_ ]+)?\d{{4}}[\d-]*)?{WORD_END}")
    parts = [path.stem, *reversed(path.absolute().parent.parts)]
    for depth, part in enumerate(parts):
        name = without_bar_size(period.sub("", part).strip("-_. "))
        is_in_a_date = any(re.fullmatch(rf"(\w+=)?{year}[\d-]*", above) for above in parts[depth : depth + 4])
        if name and not ONLY_A_SIZE.fullmatch(name) and not ((is_in_a_date or depth) and NO_SYMBOL.fullmatch(name)):
            return name
    return path.stem


def without_bar_size(name: str) -> str:
    """Also without words such as "bars", which say what a file holds."""
    return BEFORE.sub("", AFTER.sub("", name))
