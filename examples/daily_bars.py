"""Buy, hold or sell one stock on daily bars, with Qlib's PPO.

    python daily_bars.py            synthetic prices, whose trends last long enough to be learnt
    python daily_bars.py bars.csv   your own, oldest first, with a column named close

A decision sees closes up to today, trades at today's close, and earns tomorrow's return less the fee.
Training uses the first 70% of the days and the score the rest. Real prices will rarely be this kind.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from gymnasium import spaces
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution import PPO
from qlib.rl.trainer import backtest, train
from qlib.rl.utils import LogWriter

from qlib_rl_compat import ProgressBar

LOOKBACK, EPISODE_DAYS, FEE = 10, 20, 0.001
SELL, HOLD, BUY = range(3)


class Account(NamedTuple):
    recent_returns: np.ndarray
    invested: bool
    profit: float


class Trader(Simulator):
    """The initial state is a stretch of daily log returns, of which the first LOOKBACK are history."""

    def __init__(self, returns):
        self.returns, self.today = returns, LOOKBACK
        self.invested, self.profit = False, 0.0

    def step(self, decision):
        wanted = self.invested if decision == HOLD else decision == BUY
        self.profit = wanted * self.returns[self.today] - FEE * (wanted != self.invested)
        self.invested = wanted
        self.today += 1

    def get_state(self):
        return Account(self.returns[self.today - LOOKBACK : self.today], self.invested, self.profit)

    def done(self):
        return self.today == len(self.returns)


class Chart(StateInterpreter):
    observation_space = spaces.Box(-np.inf, np.inf, (LOOKBACK + 1,))

    def interpret(self, account):
        return np.append(100 * account.recent_returns, account.invested).astype(np.float32)


class Decision(ActionInterpreter):
    action_space = spaces.Discrete(3)

    def interpret(self, account, action):
        return int(action)


class Profit(Reward):
    def reward(self, account):
        return 100 * account.profit


class Total(LogWriter):
    percent = 0.0

    def log_step(self, reward, contents):
        self.percent += reward


def synthetic_returns(days=3000):
    generator = np.random.default_rng(0)
    trend = np.cumprod(np.where(generator.random(days) < 0.04, -1, 1))
    return 0.005 * trend + generator.normal(0, 0.01, days)


def read_returns(path):
    table = pd.read_csv(path).rename(columns=lambda name: name.strip().lower())
    closes = pd.to_numeric(table.get("close", pd.Series(dtype=float)), errors="coerce")
    if len(closes) < 100 or not (closes > 0).all():
        sys.exit(f"{path} needs a column named close, with at least 100 prices that are all above zero.")
    return np.diff(np.log(closes.to_numpy()))


def main(path=None):
    returns = synthetic_returns() if path is None else read_returns(path)
    split, span = int(0.7 * len(returns)), LOOKBACK + EPISODE_DAYS
    episodes = [returns[start : start + span] for start in range(split - span)]

    torch.manual_seed(0)
    np.random.seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(LOOKBACK + 1, 16), torch.nn.Tanh())
    network.output_dim = 16
    policy = PPO(network, Chart.observation_space, Decision.action_space, lr=0.01, discount_factor=0.5)
    train(
        Trader,
        Chart(),
        Decision(),
        episodes,
        policy,
        Profit(),
        vessel_kwargs={"episode_per_iter": 64, "update_kwargs": {"batch_size": 256, "repeat": 3}},
        trainer_kwargs={"max_iters": 6, "finite_env_type": "dummy", "concurrency": 32, "callbacks": [ProgressBar()]},
    )

    total, holding = Total(), 100 * (returns[split:].sum() - FEE)
    backtest(Trader, Chart(), Decision(), [returns[split - LOOKBACK :]], policy, total, Profit(), "dummy", 1)
    print(f"Log return on {len(returns) - split} held-out days of {path or 'synthetic prices'}:")
    print(f"  policy        {total.percent:+.1f}%\n  buy and hold  {holding:+.1f}%")
    return total.percent, holding


if __name__ == "__main__":
    main(*sys.argv[1:])
