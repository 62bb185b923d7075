"""A user's own orders, checked: the rows of a file, or the arguments of a live call."""

from __future__ import annotations

import datetime
import functools
import numbers
import re
from dataclasses import replace
from typing import NamedTuple, Union

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.clock import DAY_MINUTES, DAY_SECONDS, date_text, hours_text, time_text
from qlib_rl_compat.execution.market.days import Market
from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.market.options import ReadingOptions, Source
from qlib_rl_compat.execution.market.reading.cells import (
    ABSENT,
    TIME_ROLES,
    StampReader,
    find_date_order,
    find_decimal_mark,
    read_numbers,
)
from qlib_rl_compat.execution.market.reading.sources import TableFinder
from qlib_rl_compat.execution.market.reading.symbols import match_symbol
from qlib_rl_compat.execution.market.reading.table import ORDER_NAMES, ColumnRoles, InputTable, distinct
from qlib_rl_compat.execution.market.sessions.trading_calendar import MarketCalendar
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay

SELL, BUY = 0, 1
DIRECTIONS = {
    **dict.fromkeys(("buy", "b", "1", "1.0", "+1", "买", "买入", "買入"), BUY),
    **dict.fromkeys(("sell", "s", "0", "0.0", "-1", "-1.0", "卖", "卖出", "賣出"), SELL),
}
COLUMNS = ["day", "symbol", "amount", "direction", "start", "end"]
RISK_AVERSION = "risk_aversion"  # a column in which NaN stands for the config's
LARGEST_AMOUNT = 1e8  # Beyond this, rounding errors exceed the fixed tolerance of Qlib's simulator.
MAX_ORDERS = 1_000_000
HAS_DATE = re.compile(r"\d{4}\D\d|\d\D\d\d?\D\d{4}|\d{8}")

TimeOfDay = Union[str, datetime.time, None]


class _NotTradable(Exception):
    """The order is well formed, but the project has no bars for it."""


def read_orders(source: Source, market: Market, options: ReadingOptions) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The orders that can be traded, notes, and a line for each order that was dropped.

    The frame has COLUMNS, and RISK_AVERSION if the file has it. Its `start` and `end` are trading minutes since the
    day's first bar. Raises InputError for a malformed order.
    """
    # What the user said about the columns and the clock of the bars does not hold for the orders.
    own = replace(options, columns={}, names=(), source_timezone=None)
    reader = _OrderReader(market, own)
    needed = ["date time start", "amount", "direction"]
    if len(reader.known) > 1:
        needed.append("symbol")
    roles = ColumnRoles(ORDER_NAMES, needed, "Name one of them {!r}.", {})
    tables = list(TableFinder(roles, own, MAX_ORDERS).tables(source))
    if sum(table.rows for table in tables) > MAX_ORDERS:
        raise InputError(f"{tables[0].name} has more than {MAX_ORDERS:,} rows, the most orders that one project holds.")
    for table in tables:
        reader.read(table)
    orders, notes = pd.DataFrame(reader.orders, columns=[*COLUMNS, RISK_AVERSION]), reader.notes
    if not any(RISK_AVERSION in table.positions for table in tables):
        del orders[RISK_AVERSION]
    windows = int((orders["end"] - orders["start"] < reader.day.bar_size * len(reader.day.starts)).sum())
    if windows:
        count = counted(windows, "order")
        notes.append(f"Found a window of the day for {count}. Its times are on the exchange's clock.")
    if reader.dropped:
        notes.append(f"Dropped {counted(len(reader.dropped), 'order')} that cannot be traded.")
    return orders, notes, reader.dropped


class _OrderReader:
    """Checks orders against the market's days, and collects those that can be traded."""

    def __init__(self, market: Market, options: ReadingOptions) -> None:
        self.calendar, self.day, self.options = market.calendar, market.calendar.trading_day, options
        self.open_days = set(market.calendar.days.tolist())
        self.usable = {stock.symbol: set(stock.days[stock.tradable].tolist()) for stock in market.stocks}
        self.reasons = {(symbol, str(date)): reason for symbol, date, reason in market.left_out.itertuples(index=False)}
        self.known = {*self.usable, *market.left_out["symbol"]}
        self._match = functools.lru_cache(None)(functools.partial(match_symbol, known=self.known))
        self.orders: list[tuple[int, str, float, int, int, int, float]] = []
        self.notes: list[str] = []
        self.dropped: list[str] = []

    def read(self, table: InputTable) -> None:
        """Add a table's orders. Raises InputError, with the row's place, for a malformed one."""
        at = table.positions
        if unused := [repr(name) for position, name in enumerate(table.header) if name and position not in at.values()]:
            self.notes.append(f"Unused columns of {table.name}: {some(unused, 100)}.")
        mark = self.options.decimal or find_decimal_mark(table, table.columns("amount", RISK_AVERSION))
        timed = [role for role in TIME_ROLES if role in at]
        order = self.options.date_order or find_date_order([table])
        reader, remarks = StampReader(table, order, self.options), []
        for chunk in table.chunks():
            amounts = read_numbers(chunk[at["amount"]], mark)
            aversions = np.full(len(chunk), np.nan)
            if RISK_AVERSION in at:
                aversions = read_numbers(chunk[at[RISK_AVERSION]], mark)
            texts = [np.array(cells, object)[codes] for codes, cells in map(distinct, (chunk[n] for n in chunk))]
            times = [reader.read(chunk, at[role], None if role == "date" else at.get("date"))[:2].T for role in timed]
            rows = zip(chunk.index, amounts, aversions, zip(*texts), np.stack(times, 1).tolist())
            for line, amount, aversion, row, moments in rows:
                cells = {role: row[position].strip() for role, position in at.items()}
                if cells["direction"].lower() not in DIRECTIONS and all(day == ABSENT for day, _ in moments):
                    remarks += [line] if "".join(row).strip() else []
                    continue
                try:
                    if "".join(row[len(table.header) :]).strip():
                        raise InputError(f"the row has more than the header's {len(table.header)} fields.")
                    self._add(cells, amount, aversion, {role: m for role, m in zip(timed, moments) if cells[role]})
                except InputError as error:
                    raise InputError(f"{table.where(line)}: {error}") from None
                except _NotTradable as reason:
                    self.dropped.append(f"{table.where(line)}: {reason}. Dropped the order.")
        if remarks:
            self.notes.append(f"Skipped remarks or totals in {table.name}: {table.unit} {some(remarks)}.")

    def _add(self, cells: dict[str, str], amount: float, aversion: float, moments: dict[str, list[int]]) -> None:
        """Add one order. `cells` has its text by role, and `moments` the day and the second of each of its times."""
        if not 0 < amount <= LARGEST_AMOUNT:
            text = cells["amount"] or "empty"
            raise InputError(f"the amount is {text}, but must be above 0 and at most {LARGEST_AMOUNT:,.0f}.")
        if cells["direction"].lower() not in DIRECTIONS:
            raise InputError(f"the direction is {cells['direction']!r}. Write buy or sell (or 1 for buy, 0 for sell).")
        if aversion < 0 or np.isinf(aversion):
            raise InputError(f"the risk_aversion is {cells[RISK_AVERSION]!r}, but must be a number from 0, or empty.")
        symbol = self._symbol(cells.get("symbol", min(self.known)))
        day = self._trading_day(cells, moments)
        start, end = self._window(cells, moments)
        if day in self.usable.get(symbol, ()):
            first, stop = self.day.bars_within(start, end)
            if first >= stop:
                raise _NotTradable(f"its window holds no whole bar of {hours_text(self.day.sessions)}")
            size, direction = self.day.bar_size, DIRECTIONS[cells["direction"].lower()]
            self.orders.append((day, symbol, amount, direction, first * size, stop * size, aversion))
        elif (symbol, date_text(day)) in self.reasons:
            raise _NotTradable(f"{symbol} on {date_text(day)} is left out ({self.reasons[symbol, date_text(day)]})")
        elif not (self.options.start or day) <= day <= (self.options.end or day):
            raise _NotTradable(f"{date_text(day)} lies outside --start and --end")
        elif day in self.open_days or (self.calendar.exchange and day in self.calendar.exchange.hours):
            raise _NotTradable(f"{symbol} has no bars on {date_text(day)}")
        else:
            raise InputError(f"there are no bars for {symbol} on {date_text(day)}. Is it a holiday?")

    def _symbol(self, text: str) -> str:
        symbol = self._match(text)
        if symbol in self.known:
            return symbol
        if self.options.instruments:
            raise _NotTradable(f"{text!r} is not among --instruments")
        raise InputError(f"there are no bars for the symbol {text!r}. {did_you_mean(symbol, self.known)}")

    def _trading_day(self, cells: dict[str, str], moments: dict[str, list[int]]) -> int:
        """The order's trading day. A date alone names it, but that of an arrival at night is the next."""
        for role, (_, second) in moments.items():
            if second == ABSENT:
                raise InputError(
                    f"the {role} is {cells[role]!r}, which is not like 2024-01-31, 09:30 or the two together."
                )
        dated = [(role, day, second) for role, (day, second) in moments.items() if day != ABSENT and role != "end"]
        if not dated:
            raise InputError("the order has no date.")
        arrivals = [day * DAY_SECONDS + second for role, day, second in dated if second and role != "start"]
        _, day, second = dated[0]
        if arrivals or second:
            day = self.calendar.day_of(max(arrivals, default=day * DAY_SECONDS + second))
        for role in ("start", "end"):
            if role in moments and HAS_DATE.search(cells[role]):
                date, second = moments[role]
                own = self.calendar.day_of(date * DAY_SECONDS + second - (role == "end")) if second else date
                if own != day:
                    rule = f"the order must lie within the day {date_text(day)}"
                    raise InputError(f"the {role} is {cells[role]!r}, but {rule}.")
        return day

    def _window(self, cells: dict[str, str], moments: dict[str, list[int]]) -> tuple[float, float]:
        """The minutes since the trading day's midnight between which the order may trade."""
        minutes = {}
        for role, (_, second) in moments.items():
            # A date alone reads as midnight too, but names no time of day.
            is_time_alone = role in ("start", "end") and len(cells[role]) <= 8 and ":" in cells[role]
            if second or is_time_alone:
                minutes[role] = self.day.minute_of(second)
        end = minutes.pop("end", self.day.origin)
        if end == self.day.origin:  # where one trading day gives way to the next
            end += DAY_MINUTES
        start = max(minutes.values(), default=self.day.origin)
        if end <= start:
            closing, opening = time_text(int(end)), time_text(int(start))
            raise InputError(f"the window ends at {closing}, which is not after its start at {opening}.")
        return start, end


class LiveOrder(NamedTuple):
    """An order that may trade from the day's bar `first` up to, but without, its bar `stop`."""

    amount: float
    buying: bool
    first: int
    stop: int
    risk_aversion: float | None  # None stands for the config's
    lot_size: int | None  # likewise

    def within(self, first: int, stop: int) -> LiveOrder:
        """The same order, limited to these bars. Its window may then be empty."""
        return self._replace(first=max(self.first, first), stop=min(self.stop, stop))

    def on_day(self, calendar: MarketCalendar, day: int) -> LiveOrder:
        """The same order, limited to the exchange's hours on a day. Raises InputError on a holiday."""
        first, stop = calendar.open_bars(day)
        if first >= stop:
            raise InputError(f"{date_text(day)} is {calendar.why_closed(day)}.")
        return self.within(first, stop)


def check_order(
    amount: float,
    direction: str | int,
    start: TimeOfDay,
    end: TimeOfDay,
    risk_aversion: float | None,
    lot_size: int | None,
    day: TradingDay,
) -> LiveOrder:
    """Read the arguments of a call as a row of an orders file is read. Raises InputError for a bad one."""
    if not isinstance(amount, numbers.Real) or not 0 < amount <= LARGEST_AMOUNT:
        raise InputError(f"amount is {amount!r}, but must be a number above 0 and at most {LARGEST_AMOUNT:,.0f}.")
    word = getattr(direction, "value", direction)  # of Qlib's OrderDir
    side = DIRECTIONS.get(str(word).strip().lower())
    if side is None:
        raise InputError(f"direction is {direction!r}. Write buy or sell (or 1 for buy, 0 for sell).")
    if risk_aversion is not None and not (isinstance(risk_aversion, numbers.Real) and 0 <= risk_aversion < np.inf):
        raise InputError(f"risk_aversion is {risk_aversion!r}, but must be a number from 0.")
    opening, closing = _minute("start", start, day), _minute("end", end, day)
    if closing == day.origin:  # where one trading day gives way to the next
        closing += DAY_MINUTES
    first, stop = day.bars_within(opening, closing)
    if first >= stop:
        raise InputError(f"The window from start={start!r} to end={end!r} holds no bar of {hours_text(day.sessions)}.")
    return LiveOrder(float(amount), side == BUY, first, stop, risk_aversion, lot_size)


def _minute(name: str, time: TimeOfDay, day: TradingDay) -> float:
    """A time of day on the scale of `day.minutes`. None gives the start of the trading day."""
    if time is None:
        return day.origin
    match = re.fullmatch(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?", str(time).strip())
    if not match:
        raise InputError(f"{name} is {time!r}, but must be a time of day like '10:30'.")
    return day.minute_of(int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0))
