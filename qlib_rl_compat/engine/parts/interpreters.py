"""Qlib's state interpreters on arrays."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import numpy as np
import qlib.rl  # noqa: F401 (before gym, whose notice is then left out)
from gym import spaces
from qlib.rl.data.native import IntradayBacktestData
from qlib.rl.interpreter import ActionInterpreter
from qlib.rl.order_execution.interpreter import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    DummyStateInterpreter,
    FullHistoryStateInterpreter,
    TwapRelativeActionInterpreter,
)

from qlib_rl_compat.engine.data import orders
from qlib_rl_compat.engine.data.days import is_qlibs_provider, quotes_in
from qlib_rl_compat.engine.parts.protocol import ArrayCounterpart
from qlib_rl_compat.engine.parts.protocol import Observations as Observations
from qlib_rl_compat.engine.simulation.rollout import States, share_of_rest

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


def _cur_step(max_step: int, states: States) -> np.ndarray:
    steps = states.cur_step
    for row in states.rows[steps > max_step]:
        raise ValueError(
            f"Cannot execute {states.batch.orders.name(row)}: it takes more than the state interpreter's "
            f"max_step={max_step} steps. Raise max_step."
        )
    return np.asarray(np.minimum(steps, max_step - 1))


def check_features(states: States, *features: np.ndarray) -> None:
    """Raise ValueError for a missing value in arrays shaped (order, bar, column)."""
    for values in features:
        if values.size and np.isnan(values.min()):
            row, bar, column = np.argwhere(np.isnan(values))[0]
            raise ValueError(
                f"Cannot execute {states.batch.orders.name(states.rows[row])}: feature {column + 1} has no value in "
                f"bar {bar + 1}. Fill it or drop that day."
            )


class ArrayFullHistoryStateInterpreter(ArrayCounterpart, FullHistoryStateInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def fits_arrays(self) -> bool:
        return is_qlibs_provider(self.processed_data_provider)

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        batch, rows, tick, max_step = states.batch, states.rows, states.tick, self.max_step
        has_time = tick < states.stop
        now = np.where(has_time, batch.orders.times[rows, tick * has_time], batch.orders.end[rows])
        today, yesterday = states.today, states.yesterday
        today[batch.orders.feature_times[rows] >= now[:, None]] = 0.0
        check_features(states, today, yesterday)
        history = np.zeros((len(rows), max_step), np.float32)
        left = batch.left[rows, : max_step - 1]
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


class ArrayCurrentStepStateInterpreter(ArrayCounterpart, CurrentStepStateInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        return {
            "acquiring": states.buying,
            "cur_step": _cur_step(self.max_step, states),
            "num_step": np.full(len(states), self.max_step),
            "target": states.amount,
            "position": states.position,
        }


class ArrayDummyStateInterpreter(ArrayCounterpart, DummyStateInterpreter):
    """Qlib's class with ``on_arrays``."""

    def on_arrays(self, states: States) -> dict[str, np.ndarray]:
        return {"DUMMY": np.ones(len(states), np.int32)}


class ArrayCategoricalActionInterpreter(ArrayCounterpart, CategoricalActionInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        position = states.position
        wanted = np.minimum(position, states.amount * np.array(self.action_values, float)[actions.astype(int)])
        is_last = states.cur_step >= (np.inf if self.max_step is None else self.max_step - 1)
        return np.asarray(np.where(is_last, position, wanted))


class ArrayTwapRelativeActionInterpreter(ArrayCounterpart, TwapRelativeActionInterpreter):
    """Qlib's class with ``on_arrays``, for a subclass to build on."""

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        position, bars = states.position, states.stop - states.first
        # Qlib's estimate is one step short for a window that starts within a step. It then trades all that is left.
        steps_left = -(-bars // states.batch.settings.bars_per_step) - states.cur_step
        with np.errstate(all="ignore"):
            return np.asarray(np.fmin(position, position / steps_left * actions))


class ShareActionInterpreter(ActionInterpreter):
    """The action is the share of the position to trade, from 0 to 1."""

    @property
    def action_space(self) -> spaces.Box:
        return spaces.Box(0.0, 1.0, shape=(), dtype=np.float64)

    def interpret(self, state: SAOEState, action: float) -> float:
        return float(state.position * action)

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        return np.asarray(states.position * actions)


class VolumePaceActionInterpreter(ActionInterpreter):
    """Action ``i`` trades at ``paces[i]`` times the pace that would spread what is left over the usual volume.

    `curve` has the usual volume of a bar in each step of the day, in any unit. If it is None, each symbol has its
    own curve, from its previous 60 days in `data_dir`. The last step trades all that is left.
    """

    def __init__(
        self,
        paces: Sequence[float],
        curve: Sequence[float] | None,
        bars_per_step: int,
        data_dir: str | Path | None = None,
    ) -> None:
        super().__init__()
        if not (len(paces) and all(0 <= pace < math.inf for pace in paces)):
            raise ValueError(f"paces is {paces!r}, but must be a list of numbers from 0.")
        if (curve is None) == (data_dir is None):
            raise ValueError("Give either a curve for all symbols, or curve: null and the data_dir of their own days.")
        if curve is not None and not (len(curve) and all(0 < volume < math.inf for volume in curve)):
            raise ValueError(f"curve is {curve!r}, but must be a list of numbers above 0, one for each step of a day.")
        self.paces, self.curve = list(paces), None if curve is None else list(curve)
        self.bars_per_step, self.data_dir = bars_per_step, data_dir

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.paces))

    def interpret(self, state: SAOEState, action: int) -> float:
        if not isinstance(state.backtest_data, IntradayBacktestData):  # Qlib's full backtest counts minutes there
            self._check_step(state.ticks_per_step)
        tick, last = (state.ticks_index.searchsorted(time) for time in (state.cur_time, state.ticks_for_order[-1]))
        ticks = np.array([tick, min((tick // self.bars_per_step + 1) * self.bars_per_step, last + 1), last + 1])
        if self.data_dir is None:
            reached = self._on_curve(ticks)
        else:
            stock, day = orders.day_of(state.order, quotes_in(self.data_dir))
            reached = stock.history.curve[day, ticks]
        return float(state.position * self._paced(np.asarray(action), share_of_rest(*reached), ticks[1] == ticks[2]))

    def on_arrays(self, states: States, actions: np.ndarray) -> np.ndarray:
        self._check_step(states.batch.settings.bars_per_step)
        shares = self._paced(actions, self.usual_share(states), states.next_tick == states.stop)
        return np.asarray(states.position * shares)

    def usual_share(self, states: States) -> np.ndarray:
        """The share of the position that a pace of 1 trades."""
        if self.data_dir is None:
            return states.share_by(self._on_curve)
        orders.check_source(states.batch.orders, states.rows[0], self.data_dir, "action")
        return states.vwap_share

    def _paced(self, actions: np.ndarray, usual: np.ndarray, is_last: np.ndarray) -> np.ndarray:
        return np.where(is_last, 1.0, np.minimum(np.take(self.paces, actions) * usual, 1.0))

    def _on_curve(self, ticks: np.ndarray) -> np.ndarray:
        assert self.curve is not None
        reached = np.append(0.0, np.repeat(self.curve, self.bars_per_step).cumsum())
        if ticks.max() >= len(reached):
            raise ValueError(
                f"The action interpreter's curve has {len(self.curve)} steps of {self.bars_per_step} bars, but an "
                f"order runs until bar {ticks.max()}. Give curve one number for each step of a day."
            )
        return np.asarray(reached[ticks])

    def _check_step(self, bars_per_step: int) -> None:
        if bars_per_step != self.bars_per_step:
            raise ValueError(
                f"The action interpreter has bars_per_step={self.bars_per_step}, but the simulator's steps have "
                f"{bars_per_step} bars. Change it, and give curve one number for each such step of a day."
            )
