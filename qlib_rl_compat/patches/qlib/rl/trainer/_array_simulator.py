"""A stage runs on the engine where nobody could tell, and otherwise on Qlib's code."""

from __future__ import annotations

import functools
import itertools
import logging
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence

import numpy as np
from qlib.data.dataset.handler import DataHandlerLP
from qlib.rl import interpreter as validation
from qlib.rl.order_execution import (
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    SingleAssetOrderExecutionSimple,
)
from qlib.rl.reward import RewardCombination
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import EnvWrapper, LogLevel, finite_env

from qlib_rl_compat.engine.days import is_qlibs_provider
from qlib_rl_compat.engine.vector_env import BookFleet, Stepped
from qlib_rl_compat.envs import finite, workers
from qlib_rl_compat.envs.fleet import Fleet, Steps
from qlib_rl_compat.patches._upstream import is_library_code, runs_library_code_only
from qlib_rl_compat.patches.qlib.rl.trainer import _batched, vessel

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils import LogWriter
    from qlib.rl.utils.finite_env import FiniteVectorEnv
    from tianshou.data import Batch

_logger = logging.getLogger("qlib_rl_compat.array_simulator")
_METHODS = {"on_train_start": "train", "on_validate_start": "validate", "on_test_start": "test"}
_starting: dict[int, str] = {}
"""By a trainer's id: the method of its vessel that will get the next vector env. A callback's own gets Qlib's."""


def note_stage(original: Callable[..., None], self: Trainer, hook_name: str, *args: object, **kwargs: object) -> None:
    """Wraps ``Trainer._call_callback_hooks``."""
    _starting.pop(id(self), None)
    original(self, hook_name, *args, **kwargs)
    if hook_name in _METHODS:
        _starting[id(self)] = _METHODS[hook_name]


def venv_from_iterator(
    original: Callable[..., FiniteVectorEnv], self: Trainer, iterator: Iterable[object] | None
) -> FiniteVectorEnv:
    """Wraps the trainer's method."""
    method = _starting.pop(id(self), None)
    if method is None or self.finite_env_type not in workers.MODES or iterator is None:
        return original(self, iterator)
    reason = next(_obstacles(self, method), None)
    if reason is None:
        try:
            _batched.require_reproduced()
            return _batched.on_engine(self, iterator, functools.partial(_Fleet, lambda: original(self, ())))
        except Exception as error:  # whether that is a fault is for Qlib's code to say
            reason = _cause(error)
    _say_why(reason)
    return original(self, iterator)


def _say_why(reason: str) -> None:
    _logger.debug("This stage runs Qlib's own simulator, and not the array engine: %s", reason)


def _cause(error: BaseException) -> str:
    part = getattr(error, "part", "")
    return f"the engine cannot run {part}" if part else str(error)


def _rewards(reward: object) -> Iterator[object]:
    if reward is not None:
        yield reward
    for part, _ in reward.rewards.values() if type(reward) is RewardCombination else ():
        yield from _rewards(part)


def _obstacles(trainer: Trainer, method: str) -> Iterator[str]:
    """The code of a user's that the engine would skip, or that could see a difference."""
    own, state = trainer.vessel, trainer.vessel.state_interpreter
    for part in (state, own.action_interpreter, *_rewards(own.reward)):
        if type(part) not in _batched.PARTS or not runs_library_code_only(part):
            yield f"this {type(part).__name__} is not exactly one of Qlib's order-execution parts"
    if type(state) is FullHistoryStateInterpreter and not is_qlibs_provider(state.processed_data_provider):
        yield "the data provider is not exactly HandlerProcessedDataProvider"
    if getattr(own.simulator_fn, "func", SingleAssetOrderExecutionSimple) is not SingleAssetOrderExecutionSimple:
        yield "the simulator is not exactly SingleAssetOrderExecutionSimple"
    if not (runs_library_code_only(trainer) and is_library_code(getattr(own, method))):
        yield f"the trainer, or the vessel's {method}, is your own, and may look into the environments"
    if not (vessel.collects_with_library_code() and vessel.never_reads_infos(own.policy)):
        yield "the policy or the collector has code of your own, which is given each step's info"
    for writer in trainer.loggers:
        if not runs_library_code_only(writer) or writer.loglevel <= LogLevel.DEBUG:
            yield f"the writer {type(writer).__name__} is your own, or at the DEBUG level"
    vector_envs = map(finite.class_for, ("dummy", trainer.finite_env_type))
    for cls in (EnvWrapper, trainers.LogCollector, DataHandlerLP, *vector_envs):
        if not runs_library_code_only(cls):
            yield f"{cls.__name__} has a method of your own"
    for function in (trainers.vectorize_env, validation._gym_space_contains, finite_env.check_nan_observation):
        if not is_library_code(function):
            yield "vectorize_env, _gym_space_contains or check_nan_observation has been replaced"


class _EngineError(Exception):
    """The engine met an order, a day or an action that it cannot run."""


class _Fleet(BookFleet):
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
                _say_why(str(error))
            self._hand_over(self._just_dealt)
        return Fleet.reset(self, slots, options, loggers)

    def step(self, slots: list[int], action: np.ndarray, loggers: Sequence[LogWriter]) -> Steps:
        if self._qlibs_venv is None:
            try:
                return super().step(slots, action, loggers)
            except _EngineError as error:
                _say_why(str(error))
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
            raise _EngineError(_cause(error)) from None
        self._episodes.update((row, (order, [])) for row, order in zip(rows.tolist(), orders))
        return observations

    def _advance(self, rows: np.ndarray, actions: np.ndarray) -> Stepped:
        try:
            stepped = super()._advance(rows, actions)
        except Exception as error:
            raise _EngineError(_cause(error)) from None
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
