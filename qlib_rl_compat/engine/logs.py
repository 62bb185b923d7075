"""What Qlib's environment and simulator tell the log writers about a step."""

from __future__ import annotations

from typing import Any, Dict, Tuple

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.engine import saoe
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.envs import stacking

Log = Dict[str, Tuple[int, Any]]
"""Each name's level and value."""
DEBUG, PERIODIC = int(LogLevel.DEBUG), int(LogLevel.PERIODIC)


def step_logs(book: Book, rows: np.ndarray, paid: np.ndarray, of_reward: dict[str, np.ndarray]) -> list[Log]:
    """For each row, in Qlib's order: the figures of an order that has ended, then the reward's."""
    logs: list[Log] = [{} for _ in rows]
    (ended,) = np.nonzero(book.done(rows))
    last_logs, orders, finished = [logs[index] for index in ended], book.orders, rows[ended]
    _add(last_logs, "stock_id", orders.symbol[finished].tolist())
    _add(last_logs, "datetime", pd.DatetimeIndex(orders.times[finished, 0].astype("M8[ns]")).tolist())
    _add(last_logs, "direction", [OrderDir.BUY if buying else OrderDir.SELL for buying in orders.buying[finished]])
    for name, values in (book.metrics(finished) if len(finished) else {}).items():
        _add(last_logs, name, values.tolist())
    for name, values in of_reward.items():
        _add(logs, name, values.tolist())
    _add(last_logs, "steps_per_episode", book.steps[finished].astype(float).tolist())
    _add(logs, "reward", paid.tolist())
    return logs


def _add(logs: list[Log], name: str, values: list[Any]) -> None:
    for log, value in zip(logs, values):
        log[name] = PERIODIC, value


def add_details(logs: list[Log], book: Book, rows: np.ndarray, observations: object, actions: np.ndarray) -> None:
    """What only a writer at the DEBUG level gets: each observation and action, and an ended order's two tables."""
    for log, row, observation, action in zip(logs, rows, stacking.unstack(observations), stacking.unstack(actions)):
        if book.done(row):
            (state,) = saoe.states(book, np.array([row]), [saoe.Ledger(book, row)])
            log.update(history_steps=(DEBUG, state.history_steps), history_exec=(DEBUG, state.history_exec))
        log.update(obs=(DEBUG, observation), policy_act=(DEBUG, action))
