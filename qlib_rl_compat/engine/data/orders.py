"""Qlib's orders with the bars of their days, as arrays."""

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
_SECOND = 10**9
_OPENING_FOLDER, _OPENING_PRICE = "opening", "$open0"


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
    """One past the last such bar. The bars from `first` to here are the order's window."""
    end: np.ndarray
    """The order's end time. All times are nanoseconds."""
    stock: np.ndarray
    """The `StockDays` that the prices are from."""
    day: np.ndarray
    """The position of the order's day among that stock's days."""
    bars: np.ndarray
    """The number of bars in the order's day."""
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
        """Replace the orders in these rows with the `other` ones."""
        put_rows(self, rows, other)
        self._from_history.clear()

    def from_history(self, name: str, *arguments: int) -> np.ndarray:
        """For each order, its day's row of an array of its stock's `StockHistory`.

        Args:
            name: The property or method that has the array.
            arguments: Those of a method.

        Returns:
            An array that is cached, and must not be changed. One by bar or by tick has a column for each tick.
        """
        if (name, arguments) not in self._from_history:
            self._from_history[name, arguments] = self._gather(name, arguments)
        return self._from_history[name, arguments]

    def _gather(self, name: str, arguments: tuple[int, ...]) -> np.ndarray:
        by_stock: dict[StockDays, list[int]] = {}
        for row, stock in enumerate(self.stock.tolist()):
            if stock:  # a row that no order has had yet holds 0
                by_stock.setdefault(stock, []).append(row)
        ticks = np.arange(self.price.shape[1] + 1)
        found = None
        for stock, rows in by_stock.items():
            member = getattr(stock.history, name)
            all_days = member(*arguments) if arguments else member
            days = all_days[self.day[rows]]
            if days.ndim > 1 and days.shape[1] != len(ticks):
                days = days.take(ticks, axis=1, mode="clip")
            if found is None:
                found = np.zeros((len(self), *days.shape[1:]), days.dtype)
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


class FeatureFiles(NamedTuple):
    """Where a state interpreter's features are, and what it expects of them."""

    files: StockFiles
    """Today's columns, then yesterday's."""
    bars: int | None
    """How many bars a day must have, or None for any number."""
    today_columns: int
    """How many of the columns are today's."""


class _OrderDays(NamedTuple):
    """The day of each order, from one kind of files. Short days are padded with zeros."""

    bars: np.ndarray
    times: np.ndarray
    values: np.ndarray
    """Shaped (order, bar, column)."""
    is_float32: np.ndarray
    volatility: np.ndarray
    stock: np.ndarray
    position: np.ndarray


def load_orders(
    orders: Sequence[Order], quotes: StockFiles, features: FeatureFiles | None, with_volatility: bool
) -> OrderArrays:
    """Check Qlib's orders, and read their days.

    Args:
        orders: At least one.
        quotes: Their prices and volumes.
        features: The state interpreter's features, if it reads any.
        with_volatility: Whether to work out each day's volatility, which only costs need. Otherwise it is 0.

    Raises:
        FileNotFoundError: A stock has no file.
        ValueError: The data cannot serve an order. The message names the order and the file.
        UnsupportedPartError: Only Qlib's own simulator can run an order or read a file.
    """
    for order in orders:
        _check_order(order)
    start, end = np.array([(order.start_time.value, order.end_time.value) for order in orders]).T
    dates = start // DAY_NANOSECONDS
    days = _read_days(quotes, orders, dates, with_volatility)
    exists = np.arange(days.times.shape[1]) < days.bars[:, None]
    first = ((days.times < start[:, None]) & exists).sum(axis=1)
    stop = ((days.times < end[:, None]) & exists).sum(axis=1)
    for row in np.flatnonzero(first >= stop).tolist():
        order = orders[row]
        hours = f"from {order.start_time.time()} to {order.end_time.time()}"
        _fail(order, f"{quotes.file(order.stock_id)} has no bars {hours}. Change the order's hours.")
    feature_times, feature_values = _read_features(features, orders, dates)
    today_columns = features.today_columns if features else 0
    return OrderArrays(
        source=object_array(orders),
        symbol=np.array([order.stock_id for order in orders], object),
        buying=np.array([OrderDir(order.direction) == OrderDir.BUY for order in orders]),
        amount=np.array([order.amount for order in orders], float),
        risk_aversion=np.array([getattr(order, "risk_aversion", np.nan) for order in orders], float),
        first=first,
        stop=stop,
        end=end.copy(),
        stock=days.stock,
        day=days.position,
        bars=days.bars,
        times=days.times,
        price=days.values[:, :, 0].astype(float),
        volume=days.values[:, :, 1].astype(float),
        float32_price=days.is_float32[:, 0].copy(),
        float32_volume=days.is_float32[:, 1].copy(),
        volatility=days.volatility,
        opening_price=_opening_prices(quotes, orders, dates),
        today=feature_values[:, :, :today_columns].copy(),
        yesterday=feature_values[:, :, today_columns:].copy(),
        feature_times=feature_times,
    )


def day_of(order: Order, files: StockFiles) -> tuple[StockDays, int]:
    """The order's stock, and the position of its day among that stock's days."""
    stock, position, _, _ = _find(files, [order], np.array([order.start_time.value // DAY_NANOSECONDS]))
    return stock, int(position[0])


def check_source(orders: OrderArrays, row: int, data_dir: str | Path, role: str) -> None:
    """Raise ValueError unless an interpreter's `data_dir` has the same quotes as the simulator, for the order in `row`.

    On arrays an interpreter takes earlier days from the simulator's data. `role` is "state" or "action".
    """
    own = quotes_in(data_dir).stock(orders.symbol[row])
    used = orders.stock[row]
    if own is not used and not np.array_equal(own.values, used.values[:, :2], equal_nan=True):
        raise ValueError(f"The {role} interpreter's data_dir must be the simulator's (in YAML, feature_root_dir).")


def _fail(order: Order, reason: str, kind: type[Exception] = ValueError) -> NoReturn:
    raise kind(f"Cannot execute the order for {order.stock_id} on {order.start_time.date()}: {reason}") from None


def _check_order(order: Order) -> None:
    if type(order) is not Order:
        refuse(f"the initial state {describe(order)}, which is not exactly Qlib's Order")
    for time in (order.start_time, order.end_time):
        if not isinstance(time, pd.Timestamp) or time.tzinfo is not None or time.value % _SECOND:
            refuse(f"an order with the time {time!r}", "It takes a Timestamp on a whole second, without a zone.")
    if not 0 < order.amount < np.inf:
        _fail(order, f"its amount is {order.amount}. Give it a positive amount or remove it.")


def _find(
    files: StockFiles, orders: Sequence[Order], dates: np.ndarray
) -> tuple[StockDays, np.ndarray, np.ndarray, np.ndarray]:
    """For orders of one stock: that stock, and the position, first bar and number of bars of each order's day."""
    name = orders[0].stock_id
    try:
        stock = files.stock(name)
    except FileNotFoundError:
        missing = f"{files.file(name)} does not exist. Check the stock's name and the data folder."
        _fail(orders[0], missing, FileNotFoundError)
    except UnreadableDataError as error:
        refuse(f"on {error}")
    position, first, count = stock.find(dates)
    if not count.all():
        reason = "has no bars on that day (a holiday, a suspension, or outside the data)"
        _fail(orders[int(count.argmin())], f"{files.file(name)} {reason}. Remove the order or add the bars.")
    return stock, position, first, count


def _rows_by_stock(orders: Sequence[Order]) -> dict[str, list[int]]:
    by_stock: dict[str, list[int]] = {}
    for row, order in enumerate(orders):
        by_stock.setdefault(order.stock_id, []).append(row)
    return by_stock


def _read_days(
    files: StockFiles, orders: Sequence[Order], dates: np.ndarray, with_volatility: bool = False
) -> _OrderDays:
    """Read the days stock by stock, and put them back in the orders' sequence. `dates` are counted from 1970."""
    by_stock = _rows_by_stock(orders)
    bars = np.zeros(len(orders), int)
    volatility = np.zeros(len(orders))
    is_float32 = np.zeros((len(orders), len(files.columns)), bool)
    stocks = np.empty(len(orders), object)
    positions = np.zeros(len(orders), int)
    times, values = [], []
    for rows in by_stock.values():
        stock, position, first, count = _find(files, [orders[row] for row in rows], dates[rows])
        bars[rows], is_float32[rows] = count, stock.is_float32
        stocks[rows], positions[rows] = stock, position
        if with_volatility:
            volatility[rows] = stock.history.volatility[position]
        # The ranges from `first` to `first + count`, one after another.
        wanted = np.repeat(first - (count.cumsum() - count), count) + np.arange(count.sum())
        times.append(stock.times[wanted])
        values.append(stock.values.take(wanted, axis=0))

    as_read = np.concatenate(list(by_stock.values()))
    exists = np.arange(bars.max()) < bars[as_read, None]
    as_given = as_read.argsort()
    padded_times = _padded(np.concatenate(times), exists)[as_given]
    padded_values = _padded(np.concatenate(values), exists)[as_given]
    for row, bar in np.argwhere((np.diff(padded_times) == 0) & exists[as_given, 1:]):
        again = f"has more than one bar at {pd.Timestamp(padded_times[row, bar])}. Remove the duplicated bars."
        _fail(orders[row], f"{files.file(orders[row].stock_id)} {again}")
    return _OrderDays(bars, padded_times, padded_values, is_float32, volatility, stocks, positions)


def _padded(bars: np.ndarray, exists: np.ndarray) -> np.ndarray:
    """Lay a list of bars out on the mask `exists`, which is shaped (order, bar), with zeros elsewhere."""
    if exists.all():
        return bars.reshape(*exists.shape, *bars.shape[1:])
    padded = np.zeros((*exists.shape, *bars.shape[1:]), bars.dtype)
    padded[exists] = bars
    return padded


def _read_features(
    features: FeatureFiles | None, orders: Sequence[Order], dates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The times of each order's features, and their values. Both have no bars if there are no features."""
    if features is None:
        return np.zeros((len(orders), 0), np.int64), np.zeros((len(orders), 0, 0), np.float32)
    days = _read_days(features.files, orders, dates)
    for row in np.flatnonzero(days.bars != (features.bars or days.bars)).tolist():
        _fail(
            orders[row],
            f"{features.files.file(orders[row].stock_id)} gives {days.bars[row]} bars on that day, but the state "
            f"interpreter has data_ticks={features.bars}. Fill or drop that day, or correct the configuration.",
        )
    return days.times, days.values.astype(np.float32, copy=False)


def _opening_prices(quotes: StockFiles, orders: Sequence[Order], dates: np.ndarray) -> np.ndarray:
    """The opening price of each order's day, from a folder beside the quotes. Qlib's data has none, and gives NaN."""
    files = StockFiles(quotes.folder.with_name(_OPENING_FOLDER), (_OPENING_PRICE,))
    prices = np.full(len(orders), np.nan)
    for name, rows in _rows_by_stock(orders).items():
        with contextlib.suppress(FileNotFoundError):
            stock = files.stock(name)
            _, first, count = stock.find(dates[rows])
            prices[rows] = np.where(count > 0, stock.values[:, 0].take(first, mode="clip"), np.nan)
    return prices
