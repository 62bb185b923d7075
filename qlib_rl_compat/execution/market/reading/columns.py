"""Which column of a table plays which role."""

from __future__ import annotations

import collections
import functools
import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Mapping, Sequence

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean, some
from qlib_rl_compat.execution.market.reading.table import InputTable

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


def position(table: InputTable, name: str, flag: str) -> int:
    """The column that the user named with `flag`."""
    for spelling in (_exact, _plain):
        if spelling(name) in map(spelling, table.header):
            return list(map(spelling, table.header)).index(spelling(name))
    raise InputError(
        f"{table.name}: there is no column {name!r} ({flag}). {did_you_mean(name, filter(None, table.header))}"
    )


@dataclass(frozen=True)
class Roles:
    """The columns of one kind of table."""

    names: Mapping[str, str]  # for each role, the names that it goes by, best first
    needed: Sequence[str]  # each lists roles of which one must be present
    fix: str
    chosen: Mapping[str, str]
    known: Mapping[str, str] = field(default_factory=dict)  # as `chosen`, where a table has such a column

    def for_header(self, header: Sequence[str]) -> Roles:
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
        at.update({role: position(table, name, f"--column {role}={name}") for role, name in self.chosen.items()})
        # pandas saves a time index without a name.
        unnamed = [i for i, name in enumerate(header) if name == "__index_level_0__" or not (i or name)]
        if unnamed and not {"date", "time", "start"} & set(at):
            at["date"] = unnamed[0]
        for role in (either.split()[0] for either in self.needed if not set(either.split()) & set(at)):
            cause = f"no column is named like {role!r}. The columns are {some(map(repr, filter(None, header)), 20)}"
            raise (NoTableError if len(at) < 3 else InputError)(f"{table.name}: {cause}. {self.fix.format(role)}")
        return replace(table, at=at)
