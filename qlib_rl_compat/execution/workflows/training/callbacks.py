"""The callbacks that `train` adds to Qlib's trainer, and the validation by which they choose the best checkpoint."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
import pandas as pd
import torch
from qlib.rl.order_execution.policy import PPOActor
from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback

from qlib_rl_compat.engine.data.days import DAY_NANOSECONDS
from qlib_rl_compat.engine.direct.policy import DirectPolicy
from qlib_rl_compat.engine.parts.interpreters import VolumePaceActionInterpreter
from qlib_rl_compat.engine.policy_runner import run_policy
from qlib_rl_compat.engine.simulation.metrics import OrderMetrics
from qlib_rl_compat.engine.statistics import is_significant_gain
from qlib_rl_compat.execution.project.store.runs import Run
from qlib_rl_compat.execution.workflows.scoring.agent import Agent, same_random_state
from qlib_rl_compat.execution.workflows.scoring.order_lists import OrderList
from qlib_rl_compat.training import checkpoint_files

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

VWAP_LOGIT = 0.5
"""The starting policy's logit for VWAP's pace of 1, where the other paces have 0. It leaves room to explore."""
LOGGED_METRICS = ("reward", "pa", "cost_bp", "net_pa", "score")


class Record(Callback):
    """Keeps the learning curve, and the weights that did best in validation.

    Qlib stores a callback's state in a checkpoint under the name of its class, so stored runs need this name.

    Args:
        best_path: Where the best weights so far are saved.
        monitor: The validation figure that chooses them, such as ``val/score``.
        validation: Gives the figures of single orders, for the floor and for taking out the luck of prices.
    """

    def __init__(self, best_path: Path, monitor: str, validation: Validation) -> None:
        self.best_path, self.monitor, self._validation = best_path, monitor, validation
        self._removes_luck = validation.knows_luck and monitor != "val/reward"
        self.ranked_by = f"{monitor}_without_luck" if self._removes_luck else monitor
        """The figure by which one checkpoint is better than another."""
        self._floor: pd.DataFrame | None = None
        self._table: pd.DataFrame | None = None
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None
        self.stopped_early = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best, self.stopped_early = (state_dict[key] for key in self.state_dict())

    def set_floor(self) -> dict[str, float]:
        """From now on, a checkpoint must surely beat the policy as it is. Returns that policy's row of figures."""
        self._floor = self._validated()
        row = {f"val/{name}": float(self._floor[name].mean()) for name in LOGGED_METRICS if name != "reward"}
        return {"iteration": 0, **row, **self._without_luck(row)}

    def on_validate_start(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        self._table = None

    def on_validate_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        trainer.metrics.update(self._without_luck(trainer.metrics))

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        row = {"iteration": trainer.current_iter}
        for name in (*LOGGED_METRICS, *(f"val/{name}" for name in LOGGED_METRICS), self.ranked_by):
            if math.isfinite(trainer.metrics.get(name, math.nan)):
                row[name] = float(trainer.metrics[name])
        self.history.append(row)
        self.stopped_early = trainer.should_stop and trainer.current_iter < trainer.max_iters
        if self._is_best(row):
            self.keep(row, vessel.policy)

    def _validated(self) -> pd.DataFrame:
        """The policy's validation orders, which are run at most once for each of the trainer's validations."""
        if self._table is None:
            self._table = self._validation.table()
        return self._table

    def _without_luck(self, figures: Mapping[str, float]) -> dict[str, float]:
        """The figure `ranked_by`, where that is the monitor less the luck of prices."""
        if not self._removes_luck or self.monitor not in figures:
            return {}
        return {self.ranked_by: figures[self.monitor] - float(self._validated()["luck"].mean())}

    def _is_best(self, row: dict[str, Any]) -> bool:
        best = self.best or {}
        figure = self.ranked_by if self.ranked_by in best else self.monitor  # Format 3 stored the monitor alone.
        is_higher = row.get(figure, -math.inf) > best.get(figure, -math.inf)
        if self._floor is None:  # Until the first validation, the latest weights are the best known.
            return is_higher or figure not in best
        return is_higher and _clears_floor(self._validated(), self._floor, self._validation.objective)

    def keep(self, row: dict[str, Any], policy: BasePolicy) -> None:
        """Take the policy's present weights, which gave this row of figures, as the best."""
        self.best = row
        self.best_path.parent.mkdir(exist_ok=True)
        checkpoint_files.save(policy.state_dict(), self.best_path)


class PublishBest(Callback):
    """Renames a run's next_best.pth to best.pth.

    It follows Qlib's ``Checkpoint``, so that a run has best.pth only once it can be resumed. In a run that already has
    results, best.pth stays until they are replaced.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        if self.run.next_best.exists() and self.run.latest.exists() and not self.run.result.exists():
            self.run.next_best.replace(self.run.best)


class Exploration(Callback):
    """DQN takes random actions in training, and none in validation."""

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon

    def on_train_start(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        vessel.policy.set_eps(self.epsilon)

    def on_train_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        vessel.policy.set_eps(0.0)


class Validation:
    """Runs the agent's policy, as it is at each call, on the validation orders.

    Qlib's own validation gives only means. Under ``trainer.floor`` a run keeps its starting policy unless a checkpoint
    beats it beyond noise, and that test needs the score of each order.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self._orders = agent, agent.orders("valid")
        self.objective = agent.loader.settings.objective
        self.knows_luck = isinstance(agent.policy, DirectPolicy)
        """Whether the policy has a part that never aims at prices, so that what they give that part is luck."""

    def table(self) -> pd.DataFrame:
        """A row for each order. Its `luck` is what prices gave the cost network's schedule, and 0 for other policies.

        That luck cancels between a buy and its mirror image. Among a desk's own orders it drowns any gain in costs.
        """
        table = _validate(self._agent, self._orders)
        if not self.knows_luck:
            return table.assign(luck=0.0)
        uses_prices = self._agent.policy.uses_prices
        if not uses_prices:
            return table.assign(luck=table["from_prices"])
        uses_prices.fill_(False)
        try:
            return table.assign(luck=_validate(self._agent, self._orders)["from_prices"])
        finally:
            uses_prices.fill_(True)


def _validate(agent: Agent, orders: OrderList) -> pd.DataFrame:
    """A row for each order: its day, the policy's figures, and the part of its score that the prices gave."""
    tables, was_training = [], agent.policy.training
    with same_random_state():
        for batch in agent.loader.batches(orders):
            run_policy(batch, agent.decider())
            day = batch.orders.times[:, 0] // DAY_NANOSECONDS
            from_prices = batch.price_gain(np.arange(len(day)))
            tables.append(
                pd.DataFrame({"day": day, "from_prices": from_prices, **OrderMetrics(batch.orders).figures(batch)})
            )
    agent.policy.train(was_training)
    return pd.concat(tables, ignore_index=True)


def _clears_floor(table: pd.DataFrame, start: pd.DataFrame, objective: str) -> bool:
    """Whether a policy is surely better than the one that training started from, by their `Validation.table`."""
    scores, floor = ((each["score"] - each["luck"]).to_numpy() for each in (table, start))
    return is_significant_gain(scores, floor, start["day"].to_numpy(), objective)


def start_as_vwap(agent: Agent) -> None:
    """Make a pace of 1 the choice of Qlib's PPO and DQN in every state. Other policies start as they are."""
    action = agent.parts["action_interpreter"]
    if not isinstance(action, VolumePaceActionInterpreter) or 1 not in action.paces:
        return
    with torch.no_grad():
        for actor in (module for module in agent.policy.modules() if isinstance(module, PPOActor)):
            last = actor.layer_out[0]
            last.weight.zero_()
            last.bias.zero_()
            last.bias[action.paces.index(1)] = VWAP_LOGIT
