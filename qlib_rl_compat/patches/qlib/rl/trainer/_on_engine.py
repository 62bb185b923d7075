"""A stage's vector env on the engine, and how Qlib's environments take over from it in the middle of a stage.

Import this only when a trainer runs: when the patches are applied, the engine may be what is importing Qlib.
"""

from __future__ import annotations

import copy
import itertools
from typing import TYPE_CHECKING, Any, Callable, Iterable

import numpy as np
from qlib.rl.order_execution import CurrentStepStateInterpreter
from qlib.rl.utils import DataQueue
from qlib.rl.utils.finite_env import FiniteVectorEnv

from qlib_rl_compat.engine.errors import refuse
from qlib_rl_compat.engine.loader import OrderLoader
from qlib_rl_compat.engine.order_env import OrderEnv
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.array_vector_env import ArrayVectorEnv
from qlib_rl_compat.patches.qlib.rl.contrib import _command_parts
from qlib_rl_compat.training.initial_states import hand_out, plain_cursor

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils import LogWriter
    from tianshou.data import Batch

    from qlib_rl_compat.envs.array_env import ArrayStep

FallBack = Callable[[Exception], FiniteVectorEnv]
"""Is told the engine's error, and makes Qlib's own vector env."""


class _EngineError(Exception):
    """The engine met an order, a day or an action that it cannot run."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause)
        self.cause = cause


class RecordingOrderEnv(OrderEnv):
    """Keeps what Qlib's environments need to repeat the episodes under way."""

    def __init__(self, loader: OrderLoader, parts: PartRunner, loglevel: int) -> None:
        super().__init__(loader, parts, loglevel)
        self.episodes: dict[int, tuple[Order, list[object]]] = {}
        """For each row with an episode under way: its order, and its actions so far."""

    def _orders(self, initial_states: list[Any]) -> list[Order]:
        orders = super()._orders(initial_states)
        shows_amounts = type(self._parts.state) is CurrentStepStateInterpreter
        if shows_amounts and not all(isinstance(getattr(order, "amount", None), float) for order in orders):
            reason = "CurrentStepStateInterpreter shows an order's amount in its own type, which is no float"
            raise _EngineError(TypeError(reason))
        return orders

    def _begin(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        try:
            observations = super()._begin(rows, orders)
        except Exception as error:
            raise _EngineError(error) from None
        self.episodes.update((row, (order, [])) for row, order in zip(rows.tolist(), orders))
        return observations

    def step(self, rows: np.ndarray, actions: np.ndarray) -> ArrayStep:
        try:
            stepped = super().step(rows, actions)
        except Exception as error:
            raise _EngineError(error) from None
        for row, action in zip(rows.tolist(), actions):
            self.episodes[row][1].append(action)
        for row in rows[stepped.done].tolist():
            del self.episodes[row]
        return stepped


class HandingOverVectorEnv(ArrayVectorEnv):
    """At the engine's first error, Qlib's environments repeat the episodes under way, and run the rest of the stage."""

    env: RecordingOrderEnv

    def __init__(self, env: RecordingOrderEnv, size: int, writers: list[LogWriter], fall_back: FallBack) -> None:
        super().__init__(env, size, writers)
        self._fall_back = fall_back
        self._qlibs_venv: FiniteVectorEnv | None = None
        self._just_assigned: list[object] = []

    def reset(self, id: finite.Ids = None, *, env_id: finite.Ids = None, **kwargs: object) -> Any:
        if self._qlibs_venv is None:
            try:
                return super().reset(id, env_id=env_id, **kwargs)
            except _EngineError as error:
                cause = error.cause
            # Outside the except block, so that an error from Qlib's code is not chained to the engine's.
            self._hand_over(cause, self._just_assigned)
        return FiniteVectorEnv.reset(self, id, env_id=env_id, **kwargs)

    def step(self, action: np.ndarray, id: finite.Ids = None) -> Any:
        if self._qlibs_venv is None:
            try:
                return super().step(action, id)
            except _EngineError as error:
                cause = error.cause
            self._hand_over(cause, [])
        return FiniteVectorEnv.step(self, action, id)

    def _assign_states(self, indices: list[int]) -> dict[int, Any]:
        assigned = super()._assign_states(indices)
        for row in assigned:
            self.env.episodes.pop(row, None)
        self._just_assigned = list(assigned.values())
        return assigned

    def _hand_over(self, cause: Exception, to_assign_again: list[object]) -> None:
        """Start Qlib's environments, and replay each episode under way up to where the engine left it."""
        group = self._group
        group.initial_states = map(self.env.read, itertools.chain(to_assign_again, group.initial_states))
        self._qlibs_venv = self._fall_back(cause)
        group.use_workers(self._qlibs_venv.workers)
        for row, (order, actions) in self.env.episodes.items():
            finite.note_start(group, row, group.workers[row].call("reset", (order,), {}))
            for action in actions:
                group.unplayed.pop(row, None)
                group.workers[row].call("step", action)


def vector_env(
    trainer: Trainer, iterator: Iterable[object] | None, fall_back: FallBack | None = None
) -> ArrayVectorEnv:
    """The vector env of the trainer's vessel, for this stage.

    Args:
        trainer: With its vessel and stage set.
        iterator: The stage's orders.
        fall_back: If given, Qlib's environments take over at the engine's first error. Otherwise that is raised.

    Raises:
        UnsupportedPartError: The engine does not reproduce one of the vessel's parts.
    """
    vessel, loglevel = trainer.vessel, int(trainer._min_loglevel())
    loader = OrderLoader(_command_parts.as_partial(vessel.simulator_fn), vessel.state_interpreter)
    parts = PartRunner(vessel.state_interpreter, vessel.action_interpreter, vessel.reward, loglevel)
    if iterator is None:
        refuse("without initial states")
    env: OrderEnv
    if fall_back is None:
        env = OrderEnv(loader, parts, loglevel)
        venv = ArrayVectorEnv(env, trainer.concurrency, trainer.loggers)
    else:
        env = RecordingOrderEnv(loader, parts, loglevel)
        venv = HandingOverVectorEnv(env, trainer.concurrency, trainer.loggers, fall_back)
    hand_out(venv._group, trainer.current_stage, iterator)
    cursor = plain_cursor(iterator) if isinstance(iterator, DataQueue) else None
    if cursor is not None:  # positions are handed out, so that an order which is never played is never read
        dataset: Any = iterator.dataset  # type: ignore[attr-defined]
        venv._group.initial_states = iter(cursor)
        env.may_skip_resets = cursor.is_endless()
        env.is_finite = not cursor.is_endless()
        env.read = _command_parts.order_reader(dataset) or _copy_reader(dataset)
    return venv


def _copy_reader(dataset: list[Order]) -> Callable[[int], Order]:
    """Reads copies, as Qlib's queue does, so that a part which changes its order leaves the dataset as it was."""
    return lambda index: copy.copy(dataset[index])
