"""A checkpoint used to branch, fine-tune or rewind. Plain SGD has no state, so stock loses nothing that counts."""

import functools
from pathlib import Path

import torch
from qlib.rl.order_execution.policy import DQN, PPO
from qlib.rl.trainer import Checkpoint, EarlyStopping, Trainer

from tests import task

SAVED = Path("saved")
CHANGES = {"nothing else": {}, "learning rate": {"lr": 0.003}, "discount": {"discount_factor": 0.5}}


def run(program):
    cls = program.pick("algorithm", {"PPO": PPO, "DQN": DQN})
    with task.portable_draws():
        first = vessel(cls, scheduled=program.chance("the first run has a scheduler", 0.5))
        stopper = EarlyStopping("val/reward", patience=9)
        saver = Checkpoint(SAVED, every_n_iters=1, save_latest=program.pick("save_latest", ["link", "copy", None]))
        task.fit(first, 3, workers=1, val_every_n_iters=1, callbacks=[stopper, saver])
        program.note("first run", task.weights(first.policy))
        program.note("files", sorted(file.name for file in SAVED.iterdir()))
        for seed, (name, change) in enumerate(CHANGES.items(), program.seed + 1):
            program.attempt(f"another seed and {name}", functools.partial(branch, cls, seed, change))
        program.attempt("weight_file", lambda: fine_tuned(cls, SAVED / "002.pth"))
        program.attempt("weights of an old PPO", old_ppo_weights)
        program.attempt("load_state_dict", lambda: loaded_by_hand(cls))
        program.attempt("rewound", lambda: rewound(cls))


def vessel(cls, lr=0.05, scheduled=False, **options):
    options.update({"reward_normalization": False, "value_clip": False} if cls is PPO else {})
    policy = task.make_policy(cls, **options)
    policy.optim = torch.optim.SGD(policy.optim.param_groups[0]["params"], lr)
    if scheduled:
        policy.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(policy.optim, 0.5)
    if cls is DQN:
        policy.set_eps(0.5)
    return task.make_vessel(policy, task.games(3), task.InOrder, episode_per_iter=3)


def outcome(trained, trainer):
    counts = [trainer.current_iter, trainer.current_episode, trained.policy.optim.param_groups[0]["lr"]]
    return task.weights(trained.policy), counts


def branch(cls, seed, change):
    task.seed(seed)
    trained = vessel(cls, **change)
    return outcome(trained, task.fit(trained, 3, workers=1, resume=SAVED / "001.pth"))


def fine_tuned(cls, checkpoint):
    torch.save(torch.load(checkpoint, weights_only=False)["vessel"]["policy"], "weights.pth")
    torch.save({"vessel": {"policy": Trainer.get_policy_state_dict(Path("weights.pth"))}}, "nested.pth")
    trained = vessel(cls, lr=0.001, weight_file=Path("nested.pth"))
    return outcome(trained, task.fit(trained, workers=1))


def old_ppo_weights():
    """Before tianshou 0.4.5, PPO held its networks under one name only."""
    weights = {name: value for name, value in task.make_policy().state_dict().items() if not name.startswith("_")}
    torch.save(weights, "old.pth")
    return task.weights(task.make_policy(weight_file=Path("old.pth")))


def loaded_by_hand(cls):
    trained, stopper = vessel(cls, lr=0.01), EarlyStopping("val/reward")
    trainer = Trainer(finite_env_type="dummy", concurrency=1, callbacks=[stopper])
    trainer.vessel = trained
    trainer.load_state_dict(torch.load(SAVED / "002.pth", weights_only=False))
    seen = [stopper.wait, stopper.best_iter, trainer.should_stop, trainer.loggers[-1].global_step]
    return {"outcome": outcome(trained, trainer), "best": stopper.best, "counts": seen, "metrics": trainer.metrics}


def rewound(cls):
    """A callback goes back to an earlier iteration's state, once. Adam and the generators go on as they were."""
    trained, seen = task.make_vessel(task.make_policy(cls, weight_decay=0.01), cls=task.InOrder), []

    def rewind(trainer, _):
        seen.append(trainer.current_iter)
        if seen == [1]:
            torch.save(trainer.state_dict(), "early.pth")
        elif seen == [1, 2]:
            trainer.load_state_dict(torch.load("early.pth", weights_only=False))

    return outcome(trained, task.fit(trained, 3, workers=1, callbacks=[task.On(iter_end=rewind)])), seen
