"""Training one run with Qlib's ``Trainer``, from its config to its scores."""

from __future__ import annotations

from pathlib import Path

from qlib.rl.trainer import Checkpoint, EarlyStopping, Trainer, TrainingVessel
from qlib.rl.utils.log import TensorboardWriter

from qlib_rl_compat.engine.from_config import monitor
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.config import schema, settings
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.runs import Run
from qlib_rl_compat.execution.workflows.scoring.agent import Agent, build, torch_threads
from qlib_rl_compat.execution.workflows.scoring.scores import ScoredOrders, score
from qlib_rl_compat.execution.workflows.training.callbacks import (
    Exploration,
    PublishBest,
    Record,
    Validation,
    start_as_vwap,
)
from qlib_rl_compat.tracking import configured
from qlib_rl_compat.tracking.progress import ProgressBar
from qlib_rl_compat.training import episode_minibatches, resume


def fit(run: Run, written: settings.Config, config: settings.Config, afresh: bool, test: bool) -> ScoredOrders:
    """Train a run, and score its best checkpoint.

    Args:
        run: Where the checkpoints and logs go.
        written: The config as the user wrote it, which the writers record.
        config: The same config to build from, as `own_code.as_trained` gives it.
        afresh: Whether to start from the beginning, and not from the run's latest checkpoint.
        test: Whether to score the test orders too.
    """
    checked = schema.validate(config)
    options = checked.trainer
    agent = Agent(config, run.seed, run.fold)
    try:
        vessel = _vessel(agent, config, options)
    except ValueError as error:
        raise InputError(str(error)) from None
    with torch_threads(checked.runtime.threads):
        record = _record(run, agent, config, afresh)
    callbacks = [record, ProgressBar(desc=f"{run.name}, seed {run.seed}")]
    if options.epsilon is not None:
        if not hasattr(agent.policy, "set_eps"):
            raise InputError(f"trainer.epsilon is for DQN, and the policy is {config['policy']['class']}. Remove it.")
        callbacks.append(Exploration(options.epsilon))
    if options.earlystop_patience is not None:
        callbacks.append(EarlyStopping(record.ranked_by, patience=options.earlystop_patience))
    hparams = {**written, "runtime": {**written["runtime"], "seed": run.seed}}
    with_own_files = {**hparams, "trainer": config["trainer"]}
    added = {key: configured.build(with_own_files, key, run.path) for key in configured.KEYS}
    callbacks += added["callbacks"]
    # The checkpoint holds the other callbacks' states, so it is saved after they have ended the iteration.
    every = options.checkpoint_every_n_iters
    callbacks.append(Checkpoint(run.latest.parent, run.latest.name, save_latest=None, every_n_iters=every))
    callbacks.append(PublishBest(run))

    manifest = folder.read_manifest(run.project)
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
        with resume.same_run(trainer):
            trainer.fit(vessel, None if afresh else run.latest)
        agent.policy.load_state_dict(Trainer.get_policy_state_dict(_best_so_far(run)))
        scores = score(agent, manifest["clock_shift"], test)
    return scores._replace(record={**record.state_dict(), "monitor": record.monitor, **scores.record})


def _vessel(agent: Agent, config: settings.Config, options: schema.TrainerSection) -> TrainingVessel:
    """Qlib's vessel, or the one under ``trainer.vessel``, on the training and validation orders."""
    update = {
        "batch_size": options.batch_size,
        "repeat": options.repeat_per_collect,
        **episode_minibatches.update_kwargs(options.minibatches, agent.policy),
    }
    given = {
        "simulator_fn": agent.simulator,
        "train_initial_states": agent.orders("train"),
        "val_initial_states": agent.orders("valid"),
        "buffer_size": options.buffer_size,
        "episode_per_iter": options.episode_per_collect,
        "update_kwargs": update,
        **agent.parts,
    }
    named = config["trainer"].get("vessel")
    return build({**named, "kwargs": {**given, **named.get("kwargs", {})}}) if named else TrainingVessel(**given)


def _record(run: Run, agent: Agent, config: settings.Config, afresh: bool) -> Record:
    """The callback that keeps the best weights. With a floor, the starting policy is the first best."""
    record = Record(run.next_best, monitor(config["simulator"], config["trainer"]), Validation(agent))
    if config["trainer"].get("floor"):
        if not config["policy"].get("kwargs", {}).get("weight_file"):
            start_as_vwap(agent)
        start = record.set_floor()
        if afresh:
            record.keep(start, agent.policy)
    return record


def _best_so_far(run: Run) -> Path:
    return run.next_best if run.next_best.exists() else run.best
