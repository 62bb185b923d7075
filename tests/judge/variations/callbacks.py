"""Callbacks that change things between iterations."""

from pathlib import Path

import torch
from qlib.rl.trainer.callbacks import Callback, EarlyStopping, MetricsWriter

from tests.judge.variations import rewards


class On(Callback):
    def __init__(self, **hooks):
        vars(self).update({f"on_{name}": hook for name, hook in hooks.items()})


def choose(program, vessel):
    """Some callbacks for this vessel, whose reward they may replace."""
    return [make(program, vessel) for name, (make, probability) in ALL.items() if program.chance(name, probability)]


def curriculum(program, vessel):
    vessel.reward = rewards.Scaled(vessel.reward, None)
    set_level = program.pick("level is kept in", rewards.LEVELS)(vessel, vessel.reward)
    moment = program.pick("level is set at", ["iter_start", "train_start"])
    return On(**{moment: lambda trainer, vessel: set_level(trainer.current_iter + 1.0)})


def learning_rate(program, vessel):
    rate, factor = vessel.policy.optim.param_groups[0]["lr"], program.pick("rate factor", [0.5, 2.0])

    def start(trainer, vessel):
        vessel.policy.optim.param_groups[0]["lr"] = rate / 2

    def step(trainer, vessel):
        group = vessel.policy.optim.param_groups[0]
        group["lr"] = min(rate, group["lr"] * factor)

    return On(fit_start=start, iter_end=step)


def exploration(program, vessel):
    if not hasattr(vessel.policy, "set_eps"):
        name = program.pick("PPO setting", ["_eps_clip", "_weight_ent", "_weight_vf", "_gamma", "_lambda"])
        return On(iter_start=lambda trainer, vessel: setattr(vessel.policy, name, 0.5 / (trainer.current_iter + 1)))
    return On(
        fit_start=lambda trainer, vessel: vessel.policy.set_eps(0.5),
        iter_end=lambda trainer, vessel: vessel.policy.set_eps(max(0.0, vessel.policy.eps - 0.5)),
    )


def growing_batches(program, vessel):
    def grow(trainer, vessel):
        vessel.episode_per_iter = 3 + trainer.current_iter
        vessel.update_kwargs["batch_size"] = 6 + 2 * trainer.current_iter

    return On(iter_start=grow)


def edited_weights(program, vessel):
    @torch.no_grad()
    def shrink(trainer, vessel):
        next(vessel.policy.parameters()).mul_(0.75)

    return On(train_end=shrink)


def early_stopping(program, vessel):
    restore = program.chance("restore best weights", 0.5)
    # min_delta keeps a tie from being settled by the order of a sum.
    return EarlyStopping("val/reward", 1e-6, program.pick("patience", [1, 2]), restore_best_weights=restore)


def metrics_writer(program, vessel):
    return MetricsWriter(Path("metrics"))


ALL = {
    "curriculum": (curriculum, 0.5),
    "learning rate schedule": (learning_rate, 0.3),
    "exploration schedule": (exploration, 0.3),
    "growing batches": (growing_batches, 0.1),
    "edited weights": (edited_weights, 0.1),
    "early stopping": (early_stopping, 0.15),
    "metrics writer": (metrics_writer, 0.2),
}
