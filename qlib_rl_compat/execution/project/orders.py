"""Orders, generated or read from the user's file, and their split by date.

Orders are a frame with the columns day, symbol, amount and direction.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.project.days import Market
from qlib_rl_compat.execution.project.errors import ProjectError, counted, did_you_mean, some
from qlib_rl_compat.execution.project.reading import symbols
from qlib_rl_compat.execution.project.reading.bars import VOLUME, Dialect
from qlib_rl_compat.execution.project.reading.columns import ORDER_NAMES
from qlib_rl_compat.execution.project.reading.numbers import find_decimal_mark, read_numbers
from qlib_rl_compat.execution.project.reading.stamps import DAY, StampReader, date_text
from qlib_rl_compat.execution.project.reading.table import Table, open_table

SELL, BUY = 0, 1
DIRECTIONS = {
    **dict.fromkeys(("buy", "b", "1", "1.0", "+1", "买", "买入", "買入"), BUY),
    **dict.fromkeys(("sell", "s", "0", "0.0", "-1", "-1.0", "卖", "卖出", "賣出"), SELL),
}
COLUMNS = ["day", "symbol", "amount", "direction"]
SHARE_OF_VOLUME = 0.01
LARGEST_AMOUNT = 1e8  # Beyond this, rounding errors exceed the fixed tolerance of Qlib's simulator.
HELD_OUT_SHARE = 0.15
MOST_GENERATED = {"valid": 256, "test": 1000}  # keeps a run on a large market short
MAX_ORDERS = 1_000_000


def generate(market: Market, valid_from: int | None, test_from: int | None) -> dict[str, pd.DataFrame]:
    """A buy and a sell for each symbol and day, sized by the previous day's volume.

    With both sides, the market's drift cancels: a schedule that ignores the side has a mean PA of 0.
    """
    frames = []
    for stock in market.stocks:
        volume = stock.values[stock.tradable - 1, :, VOLUME].sum(axis=1, dtype=np.float64)
        amount = (volume * SHARE_OF_VOLUME).round().clip(1, LARGEST_AMOUNT)
        frames.append(pd.DataFrame(dict(zip(COLUMNS, (stock.days[stock.tradable], stock.symbol, amount, SELL)))))
    splits = split(pd.concat(frames), valid_from, test_from)
    for name, sells in splits.items():
        if name in MOST_GENERATED:
            sells = sells.iloc[np.random.RandomState(0).permutation(len(sells))[: MOST_GENERATED[name] // 2]]
        splits[name] = _sorted(pd.concat([sells, sells.assign(direction=BUY)]))
    return splits


def for_backtest(orders: pd.DataFrame) -> pd.DataFrame:
    """Qlib's backtest can hold one order for a symbol and day. Where there are more, they take turns."""
    rivals = orders.groupby(["day", "symbol"])
    turn = pd.factorize(orders["day"], sort=True)[0] + pd.factorize(orders["symbol"], sort=True)[0]
    return orders[rivals.cumcount() == turn % rivals["amount"].transform("size")]


def _sorted(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.sort_values(["day", "symbol", "direction", "amount"], ignore_index=True)


def split(orders: pd.DataFrame, valid_from: int | None, test_from: int | None) -> dict[str, pd.DataFrame]:
    days = np.unique(orders["day"])
    if len(days) < 3:
        raise ProjectError(
            f"Orders fall on {counted(len(days), 'day')}, but training, validation and testing need one each."
        )
    held_out = max(1, round(len(days) * HELD_OUT_SHARE))
    if test_from is None:
        later = len(days) if valid_from is None else int((days >= valid_from).sum())
        test_from = days[-max(1, held_out if valid_from is None else later // 2)]
    if valid_from is None:
        earlier = int((days < test_from).sum())
        valid_from = days[max(earlier - min(held_out, max(1, earlier // 2)), 0)]
    day = orders["day"].to_numpy()
    masks = {"train": day < valid_from, "valid": (day >= valid_from) & (day < test_from), "test": day >= test_from}
    for name, mask in masks.items():
        if not mask.any():
            raise ProjectError(
                f"No {name} orders are left: orders run from {date_text(days[0])} to {date_text(days[-1])}, validation "
                f"starts on {date_text(valid_from)} and testing on {date_text(test_from)}. "
                "Change --valid-from or --test-from."
            )
    return {name: _sorted(orders[mask]) for name, mask in masks.items()}


def read(path: Path, market: Market, dialect: Dialect) -> tuple[pd.DataFrame, list[str]]:
    """The orders in the file that fall on usable days, and notes on the others."""
    table = open_table(path, ORDER_NAMES, {}, dialect.encoding, MAX_ORDERS)
    if table.rows > MAX_ORDERS:
        raise ProjectError(f"{path} has more than {MAX_ORDERS:,} rows, the most orders that one project holds.")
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
