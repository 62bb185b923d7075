"""From 1.2 on, a 0.4-style policy's buffer still samples from NumPy's global generator."""

from __future__ import annotations

from typing import Callable

import numpy as np
from tianshou.data import ReplayBuffer, ReplayBufferManager

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.tianshou.data import collector
from qlib_rl_compat.policies.acting import is_classic
from qlib_rl_compat.policies.callers import running_policy
from qlib_rl_compat.policies.classic import sampling_globally

_DEFAULT_STATE = np.random.RandomState(42).get_state()


def global_sampling() -> None:
    wrap(ReplayBuffer, "sample_indices", _sample_indices)
    wrap(ReplayBufferManager, "sample_indices", _sample_indices)


def _has_default_generator(buffer: ReplayBuffer) -> bool:
    generator = vars(buffer).get("_random_state")
    return isinstance(generator, np.random.RandomState) and all(
        map(np.array_equal, generator.get_state(), _DEFAULT_STATE)
    )


def _sample_indices(original: Callable[..., np.ndarray], self: ReplayBuffer, batch_size: int | None) -> np.ndarray:
    if batch_size != 0 and all(map(_has_default_generator, (self, *vars(self).get("buffers", ())))):
        policy = running_policy()
        if self in collector.old_buffers if policy is None else is_classic(policy):
            with sampling_globally(self):
                return original(self, batch_size)
    return original(self, batch_size)
