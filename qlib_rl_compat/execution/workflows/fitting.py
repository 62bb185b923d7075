"""One run, from its config to its scores."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from qlib.rl.trainer import Checkpoint, EarlyStopping, Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback
from qlib.rl.utils.log import TensorboardWriter

from qlib_rl_compat.engine.configured import monitor
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import folder, schema, settings
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.workflows.agent import Agent, torch_threads
from qlib_rl_compat.execution.workflows.scoring import Scores, score
from qlib_rl_compat.policies import episode_minibatches
from qlib_rl_compat.tracking import configured
from qlib_rl_compat.tracking.progress import ProgressBar
from qlib_rl_compat.training import checkpoint_files


class Record(Callback):
    """Keeps the learning curve, and the weights that did best in validation. Its state is part of a checkpoint."""

    def __init__(self, best_path: Path, monitor: str = "val/pa") -> None:
        self.best_path, self.monitor = best_path, monitor
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None
        self.stopped_early = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best, self.stopped_early = (state_dict[key] for key in self.state_dict())

    def on_iter_end(self, trainer: Trainer, vessel: TrainingVessel) -> None:
        row = {"iteration": trainer.current_iter}
        for name in ("reward", "pa", "cost_bp", "net_pa", "val/reward", "val/pa", "val/cost_bp", "val/net_pa"):
            if math.isfinite(trainer.metrics.get(name, math.nan)):
                row[name] = float(trainer.metrics[name])
        self.history.append(row)
        self.stopped_early = trainer.should_stop and trainer.current_iter < trainer.max_iters
        # Until the first validation, the latest weights are the best known.
        figure = self.monitor
        if self.best is None or figure not in self.best or row.get(figure, -math.inf) > self.best[figure]:
            self.best = row
            self.best_path.parent.mkdir(exist_ok=True)
            checkpoint_files.save(vessel.policy.state_dict(), self.best_path)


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


def fit(run: Run, written: settings.Config, config: settings.Config, afresh: bool, test: bool) -> Scores:
    """Train from the start or from the run's latest checkpoint, then score the best. `config` is `written`, located."""
    checked = schema.validate(config)
    options = checked.trainer
    agent = Agent(config, run.seed, run.fold)
    update: dict[str, object] = {"batch_size": options.batch_size, "repeat": options.repeat_per_collect}
    try:
        update.update(episode_minibatches.update_kwargs(options.minibatches, agent.policy))
        if checked.env.parallel_mode == "batched":  # A part that it refuses is better found before the run exists.
            parts = Parts(*(agent.parts[name] for name in ("state_interpreter", "action_interpreter", "reward")))
            Engine(agent.simulator, parts.state)
    except ValueError as error:
        raise InputError(str(error)) from None
    record = Record(run.next_best, monitor(config["simulator"], config["trainer"]))
    callbacks = [record, ProgressBar(desc=f"{run.name}, seed {run.seed}")]
    if options.epsilon is not None:
        if not hasattr(agent.policy, "set_eps"):
            raise InputError(f"trainer.epsilon is for DQN, and the policy is {config['policy']['class']}. Remove it.")
        callbacks.append(Exploration(options.epsilon))
    if options.earlystop_patience is not None:
        callbacks.append(EarlyStopping(record.monitor, patience=options.earlystop_patience))
    hparams = {**written, "runtime": {**written["runtime"], "seed": run.seed}}
    with_own_files = {**hparams, "trainer": config["trainer"]}
    added = {key: configured.build(with_own_files, key, run.path) for key in configured.KEYS}
    callbacks += added["callbacks"]
    every = options.checkpoint_every_n_iters
    callbacks.append(Checkpoint(run.latest.parent, run.latest.name, save_latest=None, every_n_iters=every))
    callbacks.append(PublishBest(run))
    manifest = folder.read_manifest(run.project)
    vessel = TrainingVessel(
        simulator_fn=agent.simulator,
        train_initial_states=agent.orders("train"),
        val_initial_states=agent.orders("valid"),
        buffer_size=options.buffer_size,
        episode_per_iter=options.episode_per_collect,
        update_kwargs=update,
        **agent.parts,
    )
    if not afresh:
        Trainer.get_policy_state_dict(_best_so_far(run))  # Damage is better found now than after the training.
    trainer = Trainer(
        max_iters=options.max_epoch,
        val_every_n_iters=options.val_every_n_epoch,
        callbacks=callbacks,
        loggers=[TensorboardWriter(run.events, hparams=hparams), *added["loggers"]],
        finite_env_type=checked.env.parallel_mode,
        concurrency=checked.env.concurrency,
    )
    with torch_threads(checked.runtime.threads):
        trainer.fit(vessel, None if afresh else run.latest)
        agent.policy.load_state_dict(Trainer.get_policy_state_dict(_best_so_far(run)))
        scores = score(agent, manifest["clock_shift"])
    if not test:
        splits = {split: period for split, period in scores.record["splits"].items() if split != "test"}
        scores = scores._replace(test=None, record={**scores.record, "splits": splits, "examples": []})
    return scores._replace(record={**record.state_dict(), "monitor": record.monitor, **scores.record})


def _best_so_far(run: Run) -> Path:
    return run.next_best if run.next_best.exists() else run.best
