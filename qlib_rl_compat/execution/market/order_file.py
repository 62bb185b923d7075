"""A user's own orders, as a frame with the columns day, symbol, amount and direction."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from qlib_rl_compat.execution.market.days import Market
from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.market.reading import symbols
from qlib_rl_compat.execution.market.reading.bars import Dialect
from qlib_rl_compat.execution.market.reading.columns import ORDER_NAMES
from qlib_rl_compat.execution.market.reading.numbers import find_decimal_mark, read_numbers
from qlib_rl_compat.execution.market.reading.stamps import DAY, StampReader, date_text
from qlib_rl_compat.execution.market.reading.table import Table, open_table

SELL, BUY = 0, 1
DIRECTIONS = {
    **dict.fromkeys(("buy", "b", "1", "1.0", "+1", "买", "买入", "買入"), BUY),
    **dict.fromkeys(("sell", "s", "0", "0.0", "-1", "-1.0", "卖", "卖出", "賣出"), SELL),
}
COLUMNS = ["day", "symbol", "amount", "direction"]
LARGEST_AMOUNT = 1e8  # Beyond this, rounding errors exceed the fixed tolerance of Qlib's simulator.
MAX_ORDERS = 1_000_000


def read_orders(path: Path, market: Market, dialect: Dialect) -> tuple[pd.DataFrame, list[str]]:
    """The orders in the file that fall on usable days, and notes on the others."""
    table = open_table(path, ORDER_NAMES, {}, dialect.encoding, MAX_ORDERS)
    if table.rows > MAX_ORDERS:
        raise InputError(f"{path} has more than {MAX_ORDERS:,} rows, the most orders that one project holds.")
    usable = {stock.symbol: set(stock.days[stock.tradable].tolist()) for stock in market.stocks}
    reasons = {(symbol, str(date)): reason for symbol, date, reason in market.left_out.itertuples(index=False)}
    known = {*usable, *market.left_out["symbol"]}
    for role in ("date", "amount", "direction", *(["symbol"] if len(known) > 1 else [])):
        table.require(role, fix=f"Name one of them {role!r}.")
    mark = dialect.decimal or find_decimal_mark(table, ["amount"])
    stamps = StampReader(table, dialect.date_order, dialect.timezone)
    orders, dropped = [], []
    for chunk in table.chunks():
        days, amounts = (stamps.read(chunk) // DAY).tolist(), read_numbers(table, chunk, "amount", mark)
        texts = chunk.cells.get("symbol", [min(known)] * len(days))
        for line, day, text, amount, side in zip(chunk.lines, days, texts, amounts, chunk.cells["direction"]):
            symbol = _known_symbol(table, line, text, known)
            if not 0 < amount <= LARGEST_AMOUNT:
                raise table.error(
                    line, f"the amount is {amount:g}, but must be above 0 and at most {LARGEST_AMOUNT:,.0f}."
                )
            if side.strip().lower() not in DIRECTIONS:
                raise table.error(line, f"the direction is {side!r}. Write buy or sell (or 1 for buy, 0 for sell).")
            if day in usable.get(symbol, ()):
                orders.append((day, symbol, amount, DIRECTIONS[side.strip().lower()]))
            elif (symbol, date_text(day)) in reasons:
                dropped.append(f"{table.unit} {line} ({reasons[symbol, date_text(day)]})")
            else:
                raise table.error(line, f"there are no bars for {symbol} on {date_text(day)}. Is it a holiday?")
    notes = []
    if dropped:
        notes.append(f"Dropped {counted(len(dropped), 'order')} on days that are left out: {path}, {some(dropped, 3)}.")
    if table.skipped:
        notes.append(f"Skipped remarks or totals in {path}: line {some(sorted(table.skipped))}.")
    return pd.DataFrame(orders, columns=COLUMNS), notes


def _known_symbol(table: Table, line: Any, text: str, known: set[str]) -> str:
    symbol = symbols.safe(symbols.tidy(text))
    if symbol in known:
        return symbol
    # A spreadsheet turns 000001 into 1.
    padded = [name for name in known if symbol.isdigit() and name.lstrip("0") == symbol.lstrip("0")]
    if len(padded) != 1:
        raise table.error(line, f"there are no bars for the symbol {text!r}. {did_you_mean(symbol, known)}")
    return padded[0]
