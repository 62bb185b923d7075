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


@dataclass
class InputTable:
    """One table of the input.

    `read` yields frames whose columns are positions in `header`, and whose index is the line or row number.
    """

    name: str
    header: list[str]
    rows: int  # an upper bound, known before any row is parsed
    read: Callable[[], Iterable[pd.DataFrame]]
    path: Path | None = None  # what names the symbol if no column does
    unit: str = "row"  # what messages call a row
    separator: str = ","
    encoding: str = "utf_8"
    positions: dict[str, int] = field(default_factory=dict)  # the position of each role's column
    first_chunk: list[pd.DataFrame] = field(default_factory=list)  # empty until it is read

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The frames. The first is kept, since it usually settles how dates and numbers are written."""
        with errors_naming(self.name):
            self.first_chunk = self.first_chunk or list(itertools.islice(self.read(), 1))
            yield from self.first_chunk
            if self.rows > sum(map(len, self.first_chunk)):
                yield from itertools.islice(self.read(), 1, None)

    def columns(self, *roles: str) -> list[int]:
        """The positions of those of the roles that are present."""
        return [self.positions[role] for role in roles if role in self.positions]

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
    """Each row's position among the column's different cells, and those as text. The last is empty, for NaN."""
    codes, values = pd.factorize(cells)
    return codes, [*(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.tolist()), ""]


class NoTableError(InputError):
    """The file holds something other than the rows that are wanted."""


def _exact(name: str) -> str:
    """A column's name, whatever its case and the width of its characters."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """'<CLOSE>', '$close' and 'Close (USD)' are all 'close'."""
    return "$factor" if name == "$factor" else re.sub(r"(?<=.)(\(.*\)|\[.*\])$|[\W_]", "", _exact(name))


def by_role(chosen: Mapping[str, str]) -> dict[str, str]:
    """The user's ``role: column`` pairs, under the roles' own names. Raises InputError for an unknown role."""
    roles = {role: role for role in BAR_NAMES}
    roles["datetime"] = "time"
    for role in chosen:
        if _exact(role) not in roles:
            raise InputError(f"--column {role}=...: there is no role {role!r}. {did_you_mean(role, roles)}")
    return {roles[_exact(role)]: name for role, name in chosen.items()}


def column_position(table: InputTable, name: str, flag: str) -> int:
    """The column that the user named with `flag`. Raises InputError if there is none."""
    for spelling in (_exact, _plain):
        with contextlib.suppress(ValueError):
            return [*map(spelling, table.header)].index(spelling(name))
    advice = did_you_mean(name, filter(None, table.header))
    raise InputError(f"{table.name}: there is no column {name!r} ({flag}). {advice}")


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of one kind of table. A role is what a column holds, such as "close" or "volume"."""

    names: Mapping[str, str]  # for each role, the names that it goes by, best first
    needed: Sequence[str]  # each lists roles of which one must be present
    fix: str  # the advice for a missing role, with {} in its place
    chosen: Mapping[str, str]  # by role, the columns that the user named
    known: Mapping[str, str] = field(default_factory=dict)  # as `chosen`, where a table has such a column

    def chosen_in(self, header: Sequence[str]) -> dict[str, str]:
        """`chosen`, and those of `known` that are in the header."""
        names = {*map(_exact, header), *map(_plain, header)} if self.known else set()
        present = {role: name for role, name in self.known.items() if {_exact(name), _plain(name)} & names}
        return {**present, **self.chosen}

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each role that is present, the positions of the columns with its best name."""
        found = {}
        for role, wanted in self.chosen_in(header).items():
            found[role] = [i for i, name in enumerate(header) if _exact(name) == _exact(wanted)]
        taken, free = set(itertools.chain(*found.values())), collections.defaultdict(list)
        for i, name in enumerate(header):
            if i not in taken:
                free[_plain(name[:LONGEST_NAME])].append(i)
        for role, aliases in self.names.items():
            found.setdefault(role, next((free[alias] for alias in aliases.split() if alias in free), []))
        return {role: positions for role, positions in found.items() if positions}

    def assign(self, table: InputTable) -> InputTable:
        """The table with its `positions` filled in. Raises InputError if a role has several columns, or none."""
        header, at = table.header, {}
        for role, positions in self.candidates(header).items():
            if len(positions) > 1:
                rivals = " and ".join(f"{header[i]!r} (column {i + 1})" for i in positions)
                raise InputError(f"{table.name}: {rivals} could each be the {role}. Rename or remove all but one.")
            at[role] = positions[0]
        for role, name in self.chosen_in(header).items():
            at[role] = column_position(table, name, f"--column {role}={name}")
        # pandas saves a time index without a name.
        unnamed = [i for i, name in enumerate(header) if name == "__index_level_0__" or (i == 0 and not name)]
        if unnamed and not {"date", "time", "start"} & set(at):
            at["date"] = unnamed[0]
        for roles in map(str.split, self.needed):
            if not set(roles) & set(at):
                names = some(map(repr, filter(None, header)), 20)
                cause = f"{table.name}: no column is named like {roles[0]!r}. The columns are {names}."
                raise (NoTableError if len(at) < 3 else InputError)(f"{cause} {self.fix.format(roles[0])}")
        return replace(table, positions=at)


def rows_of_symbol(
    frame: pd.DataFrame, roles: ColumnRoles, symbol: str, is_wanted: Callable[[str], bool]
) -> tuple[pd.DataFrame, str | None]:
    """The rows whose symbol `is_wanted`, and how the frame spells it. That is much quicker than reading all rows."""
    found = roles.candidates([*map(str, frame.index.names), *map(str, frame.columns)])
    if len(found.get("symbol", ())) != 1:
        return frame, None
    (position,) = found["symbol"]
    column = position - frame.index.nlevels
    cells = frame.index.get_level_values(position) if column < 0 else frame.iloc[:, column]
    codes, names = pd.factorize(cells.to_numpy())
    wanted = [is_wanted(str(name)) for name in names]
    if not any(wanted):
        raise InputError(f"There are no bars for the symbol {symbol!r}. They are of {some(names) or 'none'}.")
    is_own = np.array([*wanted, False])[codes]
    return frame if is_own.all() else frame.take(np.flatnonzero(is_own)), str(names[wanted.index(True)])
