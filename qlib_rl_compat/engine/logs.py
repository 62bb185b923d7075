"""What Qlib's environment and simulator tell the log writers about a step."""

from __future__ import annotations

import copy
from typing import Any, Dict, Tuple

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.engine.book import Book, price_advantage

Log = Dict[str, Tuple[int, Any]]
"""Each name's level and value."""
DEBUG, PERIODIC = int(LogLevel.DEBUG), int(LogLevel.PERIODIC)
_OF_COSTS = ("cost_bp", "penalty_bp", "net_pa")


def step_logs(book: Book, rows: np.ndarray, paid: np.ndarray, of_reward: dict[str, np.ndarray]) -> list[Log]:
    """For each row, in Qlib's order: the figures of an order that has ended, then the reward's."""
    logs: list[Log] = [{} for _ in rows]
    (ended,) = np.nonzero(book.done(rows))
    last_logs, orders, finished = [logs[index] for index in ended], book.orders, rows[ended]
    _add(last_logs, "stock_id", orders.symbol[finished].tolist())
    _add(last_logs, "datetime", pd.DatetimeIndex(orders.times[finished, 0].astype("M8[ns]")).tolist())
    _add(last_logs, "direction", [OrderDir.BUY if buying else OrderDir.SELL for buying in orders.buying[finished]])
    for name, values in _figures(book, finished).items():
        _add(last_logs, name, values.tolist())
    for name, values in of_reward.items():
        _add(logs, name, values.tolist())
    _add(last_logs, "steps_per_episode", book.steps[finished].astype(float).tolist())
    _add(logs, "reward", paid.tolist())
    return logs


def _add(logs: list[Log], name: str, values: list[Any]) -> None:
    for log, value in zip(logs, values):
        log[name] = PERIODIC, value


def _figures(book: Book, rows: np.ndarray, since: np.ndarray | None = None) -> dict[str, np.ndarray]:
    metrics = book.metrics(rows, since)
    return {name: values for name, values in metrics.items() if book.rules.costs is not None or name not in _OF_COSTS}


def histories(book: Book, row: int) -> Log:
    """The two tables of an order that has ended, which only a writer at the DEBUG level gets."""
    orders, size, steps = book.orders, book.rules.bars_per_step, book.steps[row]
    bars = slice(orders.first[row], book.tick[row])
    times = pd.DatetimeIndex(orders.times[row, bars].astype("M8[ns]"), name="datetime")
    price, dealt, amount = orders.price[row, bars], book.dealt[row, bars], orders.amount[row]
    kind = np.float32 if orders.float32_price[row] else np.float64  # in which Qlib works out a bar's advantage
    pa = price_advantage(price.astype(kind), book.twap[[row]].astype(kind), orders.buying[row]).astype(kind)
    labels = {"stock_id": orders.symbol[row], "direction": int(orders.buying[row])}
    by_bar = {
        **labels,
        **{"market_volume": orders.volume[row, bars], "market_price": price},
        **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
        **{"trade_price": price, "trade_value": price * dealt, "position": amount - dealt.cumsum()},
        **{"ffr": dealt / amount, "pa": pa},
        **({} if book.rules.costs is None else {"cost_bp": book.cost_bp[row, bars]}),
    }
    edges = ((bars.start // size + np.arange(steps + 1)) * size).clip(bars.start, bars.stop)
    then = copy.copy(book)
    then.tick, then.position = book.tick.copy(), book.position.copy()
    by_step = []
    for step in range(steps):
        then.tick[row], then.position[row] = edges[step + 1], book.left[row, step]
        figures = {name: values[0] for name, values in _figures(then, np.array([row]), edges[step : step + 1]).items()}
        if book.rules.costs is None and np.isnan(orders.price[row, edges[step] : edges[step + 1]]).any():
            figures.update(market_price=np.nan, trade_value=np.nan)  # Qlib skips a missing price only for a whole order
        by_step.append({**labels, **figures, "amount": book.asked[row, step]})
    return {
        "history_steps": (DEBUG, pd.DataFrame(by_step, times[edges[:-1] - bars.start])),
        "history_exec": (DEBUG, pd.DataFrame(by_bar, times)),
    }
