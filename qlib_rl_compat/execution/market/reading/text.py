"""Delimited text: its encoding, its header and its separator."""

from __future__ import annotations

import csv
import io
import itertools
import re
from typing import Iterator, Sequence

import charset_normalizer
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading import table
from qlib_rl_compat.execution.market.reading.columns import NoTableError, Roles
from qlib_rl_compat.execution.market.reading.table import BLOCK, InputTable, Opener

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
SEPARATORS = ",;\t|， "
HEADER_WITHIN_LINES = 100
LONGEST_HEADER = 100_000  # characters
MOST_COLUMNS = 20_000
MOST_CELLS = 2_000_000  # in a chunk
SPARE_FIELDS = 6  # A row that fills one of these is named. pandas would refuse the whole file for it.
# The rows of vendors that write no header: Binance, NinjaTrader, MetaTrader 4 and MetaTrader 5.
HEADERLESS = {
    r"\d{13}(\d{3})?(,[\d.]+){5},\d{13}(\d{3})?(,[\d.]+){5}": (
        "time open high low close volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume ignore"
    ),
    r"\d{8} \d{6}(;[\d.,]+){5}": "time open high low close volume",
    r"\d{4}\.\d\d\.\d\d\W\d\d:\d\d(:\d\d)?([,;\t][\d.]+){5}": "date time open high low close volume",
    r"\d{4}\.\d\d\.\d\d\W\d\d:\d\d(:\d\d)?([,;\t][\d.]+){7}": "date time open high low close tickvol volume spread",
}


def text_table(
    name: str, opener: Opener, encoding: str | None, roles: Roles, names: Sequence[str], limit: int
) -> InputTable:
    """The table in a text file. Counting its rows stops past `limit`."""
    lines, quotes = _count(name, opener, limit + HEADER_WITHIN_LINES)
    encoding = encoding or _encoding(opener)
    with io.TextIOWrapper(opener(), encoding) as text:
        head = text.read(BLOCK).replace("\0", "").replace("\ufeff", "")
    top = [line[:LONGEST_HEADER] for line in head.split("\n")[:HEADER_WITHIN_LINES]]
    header, above, separator = _find_header(name, top, roles, names)
    tickers = None
    if header[0] == "Price":  # yfinance writes a line of tickers above or below the fields.
        for number in range(max(above - 2, 0), min(above + 1, len(top))):
            if _cells(top[number], separator)[:1] == ["Ticker"]:
                tickers, above = _cells(top[number], separator), max(above, number + 1)

    def read() -> Iterator[pd.DataFrame]:
        width = len(header) + SPARE_FIELDS
        with io.TextIOWrapper(opener(), encoding) as text:
            list(itertools.islice(text, above))
            frames = pd.read_csv(
                text,
                chunksize=min(table.CHUNK_ROWS, MOST_CELLS // width),
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                quoting=csv.QUOTE_NONE if quotes == 1 else csv.QUOTE_MINIMAL,
                engine="c" if separator.isascii() else "python",
            )
            for frame in frames:
                yield frame.set_axis(frame.index + above + 1, axis=0)

    found = InputTable(name, header, lines - above, read, None, "line", separator, encoding)
    return table.by_ticker(found, tickers) if tickers else found


def _count(name: str, opener: Opener, limit: int) -> tuple[int, int]:
    """The numbers of lines and of quotes."""
    lines, quotes, last = 0, 0, b"\n"
    with opener() as file:
        while lines <= limit and (block := file.read(BLOCK)):
            pairs = block.count(b"\r\n") + block.count(b"\r\0\n")
            ends = block.count(b"\n") + block.count(b"\r") - pairs
            if not ends and len(block) == BLOCK:
                fault = InputError if lines else NoTableError
                raise fault(f"{name}, line {lines + 1}: the line is longer than 1 MB, so it is no row of a table.")
            lines, quotes, last = lines + ends, quotes + block.count(b'"'), block
    return (lines if last.endswith(b"\n") else lines + 1), quotes


def _encoding(opener: Opener) -> str:
    """The encoding of the file's first megabyte."""
    with opener() as file:
        head = file.read(BLOCK)
    if len(head) == BLOCK:  # Cut it between two characters.
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end + end % 2]
    match = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=100).best()
    if match is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16, GBK or Windows-1252")
    return match.encoding


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_header(name: str, top: list[str], roles: Roles, names: Sequence[str]) -> tuple[list[str], int, str]:
    """The columns' names, the number of lines above the rows, and the separator."""
    if not "".join(top).strip():
        raise NoTableError(f"{name} is empty.")
    most, best = 0, None
    # The header is the line that names the most roles, under the separator that makes it so.
    for separator, (number, line) in itertools.product(SEPARATORS, enumerate(top, 1)):
        # A title in plain words can name roles too, so spaces count only when nothing else does.
        if separator in line and re.search(r"[^\W\d]{2}", line) and (separator != " " or most < 2):
            named = len(roles.candidates(_cells(line, separator)))
            if named > most:
                most, best = named, (_cells(line, separator), number, separator)
    known = [layout.split() for row, layout in HEADERLESS.items() if any(re.fullmatch(row, t.strip()) for t in top)]
    if best and len(best[0]) > MOST_COLUMNS:
        raise InputError(f"{name}, line {best[1]}: there are more than {MOST_COLUMNS:,} columns, the most in a table.")
    if best and not names and (most > 2 or not known):
        return best
    if not (names or known):
        fix = "Without a header, list them as in --names datetime,close,volume. With one, see --column and --encoding."
        raise NoTableError(f"{name}: none of the first {HEADER_WITHIN_LINES} lines names the columns. {fix}")
    header = list(names or known[0])
    fits = {mark: sum(len(_cells(line, mark)) == len(header) for line in top) for mark in SEPARATORS}
    if not any(fits.values()):
        raise InputError(f"{name}: no line has {len(header)} fields, for the names {','.join(header)} (--names).")
    return header, 0, max(fits, key=fits.__getitem__)
