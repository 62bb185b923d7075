"""What every library shares in the benchmark of a user's own task: the market, the networks and the amounts of work."""

from typing import NamedTuple

import numpy as np
from torch import nn

SPENDING_STEPS, BARS, LOOKBACK = 10, 50, 16
_shocks = np.random.RandomState(0).standard_normal((512, LOOKBACK + BARS + 1))
MOVES = _shocks[:, 1:] + _shocks[:, :-1] / 2
"""By day and bar. Each move says something of the next."""


def gain(day, bar, held, wanted):
    """Of holding `wanted` for a bar, after a fee on the trade. For numbers or arrays."""
    return wanted * MOVES[day, LOOKBACK + bar] - 0.05 * abs(wanted - held)


def market_view(days, bars, held):
    """For each episode: the share of the day gone, the position, and the latest moves."""
    moves = MOVES[days[:, None], bars[:, None] + np.arange(LOOKBACK)]
    return np.column_stack([bars / BARS, held, moves]).astype(np.float32)


class Size(NamedTuple):
    steps: int
    layers: tuple
    activation: type
    actions: int
    lr: float
    repeat: int
    least_episodes: int
    minibatch: int
    """0 for a quarter of the number of episodes, which gives the many small minibatches of Qlib's notebook."""

    def episodes(self, envs):
        return max(self.least_episodes, envs, min(4 * envs, 64))

    def batch(self, envs):
        return self.minibatch or self.episodes(envs) // 4


SIZES = {
    "notebook": Size(SPENDING_STEPS, (1, 16, 8), nn.ReLU, 11, 1e-2, 5, 64, 0),
    "trading": Size(BARS, (LOOKBACK + 2, 64, 64), nn.Tanh, 3, 1e-3, 4, 10, 256),
}


def perceptron(size):
    pairs = zip(size.layers, size.layers[1:])
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), size.activation())))
