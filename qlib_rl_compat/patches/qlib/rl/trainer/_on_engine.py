"""A stage's vector env on the engine. Import this when a trainer runs: the engine may be what is importing Qlib."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterable

from qlib.rl.utils import DataQueue

from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.errors import refuse
from qlib_rl_compat.engine.order_env import OrderEnv
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.envs.array_vector_env import ArrayVectorEnv
from qlib_rl_compat.patches.qlib.rl.contrib import _command_parts
from qlib_rl_compat.patches.qlib.rl.trainer._hand_over import HandingOverVectorEnv, RecordingOrderEnv
from qlib_rl_compat.training.initial_states import hand_out, plain_cursor

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv


def vector_env(
    trainer: Trainer, iterator: Iterable[object] | None, qlibs_venv_fn: Callable[[], FiniteVectorEnv] | None = None
) -> ArrayVectorEnv:
    """The vector env of the trainer's vessel, for this stage.

    Args:
        trainer: With its vessel and stage set.
        iterator: The stage's orders.
        qlibs_venv_fn: Makes Qlib's environments, which then take over at the engine's first error.

    Raises:
        UnsupportedPartError: The engine does not reproduce one of the vessel's parts.
    """
    vessel, loglevel = trainer.vessel, int(trainer._min_loglevel())
    engine = Engine(_command_parts.as_partial(vessel.simulator_fn), vessel.state_interpreter)
    parts = Parts(vessel.state_interpreter, vessel.action_interpreter, vessel.reward, loglevel)
    if iterator is None:
        refuse("without initial states")
    env: OrderEnv
    if qlibs_venv_fn is None:
        env = OrderEnv(engine, parts, loglevel)
        made = ArrayVectorEnv(env, trainer.concurrency, trainer.loggers)
    else:
        env = RecordingOrderEnv(engine, parts, loglevel)
        made = HandingOverVectorEnv(env, trainer.concurrency, trainer.loggers, qlibs_venv_fn)
    hand_out(made._group, trainer.current_stage, iterator)
    cursor = plain_cursor(iterator) if isinstance(iterator, DataQueue) else None
    if cursor is not None:  # positions are handed out, so that an order which is never played is never read
        dataset: Any = iterator.dataset  # type: ignore[attr-defined]
        made._group.initial_states = iter(cursor)
        env.may_skip_resets, env.is_finite = cursor.is_endless(), not cursor.is_endless()
        env.read = _command_parts.order_reader(dataset) or _copy_reader(dataset)
    return made


def _copy_reader(dataset: list[Order]) -> Callable[[int], Order]:
    """As with Qlib's queue, a part that changes its order does not change the dataset."""
    return lambda index: copy.copy(dataset[index])
