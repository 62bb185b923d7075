"""Delimited text: its encoding, its header and its separator."""

from __future__ import annotations

import csv
import io
import itertools
import re
from typing import IO, Callable, Iterator, Sequence

import charset_normalizer
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading import table
from qlib_rl_compat.execution.market.reading.columns import NoTableError, Roles
from qlib_rl_compat.execution.market.reading.table import InputTable

Opener = Callable[[], IO[bytes]]
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
SEPARATORS = ",;\t|， "
HEADER_WITHIN_LINES = 100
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
    lines, quotes, sample = 0, 0, b""
    with opener() as file:
        while lines <= limit + HEADER_WITHIN_LINES and (block := file.read(1 << 20)):
            lines += sum(map(block.count, (b"\n", b"\r"))) - sum(map(block.count, (b"\r\n", b"\r\0\n")))
            sample = block if not sample or (sample.isascii() and not block.isascii()) else sample
            quotes, unfinished = quotes + block.count(b'"'), not block.endswith(b"\n")
    end = max(sample.rfind(b"\n"), sample.rfind(b"\r")) if len(sample) == 1 << 20 else len(sample)
    sample = sample[: end + end % 2]  # whole characters
    matches = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=100)
    # Best first. The library ranks by how the text looks, and symbols look odd, so valid UTF-8 is always UTF-8.
    ranked = sorted(matches, key=lambda match: "utf_8" not in match.could_be_from_charset or b"\0" in sample)
    if not (encoding := encoding or (ranked[0].encoding if ranked else "")):
        raise UnicodeError("it is not text in UTF-8, UTF-16, GBK or Windows-1252")
    with io.TextIOWrapper(opener(), encoding) as text:
        top = [text.readline(100_000).replace("\0", "").lstrip("\ufeff") for _ in range(HEADER_WITHIN_LINES)]
    header, above, separator = _find_header(name, top, roles, names)
    near = {n: _cells(top[n], separator) for n in range(max(above - 2, 0), min(above + 1, len(top)))}
    tickers = [row for row in near.values() if row[:1] == ["Ticker"] and header[0] == "Price"]
    above += bool(tickers) and near.get(above) is tickers[0]

    def read() -> Iterator[pd.DataFrame]:
        with io.TextIOWrapper(opener(), encoding) as text:
            list(itertools.islice(text, above))
            layout = {"sep": separator, "names": range(len(header) + SPARE_FIELDS), "index_col": False}
            as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
            dialect = {"quoting": csv.QUOTE_NONE * (quotes == 1), "engine": "c" if separator.isascii() else "python"}
            for frame in pd.read_csv(text, chunksize=table.CHUNK_ROWS, **layout, **as_written, **dialect):
                yield frame.set_axis(frame.index + above + 1, axis=0)

    found_table = InputTable(name, header, lines + unfinished - above, read, None, "line", separator, encoding)
    return table.by_ticker(found_table, tickers[0]) if tickers else found_table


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
    if best and not names and (most > 2 or not known):
        return best
    if not (names or known):
        fix = "Without a header, list them as in --names datetime,close,volume. With one, see --column and --encoding."
        raise NoTableError(f"{name}: none of the first {len(top)} lines names the columns. {fix}")
    header = list(names or known[0])
    fits = {mark: sum(len(_cells(line, mark)) == len(header) for line in top) for mark in SEPARATORS}
    if not any(fits.values()):
        raise InputError(f"{name}: no line has {len(header)} fields, for the names {','.join(header)} (--names).")
    return header, 0, max(fits, key=fits.__getitem__)
