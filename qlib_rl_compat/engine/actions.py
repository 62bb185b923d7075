"""From a policy's actions to amounts: Qlib's two action interpreters, and one that follows a volume curve."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable, Sequence

import numpy as np
from gym import spaces
from qlib.rl.data.native import IntradayBacktestData
from qlib.rl.interpreter import ActionInterpreter, GymSpaceValidationError
from qlib.rl.order_execution.interpreter import CategoricalActionInterpreter, TwapRelativeActionInterpreter

from qlib_rl_compat.engine.book import Book

if TYPE_CHECKING:
    from qlib.rl.order_execution.state import SAOEState


class VolumePaceActionInterpreter(ActionInterpreter):
    """Action ``i`` trades at ``paces[i]`` times the pace that would spread what is left over the usual volume.

    `curve` has the usual volume of a bar in each step of the day, in any unit. The last step trades all that is left.
    """

    def __init__(self, paces: Sequence[float], curve: Sequence[float], bars_per_step: int) -> None:
        super().__init__()
        if not (len(paces) and all(0 <= pace < math.inf for pace in paces)):
            raise ValueError(f"paces is {paces!r}, but must be a list of numbers from 0.")
        if not (len(curve) and all(0 < volume < math.inf for volume in curve)):
            raise ValueError(f"curve is {curve!r}, but must be a list of numbers above 0, one for each step of a day.")
        self.paces, self.curve, self.bars_per_step = list(paces), list(curve), bars_per_step

    @property
    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.paces))

    def interpret(self, state: SAOEState, action: int) -> float:
        if not isinstance(state.backtest_data, IntradayBacktestData):  # Qlib's full backtest counts minutes there
            self._check_step(state.ticks_per_step)
        tick, last = (state.ticks_index.searchsorted(time) for time in (state.cur_time, state.ticks_for_order[-1]))
        return float(state.position * self._shares(np.asarray(action), np.asarray(tick), np.asarray(last + 1)))

    def _check_step(self, bars_per_step: int) -> None:
        if bars_per_step != self.bars_per_step:
            raise ValueError(
                f"The action interpreter has bars_per_step={self.bars_per_step}, but the simulator's steps have "
                f"{bars_per_step} bars. Change it, and give curve one number for each such step of a day."
            )

    def _shares(self, actions: np.ndarray, tick: np.ndarray, stop: np.ndarray) -> np.ndarray:
        size = self.bars_per_step
        before = np.append(0.0, np.repeat(self.curve, size).cumsum())
        if stop.max() >= len(before):
            raise ValueError(
                f"The action interpreter's curve has {len(self.curve)} steps of {size} bars, but an order runs until "
                f"bar {stop.max()}. Give curve one number for each step of a day."
            )
        then = np.minimum((tick // size + 1) * size, stop)
        usual = (before[then] - before[tick]) / (before[stop] - before[tick])
        return np.where(then == stop, 1.0, np.minimum(np.take(self.paces, actions) * usual, 1.0))


def _check(interpreter: ActionInterpreter, actions: np.ndarray, valid: np.ndarray | bool) -> None:
    if actions.ndim != 1 or not np.all(valid):
        action = actions[0] if actions.ndim != 1 else actions[np.argmin(valid)]
        raise GymSpaceValidationError("The action is not in the action space.", interpreter.action_space, action)


def _check_choices(interpreter: ActionInterpreter, actions: np.ndarray, count: int) -> None:
    _check(interpreter, actions, actions.dtype.kind in "iu" and (actions >= 0) & (actions < count))


def _categorical(
    interpreter: CategoricalActionInterpreter, book: Book, rows: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    _check_choices(interpreter, actions, len(interpreter.action_values))
    position = book.position[rows]
    wanted = np.minimum(position, book.orders.amount[rows] * np.array(interpreter.action_values, float)[actions])
    is_last = book.steps[rows] >= (np.inf if interpreter.max_step is None else interpreter.max_step - 1)
    return np.asarray(np.where(is_last, position, wanted))


def _twap_relative(
    interpreter: TwapRelativeActionInterpreter, book: Book, rows: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    _check(interpreter, actions, actions >= 0)
    position, bars = book.position[rows], book.orders.stop[rows] - book.orders.first[rows]
    # Qlib's estimate is one step short for a window that starts within a step. It then trades all that is left.
    steps_left = -(-bars // book.rules.bars_per_step) - book.steps[rows]
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(position, position / steps_left * actions))


def _volume_pace(
    interpreter: VolumePaceActionInterpreter, book: Book, rows: np.ndarray, actions: np.ndarray
) -> np.ndarray:
    _check_choices(interpreter, actions, len(interpreter.paces))
    interpreter._check_step(book.rules.bars_per_step)
    return np.asarray(book.position[rows] * interpreter._shares(actions, book.tick[rows], book.orders.stop[rows]))


AMOUNTS: dict[type, Callable[..., np.ndarray]] = {
    CategoricalActionInterpreter: _categorical,
    TwapRelativeActionInterpreter: _twap_relative,
    VolumePaceActionInterpreter: _volume_pace,
}
"""Each takes the interpreter, the book, the rows and their actions."""
