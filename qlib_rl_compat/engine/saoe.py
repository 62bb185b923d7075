"""Qlib's ``SAOEState`` of each order, built from the arrays."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np
import pandas as pd
from qlib.rl.data.native import DataframeIntradayBacktestData
from qlib.rl.order_execution.state import SAOEState

from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.costs import price_advantage
from qlib_rl_compat.engine.rollout import twap_scores


class Ledger:
    """What one order's states have in common, and the figures of the steps that they have shown so far."""

    def __init__(self, book: Book, row: int) -> None:
        orders = book.orders
        self.data = DataframeIntradayBacktestData(orders.stock[row].frame(orders.day[row]))
        self.ticks = self.data.get_time_index()
        self.window = self.ticks[orders.first[row] : orders.stop[row]]
        self.steps: list[np.ndarray] = []


def states(book: Book, rows: np.ndarray, ledgers: Sequence[Ledger]) -> list[SAOEState]:
    """The tables are new, so a part may change them."""
    orders, found = book.orders, []
    tables = zip(_by_bar(book, rows), _by_step(book, rows, ledgers), _metrics(book, rows, ledgers))
    for row, ledger, (by_bar, by_step, metrics) in zip(rows.tolist(), ledgers, tables):
        order, tick = orders.source[row], book.tick[row]
        state = SAOEState(
            order=order,
            cur_time=ledger.ticks[tick] if tick < orders.stop[row] else order.end_time,
            cur_step=int(book.steps[row]),
            position=book.position[row],
            history_exec=by_bar,
            history_steps=by_step,
            metrics=metrics,
            backtest_data=ledger.data,
            ticks_per_step=book.rules.bars_per_step,
            ticks_index=ledger.ticks,
            ticks_for_order=ledger.window,
        )
        found.append(state)
    return found


def _ranges(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of the items counted, whose it is and which of theirs."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]


def _split(
    book: Book,
    rows: np.ndarray,
    counts: np.ndarray,
    ticks: np.ndarray,
    columns: dict[str, np.ndarray],
    narrow: Sequence[str],
) -> list[pd.DataFrame]:
    """Slicing one table for all orders is many times faster than making one for each.

    Qlib keeps the `narrow` columns in the type of the data.
    """
    orders, owners = book.orders, np.repeat(rows, counts)
    index = pd.DatetimeIndex(orders.times[owners, ticks].astype("M8[ns]"), name="datetime")
    directions = np.array([order.direction for order in orders.source[rows]], object).repeat(counts)
    labels = {"stock_id": orders.symbol[owners], "direction": directions}
    kinds = list(zip(orders.float32_price[rows].tolist(), orders.float32_volume[rows].tolist()))
    tables = {}
    for of_price, of_volume in set(kinds):
        wanted = [name for name in narrow if (of_volume if name == "market_volume" else of_price)]
        numbers = {**columns, **{name: columns[name].astype(np.float32) for name in wanted}}
        texts = {name: pd.Series(values, index, object) for name, values in labels.items()}
        tables[of_price, of_volume] = pd.DataFrame({**texts, **numbers}, index)
    stops = counts.cumsum().tolist()
    return [tables[kind].iloc[stop - count : stop] for kind, stop, count in zip(kinds, stops, counts.tolist())]


def _by_bar(book: Book, rows: np.ndarray) -> list[pd.DataFrame]:
    orders = book.orders
    counts = book.tick[rows] - orders.first[rows]
    owner, offset = _ranges(counts)
    row = rows[owner]
    bars = row, orders.first[row] + offset
    price, dealt, twap, buying = orders.price[bars], book.dealt[bars], book.twap[row], orders.buying[row]
    in_float32 = price_advantage(price.astype(np.float32), twap.astype(np.float32), buying)
    columns = {
        "market_volume": orders.volume[bars],
        "market_price": price,
        **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
        "trade_price": price,
        "trade_value": price * dealt,
        "position": orders.amount[row] - book.dealt[rows].cumsum(axis=1)[owner, bars[1]],
        "ffr": dealt / orders.amount[row],
        "pa": np.where(orders.float32_price[row], in_float32, price_advantage(price, twap, buying)),
    }
    if book.rules.costs is not None:
        columns["cost_bp"] = book.cost_bp[bars]
    return _split(book, rows, counts, bars[1], columns, ("market_volume", "market_price", "trade_price", "pa"))


def _by_step(book: Book, rows: np.ndarray, ledgers: Sequence[Ledger]) -> list[pd.DataFrame]:
    counts, known = book.steps[rows], np.array([len(ledger.steps) for ledger in ledgers])
    owner, offset = _ranges(counts - known)
    row, step = rows[owner], known[owner] + offset
    figures = book.step_metrics(row, step)
    if book.rules.costs is None:  # Qlib skips a missing price only for a whole order
        gaps = np.pad(np.isnan(book.orders.price[row]).cumsum(axis=1), [(0, 0), (1, 0)])
        before, after = (gaps[np.arange(len(row)), book.start_of(each, row)] for each in (step, step + 1))
        for name in ("market_price", "trade_value"):
            figures[name][after > before] = np.nan
    for index, values in zip(owner.tolist(), np.column_stack(list(figures.values()))):
        ledgers[index].steps.append(values)
    table = np.reshape([values for ledger in ledgers for values in ledger.steps], (-1, len(figures)))
    owner, step = _ranges(counts)
    ticks = book.start_of(step, rows[owner])
    return _split(book, rows, counts, ticks, dict(zip(figures, table.T)), ("market_volume", "market_price"))


def _metrics(book: Book, rows: np.ndarray, ledgers: Sequence[Ledger]) -> Iterator[dict[str, object] | None]:
    has_ended = book.done(rows)
    figures = book.metrics(rows[has_ended]) if has_ended.any() else {}
    if figures and book.rules.costs is not None:
        figures["twap_score"] = twap_scores(book, rows[has_ended])
    of_ended = zip(*(values.tolist() for values in figures.values()))
    for order, ledger, is_done in zip(book.orders.source[rows], ledgers, has_ended):
        if is_done:
            labels = {"stock_id": order.stock_id, "datetime": ledger.ticks[0], "direction": order.direction}
            yield {**labels, **dict(zip(figures, next(of_ended)))}
        else:
            yield None
