"""Which column of a table plays which role."""

from __future__ import annotations

import re
import unicodedata
from typing import Mapping, Sequence

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean

Names = Mapping[str, Sequence[str]]
"""For each role, the names that it goes by, best first."""

_SYMBOL = (
    "symbol instrument ticker tscode code stockcode stockid orderbookid windcode securityid security stock sym ric "
    "代码 股票代码 证券代码 合约代码 标的代码 代碼 股票代碼 合约 股票 标的"
)
_DATE = "date tradedate tradingdate tradingday day dtyyyymmdd 日期 交易日期 交易日"
_TIME = (
    "datetime timestamp tradetime bartime time opentime starttime localtime gmttime tsevent ts dt minute bob eob "
    "日期时间 交易时间 成交时间 时间 時間"
)

BAR_NAMES: Names = {
    "symbol": _SYMBOL.split(),
    "date": _DATE.split(),
    "time": _TIME.split(),
    "open": ("open", "openprice", "openingprice", "o", "开盘", "开盘价", "開盤", "開盤價"),
    "high": ("high", "highprice", "highestprice", "h", "最高", "最高价", "最高價"),
    "low": ("low", "lowprice", "lowestprice", "l", "最低", "最低价", "最低價"),
    "close": (
        *("close", "closeprice", "closingprice", "closelast", "last", "lastprice", "c", "price"),
        *("收盘", "收盘价", "收盤", "收盤價", "最新价"),
    ),
    "volume": ("volume", "vol", "tradevolume", "totalvolume", "v", "成交量", "交易量", "成交股数"),
}

ORDER_NAMES: Names = {
    "symbol": _SYMBOL.split(),
    "date": [*_DATE.split(), *_TIME.split()],
    "amount": ("quantity", "qty", "shares", "amount", "size", "volume", "数量", "委托数量", "股数"),
    "direction": ("direction", "side", "buysell", "action", "ordertype", "方向", "买卖方向", "买卖", "操作"),
}


def _exact(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _plain(name: str) -> str:
    """'<CLOSE>', '$close' and 'Close (USD)' are all 'close'."""
    return re.sub(r"(?<=.)(\(.*\)|\[.*\])$|[\W_]", "", _exact(name))


def check_choices(chosen: Mapping[str, str]) -> dict[str, str]:
    """The user's ``role: column`` pairs, under the roles' own names."""
    roles = {**{role: role for role in BAR_NAMES}, "datetime": "time"}
    for role in chosen:
        if _exact(role) not in roles:
            raise InputError(f"--column {role}=...: there is no role {role!r}. {did_you_mean(role, roles)}")
    return {roles[_exact(role)]: name for role, name in chosen.items()}


def candidates(header: Sequence[str], names: Names, chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role that is present, the positions of the columns with its best name."""
    exact, plain = [_exact(name) for name in header], [_plain(name) for name in header]
    found = {role: [i for i, name in enumerate(exact) if name == _exact(wanted)] for role, wanted in chosen.items()}
    taken = {i for positions in found.values() for i in positions}
    for role, aliases in names.items():
        if role not in chosen:
            free = [i for i, name in enumerate(plain) if name in aliases and i not in taken]
            best = min((plain[i] for i in free), key=aliases.index, default=None)
            found[role] = [i for i in free if plain[i] == best]
    return {role: positions for role, positions in found.items() if positions}


def assign(where: str, header: Sequence[str], names: Names, chosen: Mapping[str, str]) -> dict[str, int]:
    """The position of each role that is present."""
    found = candidates(header, names, chosen)
    for role, wanted in chosen.items():
        if role not in found:
            hint = did_you_mean(wanted, filter(None, map(str.strip, header)))
            raise InputError(f"{where}: there is no column {wanted!r} (--column {role}={wanted}). {hint}")
    for role, positions in found.items():
        if len(positions) > 1:
            rivals = " and ".join(f"{header[i].strip()!r} (column {i + 1})" for i in positions)
            raise InputError(f"{where}: {rivals} could each be the {role}. Rename or remove all but one.")
    roles = {role: positions[0] for role, positions in found.items()}
    if not {"date", "time"} & set(roles):
        # pandas saves a time index without a name.
        unnamed = [i for i, name in enumerate(header) if name == "__index_level_0__" or (i == 0 and not name.strip())]
        if unnamed:
            roles["date"] = unnamed[0]
    return roles
