"""``finite_env_type="batched"``: the code of Qlib's that the engine stands in for, and the way to the engine."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterable

from qlib.rl import reward as combinations
from qlib.rl.data import native
from qlib.rl.order_execution import interpreter, reward, simulator_simple
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import DataQueue, EnvWrapper

from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.vector_env import BatchedVectorEnv, BookFleet
from qlib_rl_compat.patches._upstream import Owner, ShapeError, is_library_code, require_known
from qlib_rl_compat.training.initial_states import deal, plain_cursor

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_OBSERVING = ("__call__", "interpret", "validate", "observation_space")
_ACTING = ("__call__", "interpret", "validate", "action_space")
PARTS: dict[type, tuple[str, ...]] = {
    interpreter.FullHistoryStateInterpreter: (*_OBSERVING, "_mask_future_info"),
    interpreter.CurrentStepStateInterpreter: _OBSERVING,
    interpreter.DummyStateInterpreter: _OBSERVING,
    interpreter.CategoricalActionInterpreter: _ACTING,
    interpreter.TwapRelativeActionInterpreter: _ACTING,
    reward.PAPenaltyReward: ("__call__", "reward"),
    reward.PPOReward: ("__call__", "reward"),
    combinations.RewardCombination: ("reward",),
}
"""Where a user has replaced one of these methods, the engine calls it for each order."""
_REPRODUCED: dict[Owner, tuple[str, ...]] = {
    simulator_simple.SingleAssetOrderExecutionSimple: (
        *("__init__", "get_backtest_data", "step", "get_state", "done"),
        *("_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice"),
    ),
    simulator_simple: ("price_advantage",),
    interpreter: ("canonicalize", "_to_int32", "_to_float32"),
    native: ("load_handler_intraday_processed_data",),
    native.HandlerIntradayProcessedData: ("__init__",),
    native.HandlerProcessedDataProvider: ("get_data",),
    native.DataframeIntradayBacktestData: ("__init__", "get_deal_price", "get_volume", "get_time_index"),
    EnvWrapper: ("reset", "step"),
}
_ALIASES = (
    (trainers, "EnvWrapper", EnvWrapper),
    (simulator_simple, "DataframeIntradayBacktestData", native.DataframeIntradayBacktestData),
    (native, "HandlerIntradayProcessedData", native.HandlerIntradayProcessedData),
    (simulator_simple, "EPS", simulator_simple.EPS),
    (simulator_simple, "EPS_T", simulator_simple.EPS_T),
)


def require_known_qlib() -> None:
    """Raise ShapeError unless all the code that the engine reproduces is the code that it was tested against."""
    for cls, names in PARTS.items():
        require_known(cls, *names)
    require_reproduced()


def require_reproduced() -> None:
    """Raise ShapeError if a user has replaced code that the engine always stands in for."""
    for owner, names in _REPRODUCED.items():
        require_known(owner, *names)
    loader = simulator_simple, "load_handler_intraday_processed_data", native.load_handler_intraday_processed_data
    for module, name, value in (*_ALIASES, loader):
        if getattr(module, name) is not value:
            raise ShapeError(f"{module.__name__}.{name} has been replaced")


def venv_from_iterator(
    original: Callable[..., FiniteVectorEnv], self: Trainer, iterator: Iterable[object] | None
) -> FiniteVectorEnv:
    """Under ``batched``, raises ValueError for anything that the engine does not reproduce."""
    if self.finite_env_type != "batched" or not is_library_code(trainers.vectorize_env):
        return original(self, iterator)
    try:
        require_reproduced()
    except ShapeError as error:
        remedy = 'Set parallel_mode (in Python, finite_env_type) to "dummy", which runs anything.'
        raise ValueError(f"parallel_mode batched cannot run here: {error}. {remedy}") from None
    return on_engine(self, iterator, BookFleet)


def on_engine(
    trainer: Trainer, iterator: Iterable[object] | None, fleet_fn: Callable[..., BookFleet]
) -> FiniteVectorEnv:
    """The vector env of the trainer's vessel, for this stage."""
    from qlib_rl_compat.patches.qlib.rl.contrib import _command_parts  # Qlib's command imports the trainer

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
