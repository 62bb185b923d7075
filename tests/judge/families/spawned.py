"""A worker started by `spawn`, in which a simulator uses tianshou's data as 0.4 meant it."""

import itertools
import multiprocessing

import numpy as np
import torch
from qlib.rl.utils import vectorize_env
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import SubprocVectorEnv

from tests import task

VECTOR_ENVS = {
    "finite": lambda make: vectorize_env(make, "subproc", 1, []),
    "finite, shared memory": lambda make: vectorize_env(make, "shmem", 1, []),
    "plain": lambda make: SubprocVectorEnv([make]),
}


class Remembering(task.Lamps):
    def __init__(self, game):
        super().__init__(game)
        self.memory = ReplayBuffer(9)
        np.random.seed(game.number)

    def step(self, action):
        super().step(action)
        self.memory.add(Batch(obs=self.steps, act=action, rew=0, terminated=False, truncated=False))
        recalled = Batch(obs=self.memory.sample(9)[0].obs)
        recalled.to_torch(torch.float64)
        self.env.logger.add_scalar("recalled", recalled.obs.square().sum())
        self.env.logger.add_scalar("equal", Batch(a=[1]) == Batch(a=[1]))


def make_env():
    return task.make_env(itertools.cycle(task.games(4)), Remembering)


def run(program):
    multiprocessing.set_start_method("spawn", force=True)
    venv, policy = program.pick("vector env", VECTOR_ENVS)(make_env), task.make_policy(weight_decay=0.01)
    with task.portable_draws():
        collector = Collector(policy, venv, VectorReplayBuffer(40, 1))
        program.note("collected", collector.collect(n_episode=4))
        policy.update(0, collector.buffer, batch_size=12, repeat=1)
    venv.close()
    logs = collector.buffer[:].info.log
    program.note("logs", {name: logs[name][:, 1].astype(float) for name in ("recalled", "equal")})
    program.note("weights", task.weights(policy))
