"""``finite_env_type="batched"``: the code of Qlib's that the engine stands in for, and the way to the engine."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from qlib.rl import reward as combinations
from qlib.rl.data import native
from qlib.rl.order_execution import interpreter, simulator_simple
from qlib.rl.trainer import trainer as trainers
from qlib.rl.utils import EnvWrapper

from qlib_rl_compat.patches._upstream import Owner, ShapeError, require_known
from qlib_rl_compat.patches.qlib.rl.order_execution import _parts

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_ENGINE = "qlib_rl_compat.engine.engine"
_REPRODUCED: dict[Owner, tuple[str, ...]] = {
    simulator_simple.SingleAssetOrderExecutionSimple: (
        *("__init__", "get_backtest_data", "step", "get_state", "done"),
        *("_split_exec_vol", "_next_time", "_metrics_collect", "_dataframe_append", "_get_ticks_slice"),
    ),
    simulator_simple: ("price_advantage",),
    interpreter: _parts.HELPERS,
    **dict(_parts.METHODS.items()),
    combinations.RewardCombination: ("reward",),
    native: ("load_handler_intraday_processed_data",),
    native.HandlerIntradayProcessedData: ("__init__",),
    native.HandlerProcessedDataProvider: ("get_data",),
    native.DataframeIntradayBacktestData: ("__init__", "get_deal_price", "get_volume", "get_time_index"),
    EnvWrapper: ("reset", "step"),
}


def require_reproduced() -> None:
    """Raise ShapeError unless all the code that the engine reproduces is the code that it was tested against."""
    for owner, names in _REPRODUCED.items():
        require_known(owner, *names)
    loader = simulator_simple.load_handler_intraday_processed_data
    if trainers.EnvWrapper is not EnvWrapper or loader is not native.load_handler_intraday_processed_data:
        raise ShapeError("the trainer's EnvWrapper or the simulator's data loader has been replaced")


def vector_env(trainer: Trainer) -> FiniteVectorEnv:
    """Raises ValueError for anything that the engine does not reproduce."""
    remedy = 'Set parallel_mode (in Python, finite_env_type) to "dummy", which runs anything.'
    try:
        require_reproduced()
    except ShapeError as error:
        raise ValueError(f"parallel_mode batched cannot run here: {error}. {remedy}") from None
    return importlib.import_module(_ENGINE).vector_env(trainer, int(trainer._min_loglevel()))
