"""The order in which a run in a project of format 1 meets its orders. Its results depend on it."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Iterator

import numpy as np
import torch
from qlib.rl.trainer import TrainingVessel

if TYPE_CHECKING:
    from qlib.backtest import Order


def _draw_seed() -> int:
    return int(torch.randint(2**62, ()))


class Format1Vessel(TrainingVessel):
    """Later projects take Qlib's order, and so train the same weights as Qlib's own command."""

    def train_seed_iterator(self) -> Iterator[Order]:
        orders, seed = self.train_initial_states, _draw_seed()
        laps = itertools.count() if len(orders) else ()
        shuffles = (np.random.default_rng([seed, lap]).permutation(len(orders)).tolist() for lap in laps)
        return map(orders.__getitem__, itertools.chain.from_iterable(shuffles))

    def val_seed_iterator(self) -> Iterator[Order]:
        _draw_seed()  # unused, but it moves the generator that the policy samples from
        return map(self.val_initial_states.__getitem__, range(len(self.val_initial_states)))
