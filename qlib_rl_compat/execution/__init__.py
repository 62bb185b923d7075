"""Order execution: `prepare`, `train`, `report`, `evaluate` and `load`."""

# The functions are loaded only when asked for, so that the command line starts without pandas.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qlib_rl_compat.engine.actions import VolumePaceActionInterpreter
    from qlib_rl_compat.engine.costs import Costs
    from qlib_rl_compat.engine.net_rewards import NetPAReward, NetPPOReward
    from qlib_rl_compat.engine.simulator import SimulatorWithCosts
    from qlib_rl_compat.execution.workflows.evaluation import evaluate
    from qlib_rl_compat.execution.workflows.loading import load
    from qlib_rl_compat.execution.workflows.preparation import prepare
    from qlib_rl_compat.execution.workflows.summary import report
    from qlib_rl_compat.execution.workflows.training import train

_HOMES = {
    "prepare": "execution.workflows.preparation",
    "train": "execution.workflows.training",
    "report": "execution.workflows.summary",
    "evaluate": "execution.workflows.evaluation",
    "load": "execution.workflows.loading",
    "Costs": "engine.costs",
    "NetPAReward": "engine.net_rewards",
    "NetPPOReward": "engine.net_rewards",
    "SimulatorWithCosts": "engine.simulator",
    "VolumePaceActionInterpreter": "engine.actions",
}

__all__ = ["evaluate", "load", "prepare", "report", "train"]
__all__ += ["Costs", "NetPAReward", "NetPPOReward", "SimulatorWithCosts", "VolumePaceActionInterpreter"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"qlib_rl_compat.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
