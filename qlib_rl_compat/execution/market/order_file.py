"""A user's own orders, as a frame with COLUMNS, and with RISK_AVERSION if the file has it.

`start` and `end` are trading minutes since the day's first bar.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market import symbols
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, MINUTES, clock, date_text, hours_text
from qlib_rl_compat.execution.market.days import Market
from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.market.options import Options
from qlib_rl_compat.execution.market.reading import columns, numbers, stamps
from qlib_rl_compat.execution.market.reading.sources import Source, Sources
from qlib_rl_compat.execution.market.reading.stamps import ABSENT
from qlib_rl_compat.execution.market.reading.table import InputTable, distinct

SELL, BUY = 0, 1
DIRECTIONS = {
    **dict.fromkeys(("buy", "b", "1", "1.0", "+1", "买", "买入", "買入"), BUY),
    **dict.fromkeys(("sell", "s", "0", "0.0", "-1", "-1.0", "卖", "卖出", "賣出"), SELL),
}
COLUMNS = ["day", "symbol", "amount", "direction", "start", "end"]
RISK_AVERSION = "risk_aversion"
"""NaN stands for the config's."""
LARGEST_AMOUNT = 1e8  # Beyond this, rounding errors exceed the fixed tolerance of Qlib's simulator.
MAX_ORDERS = 1_000_000


class _NotTradable(Exception):
    """The order is well formed, but the project has no bars for it."""


def read_orders(source: Source, market: Market, options: Options) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The orders that can be traded, notes, and a line for each order that was dropped."""
    # What the user said about the columns and the clock of the bars does not hold for the orders.
    own = replace(options, columns={}, names=(), source_timezone=None)
    reader = _OrderReader(market, own)
    needed = ["date time start", "amount", "direction"]
    if len(reader.known) > 1:
        needed.append("symbol")
    roles = columns.Roles(columns.ORDER_NAMES, needed, "Name one of them {!r}.", {})
    tables = list(Sources(roles, own, MAX_ORDERS).tables(source))
    if sum(table.rows for table in tables) > MAX_ORDERS:
        raise InputError(f"{tables[0].name} has more than {MAX_ORDERS:,} rows, the most orders that one project holds.")
    for table in tables:
        reader.read(table)
    orders, notes = pd.DataFrame(reader.orders, columns=[*COLUMNS, RISK_AVERSION]), reader.notes
    if not any(RISK_AVERSION in table.at for table in tables):
        del orders[RISK_AVERSION]
    windows = int((orders["end"] - orders["start"] < reader.day.bar_size * len(reader.day.starts)).sum())
    if windows:
        notes.append(
            f"Found a window of the day for {counted(windows, 'order')}. Its times are on the exchange's clock."
        )
    if reader.dropped:
        notes.append(f"Dropped {counted(len(reader.dropped), 'order')} that cannot be traded.")
    return orders, notes, reader.dropped


class _OrderReader:
    """Checks orders against the market's days, and collects those that can be traded."""

    def __init__(self, market: Market, options: Options) -> None:
        self.calendar, self.day, self.options = market.calendar, market.calendar.trading_day, options
        self.minutes, self.open_days = self.day.minutes, set(market.calendar.days.tolist())
        self.usable = {stock.symbol: set(stock.days[stock.tradable].tolist()) for stock in market.stocks}
        self.reasons = {(symbol, str(date)): reason for symbol, date, reason in market.left_out.itertuples(index=False)}
        self.known = {*self.usable, *market.left_out["symbol"]}
        self.orders: list[tuple[int, str, float, int, int, int, float]] = []
        self.notes: list[str] = []
        self.dropped: list[str] = []

    def read(self, table: InputTable) -> None:
        at = table.at
        if unused := [repr(name) for position, name in enumerate(table.header) if name and position not in at.values()]:
            self.notes.append(f"Unused columns of {table.name}: {some(unused, 100)}.")
        mark = self.options.decimal or numbers.find_decimal_mark(table, table.columns("amount", RISK_AVERSION))
        timed = [role for role in stamps.TIME_ROLES if role in at]
        order = self.options.date_order or stamps.find_date_order([table])
        reader, remarks = stamps.StampReader(table, order, self.options, set()), []
        for chunk in table.chunks():
            amounts = numbers.read_numbers(chunk[at["amount"]], mark)
            aversions = np.full(len(chunk), np.nan)
            if RISK_AVERSION in at:
                aversions = numbers.read_numbers(chunk[at[RISK_AVERSION]], mark)
            texts = [np.array(cells, object)[codes] for codes, cells in map(distinct, (chunk[n] for n in chunk))]
            times = [
                np.transpose(reader.read(chunk, at[role], None if role == "date" else at.get("date"))) for role in timed
            ]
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
        if not 0 < amount <= LARGEST_AMOUNT:
            raise InputError(
                f"the amount is {cells['amount'] or 'empty'}, but must be above 0 and at most {LARGEST_AMOUNT:,.0f}."
            )
        if cells["direction"].lower() not in DIRECTIONS:
            raise InputError(f"the direction is {cells['direction']!r}. Write buy or sell (or 1 for buy, 0 for sell).")
        if aversion < 0 or np.isinf(aversion):
            raise InputError(f"the risk_aversion is {cells[RISK_AVERSION]!r}, but must be a number from 0, or empty.")
        symbol = self._symbol(cells.get("symbol", min(self.known)))
        day, start, end = self._window(cells, moments)
        if day in self.usable.get(symbol, ()):
            first = int(np.searchsorted(self.minutes, start))
            stop = int(np.searchsorted(self.minutes + self.day.bar_size, end, side="right"))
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
        symbol = symbols.safe(symbols.tidy(text))
        if symbol in self.known:
            return symbol
        # A spreadsheet turns 000001 into 1.
        padded = [name for name in self.known if symbol.isdigit() and name.lstrip("0") == symbol.lstrip("0")]
        if len(padded) == 1:
            return padded[0]
        if self.options.instruments:
            raise _NotTradable(f"{text!r} is not among --instruments")
        raise InputError(f"there are no bars for the symbol {text!r}. {did_you_mean(symbol, self.known)}")

    def _window(self, cells: dict[str, str], moments: dict[str, list[int]]) -> tuple[int, float, float]:
        """The trading day, and the minutes since its midnight between which the order may trade."""
        for role in (role for role, (_, second) in moments.items() if second == ABSENT):
            raise InputError(f"the {role} is {cells[role]!r}, which is not like 2024-01-31, 09:30 or the two together.")
        dated = [(role, day, second) for role, (day, second) in moments.items() if day != ABSENT and role != "end"]
        if not dated:
            raise InputError("the order has no date.")
        # A date alone names the trading day. An arrival is a moment, and at night its trading day is the next.
        arrivals = [day * DAY_SECONDS + second for role, day, second in dated if second and role != "start"]
        role, day, second = dated[0]
        day = self.calendar.day_of(max(arrivals or [day * DAY_SECONDS + second])) if arrivals or second else day
        origin = self.day.origin
        minutes = {
            role: (second / 60 - origin) % MINUTES + origin
            for role, (_, second) in moments.items()
            if second or (role in ("start", "end") and len(cells[role]) <= 8 and ":" in cells[role])
        }
        end = minutes.pop("end", origin)
        start, end = max(minutes.values(), default=origin), origin + MINUTES if end == origin else end
        for role in ("start", "end"):
            # A cell with a date of its own must stay within the order's trading day.
            if role in moments and re.search(r"\d{4}\D\d|\d\D\d\d?\D\d{4}|\d{8}", cells[role]):
                own_day, second = moments[role]
                if (
                    self.calendar.day_of(own_day * DAY_SECONDS + second - (role == "end")) if second else own_day
                ) != day:
                    raise InputError(
                        f"the {role} is {cells[role]!r}, but the order must lie within the day {date_text(day)}."
                    )
        if end <= start:
            raise InputError(
                f"the window ends at {clock(int(end))}, which is not after its start at {clock(int(start))}."
            )
        return day, start, end
