"""What the ``simulator`` section of a YAML asks for, in Qlib's training command and in a project alike."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine.parts.rewards import net_of_costs
from qlib_rl_compat.engine.simulation.batch import SimulatorSettings
from qlib_rl_compat.engine.simulation.costs import Costs
from qlib_rl_compat.engine.simulation.simulator import SimulatorWithCosts

if TYPE_CHECKING:
    from qlib.rl import Reward

ConfigSection = Mapping[str, Any]
KEYS_THAT_NEED_COSTS = ("objective", "risk_aversion", "lot_size")
"""The keys of the section, beside ``costs``, that only `SimulatorWithCosts` takes."""


def simulator_fn(simulator: ConfigSection, source: ConfigSection) -> functools.partial[SingleAssetOrderExecutionSimple]:
    """Makes an order's simulator, in a form that `OrderLoader` can read. `source` is the YAML's ``data.source``."""
    arguments = {
        "data_dir": Path(source["feature_root_dir"]),
        "feature_columns_today": source["feature_columns_today"],
        "feature_columns_yesterday": source["feature_columns_yesterday"],
        "data_granularity": simulator.get("data_granularity", 1),
        "ticks_per_step": simulator["time_per_step"],
        "vol_threshold": simulator["vol_limit"],
    }
    options = {key: simulator[key] for key in KEYS_THAT_NEED_COSTS if simulator.get(key) is not None}
    if simulator.get("costs") is not None:
        return functools.partial(SimulatorWithCosts, costs=Costs.of(simulator["costs"]), **options, **arguments)
    for key, value in options.items():
        if value != getattr(SimulatorSettings, key):
            raise ValueError(f"simulator.{key} needs simulator.costs. For free trading, give costs: {{impact: 0}}.")
    return functools.partial(SingleAssetOrderExecutionSimple, **arguments)


def reward(simulator: ConfigSection, given: Reward) -> Reward:
    """The reward to train with: the `given` one, or with costs its version from `net_of_costs`."""
    return given if simulator.get("costs") is None else net_of_costs(given, simulator.get("objective", "cost"))


def monitor(simulator: ConfigSection, trainer: ConfigSection) -> str:
    """The validation metric that decides when to stop and which weights are best."""
    if trainer.get("monitor"):
        return str(trainer["monitor"])
    if simulator.get("costs") is None:
        return "val/pa"
    return "val/net_pa" if simulator.get("objective", "cost") == "cost" else "val/score"
