"""A table of any format, as a header and chunks of rows."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat import stack
from qlib_rl_compat.execution.market.errors import InputError

CHUNK_ROWS = 50_000
BLOCK = 1 << 20  # bytes that are read at once, and the most in a line or a record
Opener = Callable[[], IO[bytes]]


@dataclass
class InputTable:
    """`read` yields frames whose columns are positions in `header`, and whose index is the line or row number."""

    name: str
    header: list[str]
    rows: int  # an upper bound, known before any row is parsed
    read: Callable[[], Iterable[pd.DataFrame]]
    path: Path | None = None  # what names the symbol if no column does
    unit: str = "row"
    separator: str = ","
    encoding: str = "utf_8"
    at: dict[str, int] = field(default_factory=dict)  # the position of each role's column
    first: list[pd.DataFrame] = field(default_factory=list)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The frames. The first is kept, since it usually settles how dates and numbers are written."""
        with blaming(self.name):
            self.first = self.first or list(itertools.islice(self.read(), 1))
            yield from self.first
            if self.rows > sum(map(len, self.first)):
                yield from itertools.islice(self.read(), 1, None)

    def columns(self, *roles: str) -> list[int]:
        """The positions of those of the roles that are present."""
        return [self.at[role] for role in roles if role in self.at]

    def where(self, line: int) -> str:
        """The place of a row, for messages."""
        return f"{self.name}, {self.unit} {line}"


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an InputError that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        fix = ""
        if isinstance(error, UnicodeError):
            fix = "Name its encoding with --encoding."
        elif isinstance(error, LookupError) and "encoding" in str(error):
            fix = "See --encoding."
        elif isinstance(error, pd.errors.ParserError):
            fix = "Look for a stray quote or separator."
        elif isinstance(error, ImportError) and "arrow" in str(error).lower():
            fix = f"Beside NumPy 1, run: {stack.install_command('pyarrow<26')}"
        raise InputError(f"{name} cannot be read ({str(error).strip()}). {fix}".strip()) from None


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The column's different cells as text, and each row's position among them."""
    codes, values = pd.factorize(cells)
    return codes, [*(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()), ""]


def by_ticker(table: InputTable, tickers: Sequence[str]) -> InputTable:
    """yfinance has the time, and then each field once for each ticker. Give it one row for each ticker instead."""
    fields = list(dict.fromkeys(table.header[1:]))
    place = {key: position for position, key in enumerate(zip(tickers, table.header))}
    picks = {ticker: [0, 0, *(place[ticker, name] for name in fields)] for ticker in tickers[1:]}
    header = ["symbol", "datetime", *fields]

    def read() -> Iterator[pd.DataFrame]:
        for frame, (ticker, pick) in ((frame, item) for frame in table.read() for item in picks.items()):
            yield frame[pick].set_axis(header, axis=1).assign(symbol=ticker).set_axis(range(len(pick)), axis=1)

    return replace(table, header=header, rows=table.rows * len(picks), read=read)
