"""A small task in plain Qlib: hold a stock when its signal is up, short it when down, stay out when flat."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.interpreter import spaces  # whichever family this Qlib uses
from qlib.rl.order_execution import PPO
from qlib.rl.trainer import backtest, train
from qlib.rl.utils import LogWriter

from qlib_rl_compat.tracking.progress import ProgressBar

_DAYS = 8


class SignalState(NamedTuple):
    """Today's signal, and whether the last position followed its signal."""

    signal: int
    was_right: bool


class SignalSimulator(Simulator):
    """An episode of days, each with a random signal of -1, 0 or 1."""

    def __init__(self, seed: int) -> None:
        self._signals = np.random.default_rng(seed).integers(-1, 2, _DAYS + 1)
        self._day, self._was_right = 0, False

    def step(self, position: int) -> None:
        self._was_right = position == self._signals[self._day]
        self._day += 1

    def get_state(self) -> SignalState:
        return SignalState(int(self._signals[self._day]), bool(self._was_right))

    def done(self) -> bool:
        return self._day == _DAYS


class SignalInterpreter(StateInterpreter):
    """Shows the policy the signal, as a one-hot vector."""

    observation_space = spaces.Box(0, 1, (3,), np.float32)

    def interpret(self, day: SignalState) -> np.ndarray:
        return np.array(np.arange(3) == day.signal + 1, np.float32)


class PositionInterpreter(ActionInterpreter):
    """The three actions are short, flat and long."""

    action_space = spaces.Discrete(3)

    def interpret(self, day: SignalState, action: int) -> int:
        return int(action) - 1


class RightSideReward(Reward):
    """Pays 1 for a position that follows the signal."""

    def reward(self, day: SignalState) -> float:
        return float(day.was_right)


class RewardWriter(LogWriter):
    """Keeps every step's reward."""

    def __init__(self) -> None:
        super().__init__()
        self.rewards: list[float] = []

    def log_step(self, reward: float, contents: object) -> None:
        self.rewards.append(reward)


def _score(policy: PPO) -> float:
    score = RewardWriter()
    backtest(
        SignalSimulator,
        SignalInterpreter(),
        PositionInterpreter(),
        range(1000, 1050),
        policy,
        score,
        RightSideReward(),
        "dummy",
        10,
    )
    return float(np.mean(score.rewards))


def train_and_score(iterations: int = 8, episodes: int = 40, show_progress: bool = True) -> tuple[float, float]:
    """The share of right decisions on held-out episodes, before and after training."""
    torch.manual_seed(0)
    np.random.seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh())
    network.output_dim = 16
    policy = PPO(
        network, SignalInterpreter.observation_space, PositionInterpreter.action_space, lr=0.01, discount_factor=0.0
    )
    before = _score(policy)
    callbacks = [ProgressBar()] if show_progress else []
    train(
        *(SignalSimulator, SignalInterpreter(), PositionInterpreter(), range(1000), policy, RightSideReward()),
        vessel_kwargs={"episode_per_iter": episodes, "update_kwargs": {"batch_size": 64, "repeat": 2}},
        trainer_kwargs={"max_iters": iterations, "finite_env_type": "dummy", "concurrency": 4, "callbacks": callbacks},
    )
    return before, _score(policy)
