"""What the ``simulator`` section of a YAML asks for, in Qlib's training command and in a project alike."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.engine.net_rewards import net_of_costs
from qlib_rl_compat.engine.simulator import SimulatorWithCosts

if TYPE_CHECKING:
    from qlib.rl import Reward

Section = Mapping[str, Any]


def simulator_fn(simulator: Section, source: Section) -> functools.partial[SingleAssetOrderExecutionSimple]:
    """Makes the simulator of an order, in the form that ``batched`` can read."""
    arguments = {
        "data_dir": Path(source["feature_root_dir"]),
        "feature_columns_today": source["feature_columns_today"],
        "feature_columns_yesterday": source["feature_columns_yesterday"],
        "data_granularity": simulator.get("data_granularity", 1),
        "ticks_per_step": simulator["time_per_step"],
        "vol_threshold": simulator["vol_limit"],
    }
    if simulator.get("costs") is None:
        return functools.partial(SingleAssetOrderExecutionSimple, **arguments)
    return functools.partial(SimulatorWithCosts, costs=Costs.of(simulator["costs"]), **arguments)


def reward(simulator: Section, given: Reward) -> Reward:
    """With costs, Qlib's rewards give way to their net counterparts."""
    return given if simulator.get("costs") is None else net_of_costs(given)


def monitor(simulator: Section, trainer: Section) -> str:
    """The validation figure that decides when to stop and which weights are best."""
    return str(trainer.get("monitor") or ("val/pa" if simulator.get("costs") is None else "val/net_pa"))
