"""A user's own Collector: on any of tianshou's vector envs, with a preprocess_fn and a policy that uses its Batch."""

import contextlib
import itertools

import numpy as np
import torch
from qlib.rl.utils import vectorize_env
from qlib.rl.utils.finite_env import FiniteVectorEnv
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv
from tianshou.env.worker import DummyEnvWorker, SubprocEnvWorker
from tianshou.policy import BasePolicy

from tests import task

from gym import spaces  # isort: skip

VECTOR_ENVS = {
    "finite": lambda makers: vectorize_env(makers[0], "dummy", len(makers), []),
    "own worker": lambda makers: FiniteVectorEnv([], makers, worker_fn=DummyEnvWorker),
    "own process": lambda makers: FiniteVectorEnv([], makers, worker_fn=SubprocEnvWorker),
    "plain dummy": DummyVectorEnv,
    "plain subproc": SubprocVectorEnv,
    "plain shmem": ShmemVectorEnv,
}
HABITS = ("reads the last step", "reads the infos", "counts in its state", "converts in place", "stores a value")


class Policy(BasePolicy):
    def __init__(self, habits):
        super().__init__()
        self.habits = habits

    def forward(self, batch, state=None, **kwargs):
        own = Batch(obs=np.array(getattr(batch.obs, "x", batch.obs)))
        if "converts in place" in self.habits:
            own.to_torch(dtype=torch.float64)
            own.obs = own.obs.flip(1)
            own.to_numpy()
        result = Batch(act=own.obs[:, :3].argmax(1) + np.random.randint(2, size=len(own)))
        if "reads the last step" in self.habits and not isinstance(batch.rew, Batch):
            result.act += batch.act + batch.done + (batch.rew > 0)
        if "reads the infos" in self.habits and not batch.info.is_empty():
            result.act += batch.info.log.number[:, 1].astype(int)
        if "counts in its state" in self.habits:
            result.state = Batch(count=np.ones(len(own), int) + (0 if Batch(state).is_empty() else state.count))
            result.act += result.state.count
        if "stores a value" in self.habits:
            result.policy = Batch(value=own.obs.sum(1))
        result.act %= 3
        return result

    def learn(self, batch, **kwargs):
        return {}


def preprocessor(program, calls):
    changes = [name for name in ("rewards", "observations", "policy") if program.chance(f"changes {name}", 0.5)]
    container = program.pick("preprocess_fn returns", {"Batch": Batch, "dict": dict})

    def preprocess(obs=None, obs_next=None, rew=None, done=None, info=None, policy=None, env_id=None):
        calls.append(f"{'reset' if info is None else 'step'} {list(map(int, env_id))}")
        changed = {}
        if "observations" in changes:
            key, value = ("obs", obs) if rew is None else ("obs_next", obs_next)
            changed[key] = Batch(value=value).value * 0.5
        if rew is not None and "rewards" in changes:
            changed["rew"] = rew * 2 - done
        if rew is not None and "policy" in changes:
            policy.worker = env_id
        return container(changed)

    return preprocess


def run(program):
    states, observer, calls = task.games(5, lambda number: 1 + number % 3), task.Observer(), []
    if program.chance("dict observation", 0.4):
        observer = task.Observer(spaces.Dict({"x": observer.observation_space}), lambda s: {"x": task.features(s)})
    makers = [
        lambda first=first: task.make_env(itertools.cycle(states[first:]), observer=observer)
        for first in range(program.pick("workers", [1, 2, 3]))
    ]
    # In shared memory, stock's dict observations are views that the next step overwrites.
    kinds = {
        name: make
        for name, make in VECTOR_ENVS.items()
        if name != "plain shmem" or not program.choices["dict observation"]
    }
    env = program.pick("vector env", kinds)(makers)
    policy, buffer = Policy([each for each in HABITS if program.chance(each, 0.5)]), VectorReplayBuffer(120, len(env))
    with getattr(env, "collector_guard", contextlib.nullcontext)():
        collector = Collector(
            policy, env, buffer, preprocessor(program, calls) if program.chance("preprocess", 0.6) else None
        )
        for turn in range(3):
            amount = program.pick(f"amount {turn}", {"episodes": {"n_episode": 4}, "steps": {"n_step": 6}})
            program.note(f"collect {turn}", collector.collect(**amount))
    env.close()
    rows = buffer[:]
    program.note("buffer", {key: rows[key] for key in ("obs", "act", "rew", "done", "obs_next", "policy")})
    program.note("a sample", buffer.sample(5)[1])
    program.note("calls of preprocess_fn", calls)
