"""tianshou 0.4's own policy classes on its own networks, in Qlib's Trainer."""

import torch
from tianshou import policy as policies
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, VectorReplayBuffer

from tests import task
from tests.judge.variations import algorithms
from tests.judge.variations.algorithms import on_policy, q_learning

OVERRIDABLE = ("forward", "process_fn", "learn", "_target_q", "sync_weight", "exploration_noise", "compute_q_value")


def watching(cls, name, calls):
    """A subclass that notes how one method is called."""

    def method(self, *args, **kwargs):
        calls.append(f"{kwargs.get('model')} {kwargs.get('input')}" if name == "forward" else name)
        return getattr(cls, name)(self, *args, **kwargs)

    return type("Own", (cls,), {name: method})


class Replaying(task.InOrder):
    """Keeps its buffer from one iteration to the next."""

    buffer = None

    def train(self, vector_env):
        self.policy.train()
        with vector_env.collector_guard():
            Collector(self.policy, vector_env, self.buffer, exploration_noise=True).collect(n_episode=3)
            self.result = [self.policy.update(6, self.buffer) for _ in range(2)][-1]


def run(program):
    name = program.pick("algorithm", list(algorithms.ALL))
    build, chooser, calls = algorithms.ALL[name], algorithms.chooser(program, name), []
    parts, options = build(program, name)
    settings = {key: program.pick(key, values) for key, values in options.items()}
    cls, watched = getattr(policies, f"{name}Policy"), program.pick("overridden", [None, *OVERRIDABLE])
    if watched and hasattr(cls, watched):
        cls = watching(cls, watched, calls)
    positions = [parts.pop(key) for key in list(parts)] if program.chance("policy by position", 0.6) else []
    policy = cls(*positions, **parts, **settings, action_space=chooser.action_space)
    if build is q_learning:
        policy.set_eps(0.3)
    replay = "none" if build is on_policy else program.pick("replay", ["none", "kept", "prioritised"])
    vessel = task.make_vessel(
        policy,
        task.games(5, lambda number: 2 + number % 3),
        task.InOrder if replay == "none" else Replaying,
        action_interpreter=chooser,
        update_kwargs={"batch_size": 8, "repeat": 1} if build is on_policy else {},
    )
    vessel.buffer = (
        PrioritizedVectorReplayBuffer(40, 1, alpha=0.6, beta=0.4)
        if replay == "prioritised"
        else VectorReplayBuffer(20, 1)
    )
    with task.portable_draws():
        trainer = task.fit(vessel, 3, workers=1, val_every_n_iters=3)
    program.note("weights", dict(policy.state_dict()))
    program.note("losses", {key: torch.tensor(value) for key, value in vessel.result.items() if "loss" in key})
    program.note("keys of the result", sorted(vessel.result))
    program.note("validation reward", trainer.metrics["val/reward"])
    program.note("calls", calls)
