"""Learn a continuous action, which Qlib's own PPO cannot do, with tianshou's SAC. Needs tianshou 1.0 or later.

Each day a book has a new exposure to the market, and the agent chooses how much of it to hedge.
"""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.trainer import backtest, train
from qlib.rl.utils import LogWriter
from torch import nn

DAYS = 5


class Book(NamedTuple):
    exposure: float
    left_unhedged: float


class Desk(Simulator):
    def __init__(self, seed):
        self.exposures = np.random.default_rng(seed).uniform(-1, 1, DAYS + 1)
        self.day, self.left_unhedged = 0, 0.0

    def step(self, hedge):
        self.left_unhedged = self.exposures[self.day] + hedge
        self.day += 1

    def get_state(self):
        return Book(self.exposures[self.day], self.left_unhedged)

    def done(self):
        return self.day == DAYS


class Exposure(StateInterpreter):
    observation_space = spaces.Box(-1, 1, (1,))

    def interpret(self, book):
        return np.array([book.exposure], np.float32)


class Hedge(ActionInterpreter):
    action_space = spaces.Box(-1.5, 1.5, (1,))

    def interpret(self, book, action):
        return action.item()


class SmallRisk(Reward):
    def reward(self, book):
        return -abs(book.left_unhedged)


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, outputs))


class Actor(nn.Module):
    max_action = 1.0  # tianshou 1.x reads this

    def __init__(self):
        super().__init__()
        self.layers = network(1, 2)

    def forward(self, obs, state=None, info=None):
        mean, log_deviation = self.layers(torch.as_tensor(obs)).chunk(2, dim=-1)
        return (mean, log_deviation.clamp(-5, 1).exp()), state


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network(2, 1)

    def forward(self, obs, act, info=None):
        return self.layers(torch.cat([torch.as_tensor(obs), torch.as_tensor(act)], dim=-1))


def make_sac():
    """A native tianshou object: Qlib's train() and backtest() take it as it is."""
    actor, critic, settings = Actor(), Critic(), {"gamma": 0.0, "alpha": 0.02}
    try:
        from tianshou.algorithm.modelfree.sac import SAC, SACPolicy
        from tianshou.algorithm.optim import AdamOptimizerFactory
    except ImportError:  # tianshou 1.x
        from tianshou.policy import SACPolicy

        optimizers = {"actor_optim": torch.optim.Adam(actor.parameters(), 0.01)}
        optimizers["critic_optim"] = torch.optim.Adam(critic.parameters(), 0.01)
        return SACPolicy(actor=actor, critic=critic, action_space=Hedge.action_space, **optimizers, **settings)
    policy, adam = SACPolicy(actor=actor, action_space=Hedge.action_space), AdamOptimizerFactory(lr=0.01)
    return SAC(policy=policy, policy_optim=adam, critic=critic, critic_optim=adam, **settings)


class Risks(LogWriter):
    def __init__(self):
        super().__init__()
        self.risks = []

    def log_step(self, reward, contents):
        self.risks.append(-reward)


def mean_risk(policy):
    writer = Risks()
    backtest(Desk, Exposure(), Hedge(), range(1000, 1040), policy, writer, SmallRisk(), "dummy", 8)
    return np.mean(writer.risks)


def main():
    torch.manual_seed(0)
    np.random.seed(0)
    sac = make_sac()
    before = mean_risk(sac)
    train(
        Desk,
        Exposure(),
        Hedge(),
        range(1000),
        sac,
        SmallRisk(),
        # An off-policy algorithm takes `repeat` gradient steps, each on a sample of `batch_size`.
        vessel_kwargs={"episode_per_iter": 40, "update_kwargs": {"batch_size": 64, "repeat": 40}},
        trainer_kwargs={"max_iters": 6, "finite_env_type": "dummy", "concurrency": 8},
    )
    after = mean_risk(sac)
    print(f"Exposure left unhedged on held-out days: {before:.3f} before training, {after:.3f} after.")
    return before, after


if __name__ == "__main__":
    main()
