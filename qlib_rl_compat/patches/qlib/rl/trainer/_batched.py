"""``finite_env_type="batched"``: the code of Qlib's that the engine stands in for."""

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


def vector_env(trainer: Trainer, iterator: Iterable[object] | None) -> FiniteVectorEnv:
    """A stage's vector env under ``batched``. Raises ValueError for anything that the engine does not reproduce."""
    from qlib_rl_compat.patches.qlib.rl.trainer import _on_engine

    try:
        require_reproduced()
    except ShapeError as error:
        remedy = 'Set parallel_mode (in Python, finite_env_type) to "dummy", which runs anything.'
        raise ValueError(f"parallel_mode batched cannot run here: {error}. {remedy}") from None
    return _on_engine.vector_env(trainer, iterator)
