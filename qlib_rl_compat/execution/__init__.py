"""Order execution: `prepare`, `train`, `report`, `evaluate` and `load`, and the parts that a config can name."""

# Each name is loaded only when asked for, so that the command line starts without pandas.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qlib_rl_compat.engine.actions import ArrayCategoricalActionInterpreter as ArrayCategoricalActionInterpreter
    from qlib_rl_compat.engine.actions import ArrayTwapRelativeActionInterpreter as ArrayTwapRelativeActionInterpreter
    from qlib_rl_compat.engine.actions import ShareActionInterpreter as ShareActionInterpreter
    from qlib_rl_compat.engine.actions import VolumePaceActionInterpreter as VolumePaceActionInterpreter
    from qlib_rl_compat.engine.baselines.base import Baseline as Baseline
    from qlib_rl_compat.engine.costs import Costs as Costs
    from qlib_rl_compat.engine.direct.observations import MarketStateInterpreter as MarketStateInterpreter
    from qlib_rl_compat.engine.direct.policy import DirectPolicy as DirectPolicy
    from qlib_rl_compat.engine.direct.vessel import DirectVessel as DirectVessel
    from qlib_rl_compat.engine.net_rewards import NetPAReward as NetPAReward
    from qlib_rl_compat.engine.net_rewards import NetPPOReward as NetPPOReward
    from qlib_rl_compat.engine.observations import ArrayCurrentStepStateInterpreter as ArrayCurrentStepStateInterpreter
    from qlib_rl_compat.engine.observations import ArrayFullHistoryStateInterpreter as ArrayFullHistoryStateInterpreter
    from qlib_rl_compat.engine.rewards import ArrayPAPenaltyReward as ArrayPAPenaltyReward
    from qlib_rl_compat.engine.rewards import ArrayPPOReward as ArrayPPOReward
    from qlib_rl_compat.engine.simulator import SimulatorWithCosts as SimulatorWithCosts
    from qlib_rl_compat.engine.states import States as States
    from qlib_rl_compat.execution.workflows.live.loading import load as load
    from qlib_rl_compat.execution.workflows.preparation import prepare as prepare
    from qlib_rl_compat.execution.workflows.scoring.evaluation import evaluate as evaluate
    from qlib_rl_compat.execution.workflows.scoring.evaluation import evaluate_policy as evaluate_policy
    from qlib_rl_compat.execution.workflows.scoring.evaluation import report as report
    from qlib_rl_compat.execution.workflows.training.command import train as train

_HOMES = {
    "prepare": "execution.workflows.preparation",
    "train": "execution.workflows.training.command",
    "report": "execution.workflows.scoring.evaluation",
    "evaluate": "execution.workflows.scoring.evaluation",
    "evaluate_policy": "execution.workflows.scoring.evaluation",
    "load": "execution.workflows.live.loading",
    "ArrayCategoricalActionInterpreter": "engine.actions",
    "ArrayCurrentStepStateInterpreter": "engine.observations",
    "ArrayFullHistoryStateInterpreter": "engine.observations",
    "ArrayPAPenaltyReward": "engine.rewards",
    "ArrayPPOReward": "engine.rewards",
    "ArrayTwapRelativeActionInterpreter": "engine.actions",
    "Baseline": "engine.baselines.base",
    "Costs": "engine.costs",
    "DirectPolicy": "engine.direct.policy",
    "DirectVessel": "engine.direct.vessel",
    "MarketStateInterpreter": "engine.direct.observations",
    "NetPAReward": "engine.net_rewards",
    "NetPPOReward": "engine.net_rewards",
    "ShareActionInterpreter": "engine.actions",
    "SimulatorWithCosts": "engine.simulator",
    "States": "engine.states",
    "VolumePaceActionInterpreter": "engine.actions",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"qlib_rl_compat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
