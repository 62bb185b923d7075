"""A table of any format, as a header and chunks of rows, and which column plays which role."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import re
import unicodedata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat import stack
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean, some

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
        with errors_naming(self.name):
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
def errors_naming(name: str) -> Iterator[None]:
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


LONGEST_NAME = 100
_SYMBOL = (
    "symbol instrument ticker tscode code stockcode stockid orderbookid windcode securityid security stock sym ric "
    "代码 股票代码 证券代码 合约代码 标的代码 代碼 股票代碼 合约 股票 标的"
)
_DATE = "date tradedate tradingdate tradingday day dtyyyymmdd 日期 交易日期 交易日"
_TIME = (
    "datetime timestamp tradetime bartime time opentime starttime localtime gmttime tsevent ts dt minute bob eob t "
    "日期时间 交易时间 成交时间 时间 時間"
)
BAR_NAMES = {
    "symbol": _SYMBOL,
    "date": _DATE,
    "time": _TIME,
    "open": "open openprice openingprice o 开盘 开盘价 開盤 開盤價",
    "high": "high highprice highestprice h 最高 最高价 最高價",
    "low": "low lowprice lowestprice l 最低 最低价 最低價",
    "close": (
        "close closeprice closingprice closelast last lastprice c price tradeprice "
        "收盘 收盘价 收盤 收盤價 最新价 成交价 成交价格"
    ),
    "volume": "volume vol tradevolume totalvolume realvolume v 成交量 交易量 成交股数 size tradesize quantity qty",
    "turnover": "成交额 成交金额 成交額 成交金額 totalturnover quotevolume money amount amt turnover value",
    "open_interest": "openinterest opint oi 持仓量 持倉量",
    "ticks": "tickvol tickvolume",
    "factor": "$factor",  # Qlib's. Other vendors' factors mean other things.
}
ORDER_NAMES = {
    "symbol": _SYMBOL,
    "date": _DATE,
    "time": "arrivaltime arrival ordertime 委托时间 " + _TIME.replace("starttime", ""),
    "amount": "quantity qty shares amount size volume 数量 委托数量 股数",
    "direction": "direction side buysell action ordertype 方向 买卖方向 买卖 操作",
    "start": "starttime start windowstart begintime begin from 开始时间",
    "end": "endtime end windowend deadline until to 结束时间",
    "risk_aversion": "riskaversion",
}


class NoTableError(InputError):
    """The file holds something other than the rows that are wanted."""


def _exact(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """'<CLOSE>', '$close' and 'Close (USD)' are all 'close'."""
    return "$factor" if name == "$factor" else re.sub(r"(?<=.)(\(.*\)|\[.*\])$|[\W_]", "", _exact(name))


def check_choices(chosen: Mapping[str, str]) -> dict[str, str]:
    """The user's ``role: column`` pairs, under the roles' own names."""
    roles = {**{role: role for role in BAR_NAMES}, "datetime": "time"}
    for role in (role for role in chosen if _exact(role) not in roles):
        raise InputError(f"--column {role}=...: there is no role {role!r}. {did_you_mean(role, roles)}")
    return {roles[_exact(role)]: name for role, name in chosen.items()}


def column_position(table: InputTable, name: str, flag: str) -> int:
    """The column that the user named with `flag`."""
    for spelling in (_exact, _plain):
        if spelling(name) in map(spelling, table.header):
            return list(map(spelling, table.header)).index(spelling(name))
    raise InputError(
        f"{table.name}: there is no column {name!r} ({flag}). {did_you_mean(name, filter(None, table.header))}"
    )


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of one kind of table."""

    names: Mapping[str, str]  # for each role, the names that it goes by, best first
    needed: Sequence[str]  # each lists roles of which one must be present
    fix: str
    chosen: Mapping[str, str]
    known: Mapping[str, str] = field(default_factory=dict)  # as `chosen`, where a table has such a column

    def for_header(self, header: Sequence[str]) -> ColumnRoles:
        """With the `known` columns that are there among the chosen ones."""
        names = {*map(_exact, header), *map(_plain, header)}
        present = {role: name for role, name in self.known.items() if {_exact(name), _plain(name)} & names}
        return replace(self, chosen={**present, **self.chosen}, known={})

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each role that is present, the positions of the columns with its best name."""
        if self.known:
            return self.for_header(header).candidates(header)
        found = {r: [i for i, name in enumerate(header) if _exact(name) == _exact(n)] for r, n in self.chosen.items()}
        taken, free = {i for positions in found.values() for i in positions}, collections.defaultdict(list)
        for i, name in enumerate(header):
            if i not in taken:
                free[_plain(name[:LONGEST_NAME])].append(i)
        for role in (role for role in self.names if role not in self.chosen):
            found[role] = next((free[alias] for alias in self.names[role].split() if alias in free), [])
        return {role: positions for role, positions in found.items() if positions}

    def assign(self, table: InputTable) -> InputTable:
        """The table with its `at` filled in."""
        if self.known:
            return self.for_header(table.header).assign(table)
        found, header = self.candidates(table.header), table.header
        for role in (role for role, positions in found.items() if len(positions) > 1):
            rivals = " and ".join(f"{header[i]!r} (column {i + 1})" for i in found[role])
            raise InputError(f"{table.name}: {rivals} could each be the {role}. Rename or remove all but one.")
        at = {role: positions[0] for role, positions in found.items()}
        at.update({role: column_position(table, name, f"--column {role}={name}") for role, name in self.chosen.items()})
        # pandas saves a time index without a name.
        unnamed = [i for i, name in enumerate(header) if name == "__index_level_0__" or not (i or name)]
        if unnamed and not {"date", "time", "start"} & set(at):
            at["date"] = unnamed[0]
        for role in (either.split()[0] for either in self.needed if not set(either.split()) & set(at)):
            cause = f"no column is named like {role!r}. The columns are {some(map(repr, filter(None, header)), 20)}"
            raise (NoTableError if len(at) < 3 else InputError)(f"{table.name}: {cause}. {self.fix.format(role)}")
        return replace(table, at=at)


class OtherSymbolsError(LookupError):
    """The frame lacks the symbol. The message lists those that it has."""


def rows_of_symbol(
    frame: pd.DataFrame, roles: ColumnRoles, is_wanted: Callable[[str], bool]
) -> tuple[pd.DataFrame, str | None]:
    """One symbol's rows, and how the frame spells the symbol."""
    found = roles.candidates([*map(str, frame.index.names), *map(str, frame.columns)])
    if len(found.get("symbol", ())) != 1:
        return frame, None
    (position,) = found["symbol"]
    column = position - frame.index.nlevels
    cells = frame.index.get_level_values(position) if column < 0 else frame.iloc[:, column]
    codes, names = pd.factorize(cells.to_numpy())
    wanted = [is_wanted(str(name)) for name in names]
    if not any(wanted):
        raise OtherSymbolsError(some(names) or "none")
    is_own = np.array([*wanted, False])[codes]
    return frame if is_own.all() else frame.take(np.flatnonzero(is_own)), str(names[wanted.index(True)])
