"""tianshou's collectors on plain vector envs, with each of their options, buffers and methods."""

import functools

import numpy as np
import torch
from qlib.rl.utils import vectorize_env
from qlib.rl.utils.finite_env import FiniteDummyVectorEnv
from tianshou import data
from tianshou.data import AsyncCollector, Batch, Collector
from tianshou.env import DummyVectorEnv, VectorEnvNormObs, VectorEnvWrapper
from tianshou.policy import BasePolicy

from tests.judge.variations import gym_envs, handling
from tests.judge.variations.gym_envs import NewCounter, OldCounter, makers, qlib_env

PROTOCOLS = {"Qlib": qlib_env, "old": OldCounter, "new": NewCounter}
STATES = {
    "none": None,
    "tensor": lambda rows: torch.zeros(rows, 1),
    "array": lambda rows: np.zeros((rows, 1)),
    "batch": lambda rows: Batch(count=np.zeros((rows, 1))),
}
BUFFERS = {
    "vector": lambda: data.VectorReplayBuffer(60, 2),
    "default": lambda: None,
    "stacked": lambda: data.VectorReplayBuffer(60, 3, stack_num=2, ignore_obs_next=True),
    "small": lambda: data.VectorReplayBuffer(4, 2),
    "cached": lambda: data.CachedReplayBuffer(data.ReplayBuffer(40), 2, 5),
    "prioritised": lambda: data.PrioritizedVectorReplayBuffer(60, 2, alpha=0.5, beta=0.5),
}
METHODS = ["collect", "reset", "reset_env", "reset_stat", "reset_buffer", "_reset_state", "_reset_env_with_ids"]
METHODS += ["_assign_buffer"]
FINITE_METHODS = ["reset", "step", "collector_guard", "_postproc_env_obs", "_reset_alive_envs", "_set_default_obs"]
COLUMNS = ("obs", "act", "rew", "terminated", "truncated", "done", "obs_next", "policy")


class Counting(BasePolicy):
    """Acts on the number of steps since its state was cleared, and stores whether gradients were on."""

    def __init__(self, first_state=None):
        super().__init__()
        self.first_state = first_state

    def forward(self, batch, state=None, **kwargs):
        rows, stored = len(batch.obs), Batch(gradients=np.full(len(batch.obs), torch.is_grad_enabled()))
        if self.first_state is None:
            return Batch(act=np.random.randint(3, size=rows), policy=stored)
        state = (self.first_state(rows) if state is None else state) + 1
        counts = np.asarray(state.count if isinstance(state, Batch) else state)
        return Batch(act=counts[:, 0].astype(int) % 3, state=state, policy=stored)

    def exploration_noise(self, act, batch):
        return (act + np.random.randint(2, size=len(act))) % 3

    def learn(self, batch, **kwargs):
        return {}


class Telling(VectorEnvWrapper):
    """Notes which environments it is asked to reset."""

    def __init__(self, venv):
        super().__init__(venv)
        self.asked = []

    def reset(self, id=None, **kwargs):
        self.asked.append(str(None if id is None else list(map(int, id))))
        return self.venv.reset(id, **kwargs)


def halving(obs=None, obs_next=None, rew=None, **others):
    return Batch(obs=obs / 2) if rew is None else Batch(obs_next=obs_next / 2, rew=rew + 1)


def run(program):
    calls = {}
    for protocol, make in PROTOCOLS.items():
        uses = {**options(program, protocol, make), **methods(make), **wrappers(make)}
        calls.update({f"{protocol}/{name}": use for name, use in uses.items()})
    calls.update({f"override of {name}": functools.partial(overridden, name) for name in METHODS})
    calls.update({f"finite env's override of {name}": functools.partial(own_finite, name) for name in FINITE_METHODS})
    calls.update({"reset options": reset_options, "render": rendered, "nested observations": nested})
    handling.attempt_all(program, calls)
    program.note_error("no amount", lambda: collector(qlib_env).collect())


def collector(make, cls=Collector, state=None, wrap=lambda venv: venv, **options):
    venv = wrap(DummyVectorEnv(makers(make, 2)))
    return cls(Counting(state), venv, **{"buffer": BUFFERS["vector"](), **options})


def collected(collector, amounts=({"n_step": 2}, {"n_step": 5}, {"n_episode": 3}, {"n_episode": 1}), **options):
    results = [collector.collect(**amount, **options) for amount in amounts]
    rows, counts = collector.buffer[:], [collector.collect_step, collector.collect_episode]
    return {"results": results, "rows": {key: rows[key] for key in COLUMNS}, "counts": counts}


def options(program, protocol, make):
    buffer, noise = program.pick(f"buffer for {protocol}", BUFFERS), program.chance(f"noise for {protocol}", 0.5)
    preprocess = program.pick(f"preprocess_fn for {protocol}", {"none": None, "halving": halving})
    chosen = {"exploration_noise": noise, "preprocess_fn": preprocess}

    def at_random(cls):
        made = collector(make, cls)
        for place, space in enumerate(made.env.action_space):
            space.seed(place)
        return collected(made, random=True)

    return {
        "buffer": lambda: collected(collector(make, buffer=buffer(), **chosen)),
        "preprocess_fn": lambda: collected(collector(make, preprocess_fn=halving)),
        **{f"state as {name}": lambda s=s: collected(collector(make, state=s)) for name, s in STATES.items() if s},
        "gradients": lambda: collected(collector(make), no_grad=False),
        "at random": lambda: at_random(Collector),
        "single env": lambda: collected(Collector(Counting(), make(), data.ReplayBuffer(30))),
        "asynchronous/options": lambda: collected(collector(make, AsyncCollector, STATES["array"], **chosen)),
        "asynchronous/gradients": lambda: collected(collector(make, AsyncCollector), no_grad=False),
        "asynchronous/at random": lambda: at_random(AsyncCollector),
    }


def methods(make):
    def between(call):
        made = collector(make)
        made.collect(n_step=6)
        call(made)
        return collected(made, [{"n_step": 6}])

    def replace_policy(made):
        made.policy = Counting(STATES["array"])

    calls = {
        "reset": lambda made: made.reset(),
        "reset but the buffer": lambda made: made.reset(False),
        "reset_env": lambda made: made.reset_env(),
        "reset_stat": lambda made: made.reset_stat(),
        "reset_buffer": lambda made: made.reset_buffer(),
        "reset_buffer with statistics": lambda made: made.reset_buffer(keep_statistics=True),
        "another policy": replace_policy,
    }
    return {name: functools.partial(between, call) for name, call in calls.items()}


def wrappers(make):
    def told():
        made = collector(make, wrap=Telling)
        return collected(made), made.env.asked

    def told_when_finite():
        venv = vectorize_env(make, "dummy", 2, [])
        with venv.collector_guard():
            made = Collector(Counting(), Telling(venv), BUFFERS["vector"]())
            return collected(made), made.env.asked

    calls = {"own wrapper": told, "normalised": lambda: collected(collector(make, wrap=VectorEnvNormObs))}
    return {**calls, "own wrapper of a finite env": told_when_finite} if make is qlib_env else calls


def overridden(name):
    calls = []
    made = collector(qlib_env, handling.overriding(Collector, name, calls), STATES["array"])
    collected(made)
    made.reset()
    return calls


def own_finite(name):
    calls = []
    venv = handling.overriding(FiniteDummyVectorEnv, name, calls)([], makers(qlib_env, 2))
    with venv.collector_guard():
        return collected(Collector(Counting(), venv, BUFFERS["vector"]()))["results"], sorted(set(calls))


def reset_options():
    made = collector(NewCounter)
    made.reset(gym_reset_kwargs={"seed": 3})
    return collected(made, gym_reset_kwargs={"options": {"start": 5}})


def rendered():
    made = collector(NewCounter)
    made.collect(n_step=4, render=1e-6)
    return made.env.get_env_attr("frames")


def nested():
    made = collector(gym_envs.Nested)
    return collected(made), made.buffer[:].info
