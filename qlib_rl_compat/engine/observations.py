"""What Qlib's state interpreters show a policy, for many orders at once."""

from __future__ import annotations

from typing import Callable, Dict

import numpy as np
from qlib.rl.order_execution.interpreter import (
    CurrentStepStateInterpreter,
    DummyStateInterpreter,
    FullHistoryStateInterpreter,
)

from qlib_rl_compat.engine.book import Book

Observations = Dict[str, np.ndarray]


def _cur_step(max_step: int, book: Book, rows: np.ndarray) -> np.ndarray:
    for row in rows[book.steps[rows] > max_step]:
        raise ValueError(
            f"Cannot execute {book.orders.name(row)}: it takes more than the state interpreter's max_step={max_step} "
            "steps. Raise max_step."
        )
    return np.asarray(np.minimum(book.steps[rows], max_step - 1))


def _full_history(interpreter: FullHistoryStateInterpreter, book: Book, rows: np.ndarray) -> Observations:
    orders, tick, max_step = book.orders, book.tick[rows], interpreter.max_step
    has_time = tick < orders.stop[rows]
    now = np.where(has_time, orders.times[rows, tick * has_time], orders.end[rows])
    today, yesterday = orders.today[rows], orders.yesterday[rows]
    today[orders.feature_times[rows] >= now[:, None]] = 0.0
    for features in (today, yesterday):
        if np.isnan(features.min()):
            row, bar, column = np.argwhere(np.isnan(features))[0]
            raise ValueError(
                f"Cannot execute {orders.name(rows[row])}: feature {column + 1} has no value in bar {bar + 1}. "
                "Fill it or drop that day."
            )
    history = np.zeros((len(rows), max_step), np.float32)
    left = book.left[rows, : max_step - 1]
    history[:, 0], history[:, 1 : left.shape[1] + 1] = orders.amount[rows], left
    return {
        "data_processed": today,
        "data_processed_prev": yesterday,
        "acquiring": orders.buying[rows].astype(np.int32),
        "cur_tick": np.minimum(tick, interpreter.data_ticks - 1).astype(np.int32),
        "cur_step": _cur_step(max_step, book, rows).astype(np.int32),
        "num_step": np.full(len(rows), max_step, np.int32),
        "target": orders.amount[rows].astype(np.float32),
        "position": book.position[rows].astype(np.float32),
        "position_history": history,
    }


def _current_step(interpreter: CurrentStepStateInterpreter, book: Book, rows: np.ndarray) -> Observations:
    return {
        "acquiring": book.orders.buying[rows],
        "cur_step": _cur_step(interpreter.max_step, book, rows),
        "num_step": np.full(len(rows), interpreter.max_step),
        "target": book.orders.amount[rows],
        "position": book.position[rows],
    }


def _dummy(interpreter: DummyStateInterpreter, book: Book, rows: np.ndarray) -> Observations:
    return {"DUMMY": np.ones(len(rows), np.int32)}


OBSERVERS: dict[type, Callable[..., Observations]] = {
    FullHistoryStateInterpreter: _full_history,
    CurrentStepStateInterpreter: _current_step,
    DummyStateInterpreter: _dummy,
}
"""Each takes the interpreter, the book and the rows."""
