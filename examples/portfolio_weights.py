"""A task of your own on Qlib's data: choose the weights of a small portfolio, with a continuous action.

    python portfolio_weights.py                                  synthetic 5-minute bars, made in ./sample
    python portfolio_weights.py FOLDER day SH600000 SH600009     your Qlib data, its frequency, and the stocks

A decision sees closes up to this bar, trades at its close, and earns the next bar's return less the fee.
Training uses the first 70% of the bars and the score the rest. The sample reverts to its mean; real prices rarely do.
"""

import logging
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import qlib
import torch
from gymnasium import spaces
from qlib.data import D
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.trainer import backtest, train
from qlib.rl.utils import LogWriter
from tianshou.policy import PPOPolicy
from torch import nn
from torch.distributions import Independent, Normal

from qlib_rl_compat import ProgressBar
from qlib_rl_compat.execution import prepare

SIGNALS = ["$close / Mean($close, 48) - 1", "$close / Ref($close, 24) - 1"]
NEXT_RETURN = "Ref($close, -1) / $close - 1"
EPISODE_BARS, FEE = 12, 0.0001


class Market(NamedTuple):
    """The initial state of an episode."""

    signals: np.ndarray  # by bar, stock and signal
    returns: np.ndarray  # by bar and stock

    def between(self, first, stop):
        return Market(self.signals[first:stop], self.returns[first:stop])


class Holdings(NamedTuple):
    signals: np.ndarray
    weights: np.ndarray
    excess_return: float


class Portfolio(Simulator):
    def __init__(self, market):
        self.market, self.bar, self.excess_return = market, 0, 0.0
        stocks = market.returns.shape[1]
        self.weights = np.full(stocks, 1 / stocks)

    def step(self, weights):
        returns = self.market.returns[self.bar]
        fee = FEE * np.abs(weights - self.weights).sum()
        self.excess_return = weights @ returns - fee - returns.mean()
        self.weights = weights * (1 + returns) / (1 + weights @ returns)
        self.bar += 1

    def get_state(self):
        return Holdings(self.market.signals[self.bar], self.weights, self.excess_return)

    def done(self):
        return self.bar == len(self.market.returns) - 1


class Screen(StateInterpreter):
    """A row for each stock: its signals and its weight."""

    def __init__(self, stocks):
        self.shape = stocks, len(SIGNALS) + 1

    @property
    def observation_space(self):
        return spaces.Box(-np.inf, np.inf, self.shape)

    def interpret(self, holdings):
        return np.column_stack([holdings.signals, holdings.weights]).astype(np.float32)


class Weights(ActionInterpreter):
    """A score for each stock becomes weights that are positive and add up to 1."""

    def __init__(self, stocks):
        self.stocks = stocks

    @property
    def action_space(self):
        return spaces.Box(-3, 3, (self.stocks,))

    def interpret(self, holdings, action):
        return np.exp(action) / np.exp(action).sum()


class ExcessReturn(Reward):
    """Over equal weights that pay no fee, in percent."""

    def reward(self, holdings):
        return 100 * holdings.excess_return


def scorer():
    """One small network for all stocks, which is given each one's row."""
    return nn.Sequential(nn.Linear(len(SIGNALS) + 1, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten())


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.log_deviation = scorer(), nn.Parameter(torch.tensor(-1.0))

    def forward(self, obs, state=None, info=None):
        mean = self.scores(torch.as_tensor(obs)).tanh()
        return (mean, self.log_deviation.exp().expand_as(mean)), state


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.values = scorer()

    def forward(self, obs):
        return self.values(torch.as_tensor(obs)).mean(dim=1)


def make_policy(action_space):
    """Qlib's PPO only chooses among discrete actions. The class that it is built on takes any distribution."""
    actor, critic = Actor(), Critic()
    return PPOPolicy(
        actor,
        critic,
        torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.01),
        lambda mean, deviation: Independent(Normal(mean, deviation), 1),
        action_space=action_space,  # the actor's range, -1 to 1, is scaled to this one
        discount_factor=0.0,  # a decision hardly affects the later ones
        deterministic_eval=True,
    )


class Total(LogWriter):
    percent = 0.0

    def log_step(self, reward, contents):
        self.percent += reward


def read_market(folder, frequency, stocks):
    """The bars in which every stock has all its values."""
    qlib.init(provider_uri={frequency: str(folder)}, kernels=1, logging_level=logging.WARNING)
    fields = [*SIGNALS, NEXT_RETURN]
    table = D.features(list(stocks), fields, freq=frequency).unstack("instrument").dropna()
    if len(table) < 10 * EPISODE_BARS or table.shape[1] != len(fields) * len(stocks):
        sys.exit(f"{folder} needs {10 * EPISODE_BARS} bars of frequency {frequency} with a close for each of {stocks}.")
    return Market(np.stack([table[signal] for signal in SIGNALS], axis=-1), table[NEXT_RETURN].to_numpy())


def main(folder=None, frequency="5min", *stocks):
    if folder is None:
        folder, stocks = Path("sample/data/bin"), ["SYN1", "SYN2", "SYN3", "SYN4"]
        if not folder.exists():
            prepare(sample=True, out="sample")
    market = read_market(folder, frequency, stocks)
    split = int(0.7 * len(market.returns))
    market = market._replace(signals=market.signals / market.signals[:split].std(axis=(0, 1)))
    episodes = [market.between(first, first + EPISODE_BARS + 1) for first in range(split - EPISODE_BARS)]

    torch.manual_seed(0)
    np.random.seed(0)
    screen, weights = Screen(len(stocks)), Weights(len(stocks))
    policy = make_policy(weights.action_space)
    train(
        Portfolio,
        screen,
        weights,
        episodes,
        policy,
        ExcessReturn(),
        vessel_kwargs={"episode_per_iter": 128, "update_kwargs": {"batch_size": 256, "repeat": 3}},
        trainer_kwargs={"max_iters": 6, "finite_env_type": "dummy", "concurrency": 32, "callbacks": [ProgressBar()]},
    )

    total, held_out = Total(), market.between(split, None)
    backtest(Portfolio, screen, weights, [held_out], policy, total, ExcessReturn(), "dummy", 1)
    print(f"Return over equal weights, after fees, on {len(held_out.returns)} held-out bars: {total.percent:+.1f}%")
    return total.percent


if __name__ == "__main__":
    main(*sys.argv[1:])
