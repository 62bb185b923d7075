"""What Qlib's environment and simulator tell the log writers about a step."""

from __future__ import annotations

import itertools
from typing import Any, Dict, Iterator

import numpy as np
import pandas as pd
from qlib.backtest.decision import OrderDir
from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.engine import saoe
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.array_env import Log as Log

Columns = Dict[str, Any]
"""Each name's array or index, with a value for each row."""
DEBUG, PERIODIC = int(LogLevel.DEBUG), int(LogLevel.PERIODIC)
_DIRECTIONS = stacking.object_array([OrderDir.SELL, OrderDir.BUY])


def of_ended(book: Book, rows: np.ndarray) -> Columns:
    """What the simulator logs when an order ends."""
    orders = book.orders
    return {
        "stock_id": orders.symbol[rows],
        "datetime": pd.DatetimeIndex(orders.times[rows, 0].astype("M8[ns]")),
        "direction": _DIRECTIONS[orders.buying[rows].astype(int)],
        **book.metrics(rows),
    }


def of_last_step(ended: Columns, of_reward: Columns, steps: np.ndarray, paid: np.ndarray) -> Columns:
    """In Qlib's order."""
    return {**ended, **of_reward, "steps_per_episode": steps.astype(float), "reward": paid}


def by_row(columns: Columns) -> Iterator[Log]:
    """A log for each row."""
    entries = (zip(itertools.repeat(PERIODIC), values.tolist()) for values in columns.values())
    return (dict(zip(columns, row)) for row in zip(*entries))


def step_logs(book: Book, rows: np.ndarray, paid: np.ndarray, of_reward: Columns) -> list[Log]:
    """For the step that these rows have just taken."""
    logs = list(by_row({**of_reward, "reward": paid}))
    (last,) = np.nonzero(book.done(rows))
    if len(last):
        of_theirs = {name: values[last] for name, values in of_reward.items()}
        columns = of_last_step(of_ended(book, rows[last]), of_theirs, book.steps[rows[last]], paid[last])
        for position, log in zip(last.tolist(), by_row(columns)):
            logs[position] = log
    return logs


def add_details(logs: list[Log], book: Book, rows: np.ndarray, observations: object, actions: np.ndarray) -> None:
    """What only a writer at the DEBUG level gets: each observation and action, and an ended order's two tables."""
    for log, row, observation, action in zip(logs, rows, stacking.unstack(observations), stacking.unstack(actions)):
        if book.done(row):
            (state,) = saoe.states(book, np.array([row]), [saoe.Ledger(book, row)])
            log.update(history_steps=(DEBUG, state.history_steps), history_exec=(DEBUG, state.history_exec))
        log.update(obs=(DEBUG, observation), policy_act=(DEBUG, action))
