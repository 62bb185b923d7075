"""The files that Qlib reads: binary data for its backtest, and pickles for its trainer.

Qlib reads its features and orders from pickles. An ordinary pickle of a DataFrame holds the private classes of the
release that wrote it, so it does not travel. These hold raw bytes and calls to public constructors instead, which
also makes them the same on every stack. `pickle` cannot be told which name to write for a class, hence the opcodes.
"""

from __future__ import annotations

import pickle
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS, MAX_BARS, OPEN, VOLUME
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, date_text, time_text
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.orders import RISK_AVERSION
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.execution.project import features

QUOTES = ["$close0", "$volume0"]
"""The columns of the price and the volume that Qlib's simulator reads."""
WINDOW = ("start_time_index", "end_time_index")
"""An order's own window, in the trading minutes of a config's default one. Qlib's commands ignore these columns."""
PICKLE_PROTOCOL = 4


def write_market(data: Path, stocks: list[Stock], trading_day: TradingDay, scales: list[features.Scale]) -> None:
    """Write the stocks' bars under ``data/bin``, and their features and quotes under ``data/pickle``."""
    calendar = np.unique(np.concatenate([stock.days[stock.whole] for stock in stocks]))
    positions = [np.searchsorted(calendar, stock.days[stock.whole]) for stock in stocks]
    if sum(int(own[-1] - own[0]) for own in positions) * len(trading_day.starts) > 5 * MAX_BARS:
        raise InputError(
            f"With the gaps between their days, the symbols span more than {5 * MAX_BARS:,} bars, and Qlib stores "
            "the gaps too. Use fewer symbols or a shorter period."
        )
    _write_listings(data / "bin", calendar, stocks, trading_day)
    for stock, own in zip(tqdm(stocks, desc="Writing", unit=" symbols", disable=None, leave=False), positions):
        _write_binary(data / "bin" / "features" / stock.symbol.lower(), stock, own, trading_day.frequency)
        write_pickles(data / "pickle", stock.symbol, tables(stock, trading_day, scales, Quotes.of(stock)))


class Quotes(NamedTuple):
    """One symbol's price and volume in each bar of some whole days."""

    days: np.ndarray
    """The dates, as days since 1970."""
    values: np.ndarray
    """Shaped (day, bar, column), with the columns QUOTES."""

    @classmethod
    def of(cls, stock: Stock, days: np.ndarray | None = None) -> Quotes:
        """The quotes of the stock's days at these positions, or else of its tradable days."""
        days = stock.tradable if days is None else days
        return cls(stock.days[days], stock.values[days][:, :, [CLOSE, VOLUME]])

    def over(self, other: Quotes) -> Quotes:
        """These quotes, with the other's added for the days that these lack."""
        days, first = np.unique(np.concatenate([self.days, other.days]), return_index=True)
        return Quotes(days, np.concatenate([self.values, other.values])[first])


class StoredBars(NamedTuple):
    """The contents of one pickle: a row of `values` for each of the `stamps`, which are seconds since 1970."""

    stamps: np.ndarray
    values: np.ndarray
    columns: list[str]


def tables(
    stock: Stock, trading_day: TradingDay, scales: list[features.Scale], quotes: Quotes
) -> dict[str, StoredBars]:
    """The features of the stock's tradable days, their opening prices, and the quotes, by the name of their folder."""

    def by_bar(days: np.ndarray, values: np.ndarray, columns: list[str]) -> StoredBars:
        stamps = (days[:, None] * DAY_SECONDS + trading_day.starts[: values.shape[1]] * 60).ravel()
        return StoredBars(stamps, values.reshape(len(stamps), -1), columns)

    days, today, yesterday = stock.days[stock.tradable], stock.today(), stock.yesterday()
    of_today, of_yesterday = features.columns(scales)
    return {
        "feature": by_bar(days, features.features(today, yesterday, scales), [*of_today, *of_yesterday]),
        "backtest": by_bar(*quotes, QUOTES),
        "opening": by_bar(days, _opening_prices(today, yesterday)[:, None], ["$open0"]),
    }


def _opening_prices(today: np.ndarray, yesterday: np.ndarray) -> np.ndarray:
    """The last price known when each day begins: its open or, if the bars came without opens, yesterday's close."""
    # The reader puts a bar's close in the place of an open that is not given.
    has_opens = (today[:, :, OPEN] != today[:, :, CLOSE]).any(axis=1)
    return np.where(has_opens, today[:, 0, OPEN], yesterday[:, -1, CLOSE])


def write_pickles(folder: Path, symbol: str, by_kind: dict[str, StoredBars]) -> None:
    """Write a symbol's `tables`."""
    for kind, table in by_kind.items():
        _dump(_dataset(symbol, *table), folder / kind / f"{symbol}.pkl")


def _order_columns(orders: pd.DataFrame, with_windows: bool) -> dict[str, tuple[pd.Series, str]]:
    columns = {"amount": (orders["amount"], "<f8"), "order_type": (orders["direction"], "<i8")}
    if with_windows:
        columns.update({name: (orders[key], "<i8") for name, key in zip(WINDOW, ("start", "end"))})
    if RISK_AVERSION in orders:
        columns[RISK_AVERSION] = orders[RISK_AVERSION], "<f8"
    return columns


def order_table(orders: pd.DataFrame) -> pd.DataFrame:
    """What Qlib would read from the file of `write_orders`."""
    columns = {name: values for name, (values, _) in _order_columns(orders, with_windows=True).items()}
    return pd.DataFrame({"date": pd.to_datetime(orders["day"], unit="D"), "instrument": orders["symbol"], **columns})


def write_orders(path: Path, orders: pd.DataFrame, with_windows: bool) -> None:
    """Write orders as the frame that Qlib's trainer and backtest read. `with_windows` adds the columns WINDOW."""
    day, days = pd.factorize(orders["day"], sort=True)
    symbol, symbols = pd.factorize(orders["symbol"], sort=True)
    levels = [_datetime_index(days.to_numpy() * DAY_SECONDS), [str(name) for name in symbols]]
    data = {name: _array(*column) for name, column in _order_columns(orders, with_windows).items()}
    index = _multi_index(["date", "instrument"], levels, [day, symbol])
    _dump(_frame(data, index, list(data)), path)


def trading_days(project: Path) -> set[int]:
    """The trading days in the project's calendar, as days since 1970."""
    calendars = (path for path in project.glob("data/bin/calendars/*.txt") if not path.stem.endswith("_future"))
    dates = {date for path in calendars for date in re.findall(r"\d{4}-\d\d-\d\d", path.read_text("utf-8"))}
    return set(np.array(sorted(dates), "datetime64[D]").astype(int).tolist())


def _write_listings(folder: Path, calendar: np.ndarray, stocks: list[Stock], trading_day: TradingDay) -> None:
    times = [f"{time_text(minute)}:00" for minute in trading_day.starts]
    # The backtest ends each day at the start of the next, which it looks up in the "future" calendar.
    following = np.busday_offset(np.datetime64(int(calendar[-1]) + 1, "D"), 0, "forward").astype(np.int64)
    for suffix, days in (("", calendar), ("_future", [*calendar, following])):
        lines = (f"{date} {time}" for date in map(date_text, days) for time in times)
        _write_lines(folder / "calendars" / f"{trading_day.frequency}{suffix}.txt", lines)
    spans = (
        f"{s.symbol}\t{date_text(s.days[s.whole[0]])} {times[0]}\t{date_text(s.days[s.whole[-1]])} {times[-1]}"
        for s in stocks
    )
    _write_lines(folder / "instruments" / "all.txt", spans)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in lines)


def _write_binary(folder: Path, stock: Stock, positions: np.ndarray, freq: str) -> None:
    """Each file is float32: the calendar position of the first value, then the values."""
    folder.mkdir(parents=True)
    width = stock.values.shape[1]
    first = positions[0] * width
    while int(np.float32(first)) != first:  # Past 2**24, float32 skips integers.
        first -= 1
    lead = [first, *[np.nan] * (positions[0] * width - first)]
    for name, values in (*zip(FIELDS, np.moveaxis(stock.values[stock.whole], 2, 0)), ("factor", 1.0)):
        span = np.full((positions[-1] - positions[0] + 1, width), np.nan, "<f4")
        span[positions - positions[0]] = values
        (folder / f"{name}.{freq}.bin").write_bytes(np.array(lead, "<f4").tobytes() + span.tobytes())


def _dataset(symbol: str, stamps: np.ndarray, values: np.ndarray, columns: list[str]) -> _Instance:
    """Loads as the ``DatasetH`` that Qlib expects in the file of a symbol."""
    codes: list[np.ndarray] = [np.zeros(len(stamps), np.int32), np.arange(len(stamps))]
    index = _multi_index(["instrument", "datetime"], [[symbol], _datetime_index(stamps)], codes)
    handler = _Instance(
        "qlib.data.dataset.handler.DataHandler",
        {
            "_data": _frame(_array(values, "<f4"), index, columns),
            "_dump_all": True,
            "fetch_orig": True,
            **dict.fromkeys(("data_loader", "instruments", "start_time", "end_time")),
        },
    )
    return _Instance(
        "qlib.data.dataset.DatasetH", {"handler": handler, "segments": {}, "fetch_kwargs": {}, "_dump_all": True}
    )


@dataclass
class _Call:
    """Loads as ``name(*arguments)``."""

    name: str
    arguments: tuple[object, ...]


@dataclass
class _Instance:
    """Loads as an object of the class `name` with these attributes, as Qlib's own pickles of it do."""

    name: str
    attributes: dict[str, object]


def _array(values: ArrayLike, dtype: str) -> _Call:
    """Loads as a NumPy array."""
    dense = np.ascontiguousarray(values, dtype)
    view = _Call("numpy.ndarray", (dense.shape, dtype, dense.tobytes()))
    return _Call("numpy.array", (view,))  # A copy, because the view of the bytes is read-only.


def _datetime_index(seconds: ArrayLike) -> _Call:
    """Loads as a DatetimeIndex, from seconds since 1970."""
    return _Call("pandas.DatetimeIndex", (_array(np.asarray(seconds, np.int64).astype("datetime64[s]"), "<M8[ns]"),))


def _multi_index(names: list[str], levels: list[object], codes: Sequence[ArrayLike]) -> _Call:
    """Loads as a MultiIndex."""
    return _Call("pandas.MultiIndex", (levels, [_array(level, "<i4") for level in codes], None, names))


def _frame(data: object, index: _Call, columns: list[str]) -> _Call:
    """Loads as a DataFrame."""
    return _Call("pandas.DataFrame", (data, index, columns))


def _dump(recipe: object, path: Path) -> None:
    """Write the pickle that builds `recipe`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines([pickle.PROTO, bytes([PICKLE_PROTOCOL]), *_opcodes(recipe), pickle.STOP])


def _opcodes(value: object) -> Iterator[bytes]:
    if isinstance(value, (_Call, _Instance)):
        module, _, name = value.name.rpartition(".")
        yield pickle.GLOBAL + f"{module}\n{name}\n".encode()
        if isinstance(value, _Call):
            yield from (*_opcodes(value.arguments), pickle.REDUCE)
        else:
            yield from (pickle.EMPTY_TUPLE, pickle.NEWOBJ, *_opcodes(value.attributes), pickle.BUILD)
    elif isinstance(value, (tuple, list, dict)):
        yield pickle.MARK
        for item in [part for pair in value.items() for part in pair] if isinstance(value, dict) else value:
            yield from _opcodes(item)
        yield {tuple: pickle.TUPLE, list: pickle.LIST, dict: pickle.DICT}[type(value)]
    elif isinstance(value, bytes):
        yield from (pickle.BINBYTES8, struct.pack("<Q", len(value)), value)
    elif isinstance(value, str):
        yield from (pickle.BINUNICODE, struct.pack("<I", len(value.encode())), value.encode())
    elif value is None or isinstance(value, bool):
        yield {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}[value]
    else:
        yield pickle.BININT + struct.pack("<i", value)
