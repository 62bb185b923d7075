"""From NumPy 1.24 on, the generator of gym 0.22 to 0.25 cannot be rebuilt, so a used space cannot be copied."""

from __future__ import annotations

import numpy as np
from gym.utils import seeding

from qlib_rl_compat.patches._changes import assign
from qlib_rl_compat.patches._upstream import require


def gym_generator() -> None:
    def reduce(self: np.random.Generator) -> tuple[type, tuple[np.random.BitGenerator]]:
        return type(self), (self.bit_generator,)

    assign(require(seeding, "RandomNumberGenerator"), "__reduce__", reduce)
