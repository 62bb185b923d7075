"""What `train` adds to Qlib's trainer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback

from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.workflows.floor import Validation, clears_floor
from qlib_rl_compat.training import checkpoint_files

if TYPE_CHECKING:
    import pandas as pd
    from tianshou.policy import BasePolicy

FIGURES = ("reward", "pa", "cost_bp", "net_pa", "score")


class Record(Callback):
    """Keeps the learning curve, and the weights that did best in validation. Its state is part of a checkpoint."""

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
        row = {f"val/{name}": float(self._floor[name].mean()) for name in FIGURES if name != "reward"}
        return {"iteration": 0, **row, **self._without_luck(row)}

    def on_validate_start(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        self._table = None

    def on_validate_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        trainer.metrics.update(self._without_luck(trainer.metrics))

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        row = {"iteration": trainer.current_iter}
        for name in (*FIGURES, *(f"val/{name}" for name in FIGURES), self.ranked_by):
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
        if not self._removes_luck or self.monitor not in figures:
            return {}
        return {self.ranked_by: figures[self.monitor] - float(self._validated()["luck"].mean())}

    def _is_best(self, row: dict[str, Any]) -> bool:
        best = self.best or {}
        figure = self.ranked_by if self.ranked_by in best else self.monitor  # Format 3 stored the monitor alone.
        is_higher = row.get(figure, -math.inf) > best.get(figure, -math.inf)
        if self._floor is None:  # Until the first validation, the latest weights are the best known.
            return is_higher or figure not in best
        return is_higher and clears_floor(self._validated(), self._floor, self._validation.objective)

    def keep(self, row: dict[str, Any], policy: BasePolicy) -> None:
        """Take the policy's present weights, which gave this row of figures, as the best."""
        self.best = row
        self.best_path.parent.mkdir(exist_ok=True)
        checkpoint_files.save(policy.state_dict(), self.best_path)


class PublishBest(Callback):
    """Follows Checkpoint, so that a run has best.pth only once it can be resumed. Results keep their own weights."""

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
