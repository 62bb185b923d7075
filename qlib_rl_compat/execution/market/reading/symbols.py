"""Symbols, from a cell or from a file's path, as names that Qlib can use for its files."""

from __future__ import annotations

import functools
import re
import sys
import unicodedata
from pathlib import Path
from typing import Collection, Iterable

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.files import is_windows_device

LONGEST_SYMBOL = 50

COMPRESSIONS = "gz|gzip|bz2|xz|snappy|zstd?|lz4|brotli"
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WORD_END = r"(?![^\W_])"
IN_MINUTES = r"\d*[-_ .]?(min(ute)?s?|分钟线?|分鐘線?|分k?)"
BAR_SIZE = rf"{IN_MINUTES}|\d+[-_ .]?(sec(ond)?s?|hours?|hr)|\d+[smht]|[mh]\d\d?|hourly"
CONTENTS = "intraday|ohlcv?|bars|candles|k?lines|kbars|trades|ticks|data|history|historical|prices|sample|full|adjusted"
# What follows the symbol, as in AAA_5min_bars, 600000_5分钟 or TradingView's "AAA, 5"; and what precedes it.
AFTER = re.compile(rf"(?i)(?<=[^-_. ,])([-_. ,]+({BAR_SIZE}|{CONTENTS}){WORD_END}|, \d+$)|(?<=[a-z])\d+min(ute)?s?$")
BEFORE = re.compile(rf"(?i)^(({IN_MINUTES}|(?-i:\d+[smh])|{CONTENTS})[-_. ]+)+(?=.)")
ONLY_A_SIZE = re.compile(rf"(?i)(?=\d){IN_MINUTES}|minutes?|(?-i:\d+[smh])")  # MIN, 3M and M1 are symbols
NO_SYMBOL = re.compile(
    rf"(?i)\d\d?|({MONTH})[a-z]*|{BAR_SIZE}|{CONTENTS}|part\b.*|\w{{32}}-\d+|(month|day)=.*|(year|date)="
)


def normalize(text: str) -> str:
    """Upper case, without the ="000001" or '000001 that keeps leading zeros in a spreadsheet."""
    text = unicodedata.normalize("NFKC", text).replace("\0", "").strip().upper().rstrip(".")
    return re.sub(r"""^(?:="(.*)"|'(.*))$""", lambda match: match[1] or match[2] or "", text)


def as_file_name(symbol: str) -> str:
    """A name that is one plain file name on every system, and no formula in a spreadsheet."""
    name = re.sub(r"[^\w.^=&+-]|^[.=+-]|\.$", "_", symbol)
    return "_" + name if is_windows_device(name) else name


def is_unusable(symbol: str) -> bool:
    """Whether a tidy symbol is empty, too long, or has a control character."""
    return not 0 < len(symbol) <= LONGEST_SYMBOL or bool(re.search(r"[\x00-\x1f\ufffd]", symbol))


def match_symbol(text: str, known: Collection[str]) -> str:
    """The one of the `known` symbols that `text` names, or else `text` as a file name.

    pandas and spreadsheets read 000001 as 1, and projects of formats 1 and 2 may hold AAA_5MIN for AAA.
    """
    name = as_file_name(normalize(text))
    if name in known:
        return name
    same = [symbol for symbol in known if _without_zeros(without_bar_size(symbol)) == _without_zeros(name)]
    return same[0] if len(same) == 1 else name


def _without_zeros(symbol: str) -> str:
    return symbol.lstrip("0") if symbol.isdigit() else symbol


class SymbolCodes:
    """Numbers the symbols in order of appearance."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.spellings: dict[str, set[str]] = {}  # the ways in which the input writes a symbol's letters
        self._by_folder: dict[str, str] = {}

    def code(self, text: str, where: str) -> int:
        """The number of the symbol that `text` spells."""
        symbol = normalize(text)
        rival = self._by_folder.setdefault(as_file_name(symbol).casefold(), symbol)
        if rival != symbol:
            raise InputError(
                f"{where}: {symbol!r} and {rival!r} would share the file name {as_file_name(symbol)}. Rename one."
            )
        if as_file_name(symbol).encode(sys.getfilesystemencoding(), "replace").count(b"?"):
            raise InputError(f"{where}: the symbol {symbol!r} cannot be a file name in this locale. Set PYTHONUTF8=1.")
        self.spellings.setdefault(as_file_name(symbol), set()).add(re.sub(r"[\W_]", "", text))
        return self.codes.setdefault(symbol, len(self.codes))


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


def known_symbol_in(path: Path, known: Collection[str]) -> str | None:
    """The one of the `known` symbols that a path names, whichever of the years in it the file's bars are of."""
    years = re.findall(r"(?=((?:19|20)\d\d))", str(path))
    names = (match_symbol(symbol_in(path, some), known) for some in ([], *([year] for year in years), years))
    return next((name for name in names if name in known), None)


@functools.lru_cache(maxsize=1 << 16)  # `match_symbol` asks for all of a project's symbols
def without_bar_size(name: str) -> str:
    """A name without a bar size, and without words such as "bars", which say what a file holds."""
    return BEFORE.sub("", AFTER.sub("", name))
