"""The row ``batched_mode``, and the list of Qlib's functions whose results the engine reproduces."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterable

from qlib.rl import reward as combinations
from qlib.rl.data import native
from qlib.rl.order_execution import interpreter, reward, simulator_simple
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import EnvWrapper

from qlib_rl_compat.patches._upstream import Owner, ShapeError, require_known

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_STATE_METHODS = ("__call__", "interpret", "validate", "observation_space")
_ACTION_METHODS = ("__call__", "interpret", "validate", "action_space")
PARTS: dict[type, tuple[str, ...]] = {
    interpreter.FullHistoryStateInterpreter: (*_STATE_METHODS, "_mask_future_info"),
    interpreter.CurrentStepStateInterpreter: _STATE_METHODS,
    interpreter.DummyStateInterpreter: _STATE_METHODS,
    interpreter.CategoricalActionInterpreter: _ACTION_METHODS,
    interpreter.TwapRelativeActionInterpreter: _ACTION_METHODS,
    reward.PAPenaltyReward: ("__call__", "reward"),
    reward.PPOReward: ("__call__", "reward"),
    combinations.RewardCombination: ("reward",),
}
"""Qlib's parts that run on arrays, with the methods that this skips. A part with one replaced is called per order."""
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
"""What the engine never calls, so it cannot run if one of these has been changed."""
_ALIASES = (
    (trainers, "EnvWrapper", EnvWrapper),
    (simulator_simple, "DataframeIntradayBacktestData", native.DataframeIntradayBacktestData),
    (native, "HandlerIntradayProcessedData", native.HandlerIntradayProcessedData),
    (simulator_simple, "EPS", simulator_simple.EPS),
    (simulator_simple, "EPS_T", simulator_simple.EPS_T),
)
"""Names that Qlib's modules look up when they run, with the values that the engine assumes."""


def require_known_qlib() -> None:
    """Raise ShapeError unless all the code that the engine reproduces is the code that it was tested against."""
    for cls, names in PARTS.items():
        require_known(cls, *names)
    require_reproduced()


def require_reproduced() -> None:
    """Raise ShapeError if a user has replaced code that the engine never calls."""
    for owner, names in _REPRODUCED.items():
        require_known(owner, *names)
    # Another row wraps the loader, so its expected value is read at each call.
    loader = simulator_simple, "load_handler_intraday_processed_data", native.load_handler_intraday_processed_data
    for module, name, value in (*_ALIASES, loader):
        if getattr(module, name) is not value:
            raise ShapeError(f"{module.__name__}.{name} has been replaced")


def vector_env(trainer: Trainer, iterator: Iterable[object] | None) -> FiniteVectorEnv:
    """A stage's vector env under ``batched``. Raises ValueError for anything that the engine does not reproduce."""
    from qlib_rl_compat.engine.errors import refuse
    from qlib_rl_compat.patches.qlib.rl.trainer import _on_engine

    try:
        require_reproduced()
    except ShapeError as error:
        refuse(f"here: {error}")
    return _on_engine.vector_env(trainer, iterator)
