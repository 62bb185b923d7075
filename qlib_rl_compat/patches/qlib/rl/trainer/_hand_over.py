"""For ``array_simulator``: what the engine cannot run is left to Qlib's code, also in the middle of a stage."""

from __future__ import annotations

import itertools
import logging
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np
from qlib.rl.order_execution import CurrentStepStateInterpreter

from qlib_rl_compat.engine.vector_env import BookFleet, Stepped
from qlib_rl_compat.envs.fleet import Fleet, Steps

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.utils import LogWriter
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.data import Batch

_logger = logging.getLogger("qlib_rl_compat.array_simulator")


def say_why(reason: str) -> None:
    """The one debug line."""
    _logger.debug("This stage runs Qlib's own simulator, and not the array engine: %s", reason)


def cause_of(error: BaseException) -> str:
    """Without the engine's advice, which is meant for ``batched``."""
    part = getattr(error, "part", "")
    return f"the engine cannot run {part}" if part else str(error)


class _EngineError(Exception):
    """The engine met an order, a day or an action that it cannot run."""


class HandingOverFleet(BookFleet):
    """At the engine's first error, Qlib's environments repeat the episodes under way, and run the rest of the stage."""

    def __init__(self, qlibs_venv_fn: Callable[[], FiniteVectorEnv], *args: Any) -> None:
        super().__init__(*args)
        self._qlibs_venv_fn = qlibs_venv_fn
        self._qlibs_venv: FiniteVectorEnv | None = None
        self._episodes: dict[int, tuple[Order, list[object]]] = {}
        """Of each row that has one under way: its order, and its actions so far."""
        self._just_dealt: list[object] = []

    def reset(self, slots: list[int], options: dict[str, Any], loggers: Sequence[LogWriter]) -> tuple[Any, list[Any]]:
        self._just_dealt = []
        if self._qlibs_venv is None:
            try:
                return super().reset(slots, options, loggers)
            except _EngineError as error:
                say_why(str(error))
            self._hand_over(self._just_dealt)
        return Fleet.reset(self, slots, options, loggers)

    def step(self, slots: list[int], action: np.ndarray, loggers: Sequence[LogWriter]) -> Steps:
        if self._qlibs_venv is None:
            try:
                return super().step(slots, action, loggers)
            except _EngineError as error:
                say_why(str(error))
            self._hand_over([])
        return Fleet.step(self, slots, action, loggers)

    def _deal(self, indices: list[int]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        for index, dealt in super()._deal(indices):
            self._episodes.pop(index, None)
            self._just_dealt += dealt
            yield index, dealt

    def _orders(self, states: list[Any]) -> list[Order]:
        orders = super()._orders(states)
        shows_amounts = type(self._parts.state) is CurrentStepStateInterpreter
        if shows_amounts and not all(isinstance(getattr(order, "amount", None), float) for order in orders):
            raise _EngineError("CurrentStepStateInterpreter shows an order's amount in its own type, which is no float")
        return orders

    def _start(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        try:
            observations = super()._start(rows, orders)
        except Exception as error:
            raise _EngineError(cause_of(error)) from None
        self._episodes.update((row, (order, [])) for row, order in zip(rows.tolist(), orders))
        return observations

    def _advance(self, rows: np.ndarray, actions: np.ndarray) -> Stepped:
        try:
            stepped = super()._advance(rows, actions)
        except Exception as error:
            raise _EngineError(cause_of(error)) from None
        for row, action in zip(rows.tolist(), actions):
            self._episodes[row][1].append(action)
        for row in rows[stepped.done].tolist():
            del self._episodes[row]
        return stepped

    def _hand_over(self, dealt_again: list[object]) -> None:
        assert self.initial_states is not None
        self.initial_states = map(self.read, itertools.chain(list(dealt_again), self.initial_states))
        self._qlibs_venv = self._qlibs_venv_fn()
        self.workers, self._filler = self._qlibs_venv.workers, ()
        for row, (order, actions) in self._episodes.items():
            self._note_start(row, self.workers[row].call("reset", (order,), {}))
            for action in actions:
                self._unplayed.pop(row, None)
                self.workers[row].call("step", action)
