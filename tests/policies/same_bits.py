"""Programs that end on the same bits under stock Qlib and here. Run as a module, it writes what they give to a file."""

import itertools
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from tianshou.data import PrioritizedVectorReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils import RunningMeanStd
from torch import nn

from tests import scenarios, task
from tests.policies import old_programs, overriding


def plain_layers_as_trunk():
    trunk = nn.Sequential(nn.Linear(5, 6), nn.Tanh())
    trunk.output_dim = 6
    return scenarios.through_trainer(task.make_policy(trunk=trunk))


def running_statistics(normalises=False):
    found = {}
    shapes, counts = [(7,), (7, 2), (12_800,), (70_000, 1)], [0, 70_000]
    for dtype, shape, count in itertools.product(["float16", "float32", "float64", "uint8"], shapes, counts):
        statistics, data = RunningMeanStd(np.float64(0.1)), (np.random.rand(*shape) * 9).astype(dtype)
        statistics.count = count
        norm = statistics.norm if normalises else np.asarray
        results = [norm(data[:2])]
        for part in (data, data[:3]):
            statistics.update(part)
            results += [statistics.mean, statistics.var, norm(data[:2]), norm(data[0])]
        found[f"{dtype} {shape} {count}"] = [f"{each.dtype} {each.tobytes().hex()}" for each in results]
    return nn.Linear(1, 1), found


def normalised_data():
    return running_statistics(normalises=True)


class NarrowRewards(scenarios.OldStyleEnv):
    def step(self, action):
        observation, reward, done, info = super().step(action)
        return observation, np.float32(7.1 * reward + 0.3), done, info


def collected_in(buffer):
    policy, states = old_programs.make_discrete_sac(), itertools.cycle(old_programs.STATES)
    env = DummyVectorEnv([lambda: NarrowRewards(states)] * 2)
    for _ in range(3):
        result = {**old_programs.collect(policy, env, buffer, {"n_episode": 4}), **policy.update(8, buffer)}
    return policy, result


def float32_rewards():
    return collected_in(VectorReplayBuffer(80, 2))


def float32_priorities():
    """A root is exact. Other powers of a float32 array have other last bits from one NumPy release to the next."""
    return collected_in(PrioritizedVectorReplayBuffer(80, 2, alpha=0.5, beta=0.4))


OWN = (plain_layers_as_trunk, running_statistics, normalised_data, float32_rewards, float32_priorities)
PROGRAMS = {**overriding.SCENARIOS, **{program.__name__: program for program in OWN}}


def outcome(name):
    """With torch's own random draws, which are the same on one machine and build."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return scenarios.outcome.__wrapped__(PROGRAMS[name])


if __name__ == "__main__":
    found = {name: outcome(name) for name in PROGRAMS}
    Path(sys.argv[1]).write_text(json.dumps({"torch": torch.__version__, **found}))
