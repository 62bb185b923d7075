"""Qlib's state interpreters on arrays."""

from __future__ import annotations

import numpy as np
from qlib.rl.order_execution.interpreter import (
    CurrentStepStateInterpreter,
    DummyStateInterpreter,
    FullHistoryStateInterpreter,
)

from qlib_rl_compat.engine.days import is_qlibs_provider
from qlib_rl_compat.engine.protocol import Observations as Observations
from qlib_rl_compat.engine.protocol import StandIn
from qlib_rl_compat.engine.states import States


def _cur_step(max_step: int, states: States) -> np.ndarray:
    steps = states.cur_step
    for row in states.rows[steps > max_step]:
        raise ValueError(
            f"Cannot execute {states.book.orders.name(row)}: it takes more than the state interpreter's "
            f"max_step={max_step} steps. Raise max_step."
        )
    return np.asarray(np.minimum(steps, max_step - 1))


def check_features(states: States, *features: np.ndarray) -> None:
    """Raise ValueError for a missing value in arrays shaped (order, bar, column)."""
    for values in features:
        if values.size and np.isnan(values.min()):
            row, bar, column = np.argwhere(np.isnan(values))[0]
            raise ValueError(
                f"Cannot execute {states.book.orders.name(states.rows[row])}: feature {column + 1} has no value in "
                f"bar {bar + 1}. Fill it or drop that day."
            )


class ArrayFullHistoryStateInterpreter(StandIn, FullHistoryStateInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def fits_arrays(self) -> bool:
        return is_qlibs_provider(self.processed_data_provider)

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        book, rows, tick, max_step = states.book, states.rows, states.tick, self.max_step
        has_time = tick < states.stop
        now = np.where(has_time, book.orders.times[rows, tick * has_time], book.orders.end[rows])
        today, yesterday = states.today, states.yesterday
        today[book.orders.feature_times[rows] >= now[:, None]] = 0.0
        check_features(states, today, yesterday)
        history = np.zeros((len(rows), max_step), np.float32)
        left = book.left[rows, : max_step - 1]
        history[:, 0], history[:, 1 : left.shape[1] + 1] = states.amount, left
        return {
            "data_processed": today,
            "data_processed_prev": yesterday,
            "acquiring": states.buying.astype(np.int32),
            "cur_tick": np.minimum(tick, self.data_ticks - 1).astype(np.int32),
            "cur_step": _cur_step(max_step, states).astype(np.int32),
            "num_step": np.full(len(rows), max_step, np.int32),
            "target": states.amount.astype(np.float32),
            "position": states.position.astype(np.float32),
            "position_history": history,
        }


class ArrayCurrentStepStateInterpreter(StandIn, CurrentStepStateInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        return {
            "acquiring": states.buying,
            "cur_step": _cur_step(self.max_step, states),
            "num_step": np.full(len(states), self.max_step),
            "target": states.amount,
            "position": states.position,
        }


class ArrayDummyStateInterpreter(StandIn, DummyStateInterpreter):
    """Qlib's class with ``on_arrays``."""

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        return {"DUMMY": np.ones(len(states), np.int32)}
