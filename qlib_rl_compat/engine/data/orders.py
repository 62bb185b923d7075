"""Orders with their days' data, as arrays."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, NoReturn, Sequence

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir

from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS, StockDays, StockFiles, UnreadableDataError, quotes_in
from qlib_rl_compat.engine.errors import refuse
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.stacking import object_array

_FEATURES = ("today", "yesterday", "feature_times")


@dataclass
class OrderArrays:
    """A row for each order. Arrays shaped (order, bar) are as wide as the longest day, and padded with zeros."""

    source: np.ndarray
    """Qlib's Order objects."""
    symbol: np.ndarray
    buying: np.ndarray
    amount: np.ndarray
    risk_aversion: np.ndarray
    """NaN where the order has none of its own."""
    first: np.ndarray
    """The first bar that the order may trade in."""
    stop: np.ndarray
    """One past its last."""
    end: np.ndarray
    """The order's end time. All times are nanoseconds."""
    stock: np.ndarray
    """The `StockDays` that the prices are from."""
    day: np.ndarray
    """The position of the order's day among those."""
    bars: np.ndarray
    """How many the day has."""
    times: np.ndarray
    price: np.ndarray
    volume: np.ndarray
    float32_price: np.ndarray
    float32_volume: np.ndarray
    """Whether the data is float32. Qlib does some sums in the data's own type, and so must the engine."""
    volatility: np.ndarray
    opening_price: np.ndarray
    """The last price known when the day begins. NaN if the data has none."""
    today: np.ndarray
    """The features, shaped (order, bar, column). Without any, that is (order, 0, 0)."""
    yesterday: np.ndarray
    feature_times: np.ndarray

    def __post_init__(self) -> None:
        self._from_history: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.amount)

    def name(self, row: int) -> str:
        """How a message speaks of the order in this row."""
        return f"the order for {self.symbol[row]} on {pd.Timestamp(self.times[row, 0]).date()}"

    def take(self, rows: np.ndarray) -> OrderArrays:
        """A copy of these rows, without their features, which are large."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return OrderArrays(
            **{name: (each[:, :0] if name in _FEATURES else each)[rows] for name, each in arrays.items()}
        )

    def put(self, rows: np.ndarray, other: OrderArrays) -> None:
        """Let other orders take these rows."""
        put_rows(self, rows, other)
        self._from_history.clear()

    def from_history(self, name: str, *arguments: int) -> np.ndarray:
        """For each order, its day's row of an array of its stock's `History`. An array by bar or tick is given by tick.

        The result is kept, and must not be changed.
        """
        if (name, arguments) not in self._from_history:
            self._from_history[name, arguments] = self._gather(name, arguments)
        return self._from_history[name, arguments]

    def _gather(self, name: str, arguments: tuple[int, ...]) -> np.ndarray:
        by_stock: dict[StockDays, list[int]] = {}
        for row, stock in enumerate(self.stock.tolist()):
            if stock:  # a row that no order has had yet holds 0
                by_stock.setdefault(stock, []).append(row)
        ticks, found = np.arange(self.price.shape[1] + 1), None
        for stock, rows in by_stock.items():
            table = getattr(stock.history, name)
            days = (table(*arguments) if arguments else table)[self.day[rows]]
            if days.ndim > 1 and days.shape[1] != len(ticks):
                days = days.take(ticks, axis=1, mode="clip")
            found = np.zeros((len(self), *days.shape[1:]), days.dtype) if found is None else found
            found[rows] = days
        return np.asarray(found)

    def usual_curve(self, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """The usual share of a day's volume that has traded by these ticks, which are shaped (order, tick)."""
        return np.asarray(self.from_history("curve")[rows[:, None], ticks])


def put_rows(target: object, rows: np.ndarray, source: object) -> None:
    """Copy each array of `source` into these rows of `target`'s, which grows where it is too small."""
    for name, new in vars(source).items():
        if isinstance(new, np.ndarray):
            old = getattr(target, name)
            shape = np.maximum(old.shape, (rows.max() + 1, *new.shape[1:]))
            if (shape != old.shape).any():
                old = np.pad(old, [(0, more) for more in shape - old.shape])
                setattr(target, name, old)
            if new.shape[1:] != old.shape[1:]:
                new = np.pad(new, [(0, 0), *((0, more) for more in shape[1:] - new.shape[1:])])
            old[rows] = new


_SECOND = 10**9
_OPENING_FOLDER, _OPENING_PRICE = "opening", "$open0"


class FeatureFiles(NamedTuple):
    table: StockFiles
    """Today's columns, then yesterday's."""
    bars: int | None
    """How many a day must have."""
    of_today: int
    """How many of the columns are today's."""


class _Days(NamedTuple):
    bars: np.ndarray
    times: np.ndarray
    values: np.ndarray
    """Shaped (order, bar, column)."""
    is_float32: np.ndarray
    volatility: np.ndarray
    stock: np.ndarray
    position: np.ndarray


def _fail(order: Order, reason: str, kind: type[Exception] = ValueError) -> NoReturn:
    raise kind(f"Cannot execute the order for {order.stock_id} on {order.start_time.date()}: {reason}") from None


def _check(order: Order) -> None:
    if type(order) is not Order:
        refuse(f"the initial state {describe(order)}, which is not exactly Qlib's Order")
    for time in (order.start_time, order.end_time):
        if not isinstance(time, pd.Timestamp) or time.tzinfo is not None or time.value % _SECOND:
            refuse(f"an order with the time {time!r}", "It takes a Timestamp on a whole second, without a zone.")
    if not 0 < order.amount < np.inf:
        _fail(order, f"its amount is {order.amount}. Give it a positive amount or remove it.")


def _find(
    table: StockFiles, orders: Sequence[Order], days: np.ndarray
) -> tuple[StockDays, np.ndarray, np.ndarray, np.ndarray]:
    """The one stock of these orders, and what its `find` gives."""
    name = orders[0].stock_id
    try:
        stock = table.stock(name)
    except FileNotFoundError:
        missing = f"{table.file(name)} does not exist. Check the stock's name and the data folder."
        _fail(orders[0], missing, FileNotFoundError)
    except UnreadableDataError as error:
        refuse(f"on {error}")
    position, first, count = stock.find(days)
    if not count.all():
        reason = "has no bars on that day (a holiday, a suspension, or outside the data)"
        _fail(orders[int(count.argmin())], f"{table.file(name)} {reason}. Remove the order or add the bars.")
    return stock, position, first, count


def day_of(order: Order, table: StockFiles) -> tuple[StockDays, int]:
    """The order's stock, and the position of its day."""
    stock, position, _, _ = _find(table, [order], np.array([order.start_time.value // DAY_NANOSECONDS]))
    return stock, int(position[0])


def check_source(orders: OrderArrays, row: int, data_dir: str | Path, role: str) -> None:
    """On arrays an interpreter takes earlier days from the simulator's data, so its `data_dir` must hold the same."""
    own, used = quotes_in(data_dir).stock(orders.symbol[row]), orders.stock[row]
    if own is not used and not np.array_equal(own.values, used.values[:, :2], equal_nan=True):
        raise ValueError(f"The {role} interpreter's data_dir must be the simulator's (in YAML, feature_root_dir).")


def _rows_by_stock(orders: Sequence[Order]) -> dict[str, list[int]]:
    by_stock: dict[str, list[int]] = {}
    for row, order in enumerate(orders):
        by_stock.setdefault(order.stock_id, []).append(row)
    return by_stock


def _opening_prices(quotes: StockFiles, orders: Sequence[Order], days: np.ndarray) -> np.ndarray:
    """A project stores them beside its quotes. Qlib's own data has none, and gives NaN."""
    table = StockFiles(quotes.folder.with_name(_OPENING_FOLDER), (_OPENING_PRICE,))
    prices = np.full(len(orders), np.nan)
    for name, rows in _rows_by_stock(orders).items():
        with contextlib.suppress(FileNotFoundError):
            stock = table.stock(name)
            _, first, count = stock.find(days[rows])
            prices[rows] = np.where(count > 0, stock.values[:, 0].take(first, mode="clip"), np.nan)
    return prices


def _take(table: StockFiles, orders: Sequence[Order], days: np.ndarray, with_volatility: bool = False) -> _Days:
    by_stock = _rows_by_stock(orders)
    bars, volatility = np.zeros(len(orders), int), np.zeros(len(orders))
    is_float32 = np.zeros((len(orders), len(table.columns)), bool)
    stocks, positions = np.empty(len(orders), object), np.zeros(len(orders), int)
    times, values = [], []
    for rows in by_stock.values():
        stock, position, first, count = _find(table, [orders[row] for row in rows], days[rows])
        bars[rows], is_float32[rows] = count, stock.is_float32
        stocks[rows], positions[rows] = stock, position
        if with_volatility:
            volatility[rows] = stock.history.volatility[position]
        wanted = np.repeat(first - (count.cumsum() - count), count) + np.arange(count.sum())
        times.append(stock.times[wanted])
        values.append(stock.values.take(wanted, axis=0))
    as_read = np.concatenate(list(by_stock.values()))
    exists = np.arange(bars.max()) < bars[as_read, None]
    back = as_read.argsort()
    padded_times, padded_values = (_padded(np.concatenate(parts), exists)[back] for parts in (times, values))
    for row, bar in np.argwhere((np.diff(padded_times) == 0) & exists[back, 1:]):
        again = f"has more than one bar at {pd.Timestamp(padded_times[row, bar])}. Remove the duplicated bars."
        _fail(orders[row], f"{table.file(orders[row].stock_id)} {again}")
    return _Days(bars, padded_times, padded_values, is_float32, volatility, stocks, positions)


def _padded(bars: np.ndarray, exists: np.ndarray) -> np.ndarray:
    if exists.all():
        return bars.reshape(*exists.shape, *bars.shape[1:])
    padded = np.zeros((*exists.shape, *bars.shape[1:]), bars.dtype)
    padded[exists] = bars
    return padded


def _features(
    features: FeatureFiles | None, orders: Sequence[Order], days: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if features is None:
        return np.zeros((len(orders), 0), np.int64), np.zeros((len(orders), 0, 0), np.float32)
    taken = _take(features.table, orders, days)
    for row in np.flatnonzero(taken.bars != (features.bars or taken.bars)).tolist():
        _fail(
            orders[row],
            f"{features.table.file(orders[row].stock_id)} gives {taken.bars[row]} bars on that day, but the state "
            f"interpreter has data_ticks={features.bars}. Fill or drop that day, or correct the configuration.",
        )
    return taken.times, taken.values.astype(np.float32, copy=False)


def load_orders(
    orders: Sequence[Order], quotes: StockFiles, features: FeatureFiles | None, with_volatility: bool
) -> OrderArrays:
    """Raises an error that names the order and the file if the data cannot serve one."""
    for order in orders:
        _check(order)
    start, end = np.array([(order.start_time.value, order.end_time.value) for order in orders]).T
    day = _take(quotes, orders, start // DAY_NANOSECONDS, with_volatility)
    exists = np.arange(day.times.shape[1]) < day.bars[:, None]
    first, stop = (((day.times < time[:, None]) & exists).sum(axis=1) for time in (start, end))
    for row in np.flatnonzero(first >= stop).tolist():
        order = orders[row]
        hours = f"from {order.start_time.time()} to {order.end_time.time()}"
        _fail(order, f"{quotes.file(order.stock_id)} has no bars {hours}. Change the order's hours.")
    feature_times, seen = _features(features, orders, start // DAY_NANOSECONDS)
    of_today = features.of_today if features else 0
    return OrderArrays(
        source=object_array(orders),
        symbol=np.array([order.stock_id for order in orders], object),
        buying=np.array([OrderDir(order.direction) == OrderDir.BUY for order in orders]),
        amount=np.array([order.amount for order in orders], float),
        risk_aversion=np.array([getattr(order, "risk_aversion", np.nan) for order in orders], float),
        first=first,
        stop=stop,
        end=end.copy(),
        stock=day.stock,
        day=day.position,
        bars=day.bars,
        times=day.times,
        price=day.values[:, :, 0].astype(float),
        volume=day.values[:, :, 1].astype(float),
        float32_price=day.is_float32[:, 0].copy(),
        float32_volume=day.is_float32[:, 1].copy(),
        volatility=day.volatility,
        opening_price=_opening_prices(quotes, orders, start // DAY_NANOSECONDS),
        today=seen[:, :, :of_today].copy(),
        yesterday=seen[:, :, of_today:].copy(),
        feature_times=feature_times,
    )
