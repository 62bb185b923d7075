"""What `train` adds to Qlib's trainer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback

from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.workflows.floor import Floor
from qlib_rl_compat.training import checkpoint_files

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

FIGURES = ("reward", "pa", "cost_bp", "net_pa", "score")


class Record(Callback):
    """Keeps the learning curve, and the weights that did best in validation. Its state is part of a checkpoint."""

    def __init__(self, best_path: Path, monitor: str = "val/pa", floor: Floor | None = None) -> None:
        self.best_path, self.monitor, self._floor = best_path, monitor, floor
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None
        self.stopped_early = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best, self.stopped_early = (state_dict[key] for key in self.state_dict())

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        row = {"iteration": trainer.current_iter}
        for name in (*FIGURES, *(f"val/{name}" for name in FIGURES)):
            if math.isfinite(trainer.metrics.get(name, math.nan)):
                row[name] = float(trainer.metrics[name])
        self.history.append(row)
        self.stopped_early = trainer.should_stop and trainer.current_iter < trainer.max_iters
        if self._is_best(row):
            self.keep(row, vessel.policy)

    def _is_best(self, row: dict[str, Any]) -> bool:
        figure = row.get(self.monitor, -math.inf)
        if self._floor is None:  # Until the first validation, the latest weights are the best known.
            return self.best is None or self.monitor not in self.best or figure > self.best[self.monitor]
        assert self.best is not None
        return figure > self.best.get(self.monitor, -math.inf) and self._floor.is_cleared()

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
