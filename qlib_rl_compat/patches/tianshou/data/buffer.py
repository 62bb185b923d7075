"""A later buffer does what 0.4's did wherever a call has 0.4's meaning."""

from __future__ import annotations

from typing import Callable

import numpy as np
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, ReplayBufferManager

from qlib_rl_compat import stack
from qlib_rl_compat.envs.overrides import refuse_overrides
from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches.tianshou._renamed import keep_old_name
from qlib_rl_compat.policies.classic import sampling_globally
from qlib_rl_compat.policies.generation import means_04
from qlib_rl_compat.provenance import is_library_code

_DEFAULT_STATE = np.random.RandomState(42).get_state()
_RENAMED = {"_index": "_insertion_idx", "_ep_rew": "_ep_return", "_ep_idx": "_ep_start_idx"}


def old_buffers() -> None:
    wrap(ReplayBuffer, "add", _add)
    if not stack.has("buffer_generators"):
        return
    for cls in (ReplayBuffer, ReplayBufferManager):
        wrap(cls, "__init__", _init)
        wrap(cls, "sample_indices", _sample_indices)
    for old, new in _RENAMED.items():
        keep_old_name(ReplayBuffer, old, new)


def buffer_numbers() -> None:
    wrap(ReplayBuffer, "add", _add)
    wrap(ReplayBufferManager, "add", _add_to_rings)
    wrap(PrioritizedReplayBuffer, "update_weight", _update_weight)


def _add(original: Callable[..., object], self: ReplayBuffer, batch: Batch, *args: object, **kwargs: object) -> object:
    if means_04() and "old_buffers" in applied:
        # 0.4 stores no keys but its own. A stored weight would scale the losses.
        batch = Batch({key: part for key, part in batch.items() if key in self._input_keys})
    is_stacked = (args[0] if args else kwargs.get("buffer_ids")) is not None
    return original(self, _with_wide_rewards(batch, 1 if is_stacked else 0), *args, **kwargs)


def _add_to_rings(
    original: Callable[..., object], self: ReplayBufferManager, batch: Batch, buffer_ids: np.ndarray | None = None
) -> object:
    return original(self, _with_wide_rewards(batch, 1), buffer_ids)


def _with_wide_rewards(batch: Batch, ndim: int) -> Batch:
    """NumPy 1 sums an episode's float32 rewards in float64, if each is a single number: if they have `ndim` axes."""
    rewards = batch.get("rew")
    is_narrow = getattr(rewards, "dtype", None) in (np.float32, np.float16) and rewards.ndim == ndim
    if is_narrow and "buffer_numbers" in applied and means_04():
        return Batch(batch, rew=rewards.astype(np.float64))
    return batch


def _update_weight(
    original: Callable[..., None], self: PrioritizedReplayBuffer, index: np.ndarray, new_weight: np.ndarray
) -> None:
    original(self, index, new_weight)
    if means_04():
        self._max_prio = np.float64(self._max_prio)  # a new step's priority is a power of it


def _init(original: Callable[..., None], self: ReplayBuffer, *args: object, **kwargs: object) -> None:
    original(self, *args, **kwargs)
    is_whole = not isinstance(self, ReplayBufferManager) or "_offset" in vars(self)
    if means_04() and is_whole:
        refuse_overrides(self, ["_add_index"], "Override add.")
        if not is_library_code(self.reset):  # 0.4's constructor ends with it
            self.reset()


def _has_default_generator(buffer: ReplayBuffer) -> bool:
    generator = vars(buffer).get("_random_state")
    return isinstance(generator, np.random.RandomState) and all(
        map(np.array_equal, generator.get_state(), _DEFAULT_STATE)
    )


def _sample_indices(original: Callable[..., np.ndarray], self: ReplayBuffer, batch_size: int | None) -> np.ndarray:
    if batch_size != 0 and means_04() and all(map(_has_default_generator, (self, *vars(self).get("buffers", ())))):
        with sampling_globally(self):
            return original(self, batch_size)
    return original(self, batch_size)
