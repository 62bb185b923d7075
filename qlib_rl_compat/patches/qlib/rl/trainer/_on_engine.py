"""A stage's vector env on the engine. Import this when a trainer runs: the engine may be what is importing Qlib."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterable

from qlib.rl.utils import DataQueue

from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.vector_env import BatchedVectorEnv, BookFleet
from qlib_rl_compat.patches.qlib.rl.contrib import _command_parts
from qlib_rl_compat.training.initial_states import deal, plain_cursor

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv


def vector_env(
    trainer: Trainer, iterator: Iterable[object] | None, fleet_fn: Callable[..., BookFleet] = BookFleet
) -> FiniteVectorEnv:
    """The vector env of the trainer's vessel, for this stage."""
    vessel, loglevel = trainer.vessel, int(trainer._min_loglevel())
    parts = Parts(vessel.state_interpreter, vessel.action_interpreter, vessel.reward, loglevel)
    engine = Engine(_command_parts.as_partial(vessel.simulator_fn), parts.state)
    fleet = fleet_fn(engine, parts, trainer.concurrency, loglevel)
    deal(fleet, trainer.current_stage, iterator)
    cursor = plain_cursor(iterator) if isinstance(iterator, DataQueue) else None
    if cursor is not None:  # positions are dealt, so that an order which is never played is never read
        dataset: Any = iterator.dataset  # type: ignore[union-attr]
        fleet.initial_states, fleet.is_endless = iter(cursor), cursor.is_endless()
        fleet.read = _command_parts.order_reader(dataset) or _copy_reader(dataset)
    return BatchedVectorEnv(fleet, trainer.loggers)


def _copy_reader(dataset: list[Order]) -> Callable[[int], Order]:
    """As with Qlib's queue, a part that changes its order does not change the dataset."""
    return lambda index: copy.copy(dataset[index])
