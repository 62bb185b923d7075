"""Order execution: `prepare`, `train`, `report`, `evaluate` and `load`, and the parts that a config can name."""

# Each name is loaded only when asked for, so that the command line starts without pandas.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qlib_rl_compat.engine.baselines import Baseline as Baseline
    from qlib_rl_compat.engine.direct.observations import MarketStateInterpreter as MarketStateInterpreter
    from qlib_rl_compat.engine.direct.policy import DirectPolicy as DirectPolicy
    from qlib_rl_compat.engine.direct.training import DirectVessel as DirectVessel
    from qlib_rl_compat.engine.parts.interpreters import (
        ArrayCategoricalActionInterpreter as ArrayCategoricalActionInterpreter,
    )
    from qlib_rl_compat.engine.parts.interpreters import (
        ArrayCurrentStepStateInterpreter as ArrayCurrentStepStateInterpreter,
    )
    from qlib_rl_compat.engine.parts.interpreters import (
        ArrayFullHistoryStateInterpreter as ArrayFullHistoryStateInterpreter,
    )
    from qlib_rl_compat.engine.parts.interpreters import (
        ArrayTwapRelativeActionInterpreter as ArrayTwapRelativeActionInterpreter,
    )
    from qlib_rl_compat.engine.parts.interpreters import ShareActionInterpreter as ShareActionInterpreter
    from qlib_rl_compat.engine.parts.interpreters import VolumePaceActionInterpreter as VolumePaceActionInterpreter
    from qlib_rl_compat.engine.parts.rewards import ArrayPAPenaltyReward as ArrayPAPenaltyReward
    from qlib_rl_compat.engine.parts.rewards import ArrayPPOReward as ArrayPPOReward
    from qlib_rl_compat.engine.parts.rewards import NetPAReward as NetPAReward
    from qlib_rl_compat.engine.parts.rewards import NetPPOReward as NetPPOReward
    from qlib_rl_compat.engine.simulation.costs import Costs as Costs
    from qlib_rl_compat.engine.simulation.rollout import States as States
    from qlib_rl_compat.engine.simulation.simulator import SimulatorWithCosts as SimulatorWithCosts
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
    "ArrayCategoricalActionInterpreter": "engine.parts.interpreters",
    "ArrayCurrentStepStateInterpreter": "engine.parts.interpreters",
    "ArrayFullHistoryStateInterpreter": "engine.parts.interpreters",
    "ArrayPAPenaltyReward": "engine.parts.rewards",
    "ArrayPPOReward": "engine.parts.rewards",
    "ArrayTwapRelativeActionInterpreter": "engine.parts.interpreters",
    "Baseline": "engine.baselines",
    "Costs": "engine.simulation.costs",
    "DirectPolicy": "engine.direct.policy",
    "DirectVessel": "engine.direct.training",
    "MarketStateInterpreter": "engine.direct.observations",
    "NetPAReward": "engine.parts.rewards",
    "NetPPOReward": "engine.parts.rewards",
    "ShareActionInterpreter": "engine.parts.interpreters",
    "SimulatorWithCosts": "engine.simulation.simulator",
    "States": "engine.simulation.rollout",
    "VolumePaceActionInterpreter": "engine.parts.interpreters",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"qlib_rl_compat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
