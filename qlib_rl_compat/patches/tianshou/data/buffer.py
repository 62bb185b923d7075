"""A later buffer does what 0.4's did wherever a call has 0.4's meaning."""

from __future__ import annotations

from typing import Callable

import numpy as np
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, ReplayBufferManager

from qlib_rl_compat import stack
from qlib_rl_compat.envs.overrides import refuse_overrides
from qlib_rl_compat.patches._changes import applied, assign, wrap
from qlib_rl_compat.patches._upstream import UnknownCodeError
from qlib_rl_compat.patches.tianshou._renamed import keep_old_name
from qlib_rl_compat.patches.tianshou.data import _quick_add
from qlib_rl_compat.policies.generation import means_04
from qlib_rl_compat.provenance import is_library_code

_DEFAULT_SEED = 42
_DEFAULT_STATE = np.random.RandomState(_DEFAULT_SEED).get_state()
_SEEDED_ALREADY = np.random.MT19937(_DEFAULT_SEED)
_RENAMED = {"_index": "_insertion_idx", "_ep_rew": "_ep_return", "_ep_idx": "_ep_start_idx"}


def old_buffers() -> None:
    wrap(ReplayBuffer, "add", _add)
    if not stack.has("buffer_generators"):
        return
    if not _is_default(vars(ReplayBuffer(1)).get("_random_state")):
        raise UnknownCodeError("a ReplayBuffer no longer has a generator with the seed 42 as _random_state")
    wrap(ReplayBuffer, "__init__", _init)
    wrap(ReplayBufferManager, "__init__", _init_manager)
    for cls in (ReplayBuffer, ReplayBufferManager):
        wrap(cls, "sample_indices", _sample_indices)
    assign(ReplayBuffer, "_random_state", _DefaultGenerator())
    for old, new in _RENAMED.items():
        keep_old_name(ReplayBuffer, old, new)


def buffer_numbers() -> None:
    wrap(ReplayBuffer, "add", _add)
    wrap(ReplayBufferManager, "add", _add_to_rings)
    wrap(PrioritizedReplayBuffer, "update_weight", _update_weight)


def quick_buffers() -> None:
    _quick_add.require()
    wrap(ReplayBufferManager, "add", _add_to_rings)


def _add(original: Callable[..., object], self: ReplayBuffer, batch: Batch, *args: object, **kwargs: object) -> object:
    if means_04() and "old_buffers" in applied:
        # 0.4 stores no keys but its own. A stored weight would scale the losses.
        batch = Batch({key: part for key, part in batch.items() if key in self._input_keys})
    is_stacked = (args[0] if args else kwargs.get("buffer_ids")) is not None
    return original(self, _with_wide_rewards(batch, 1 if is_stacked else 0), *args, **kwargs)


def _add_to_rings(
    original: Callable[..., object], self: ReplayBufferManager, batch: Batch, buffer_ids: np.ndarray | None = None
) -> object:
    """For the rows ``buffer_numbers`` and ``quick_buffers``."""
    batch = _with_wide_rewards(batch, 1)
    added = _quick_add.add(self, batch, buffer_ids) if "quick_buffers" in applied else None
    return added or original(self, batch, buffer_ids)


def _with_wide_rewards(batch: Batch, ndim: int) -> Batch:
    """NumPy 1 sums an episode's float32 rewards in float64, if each is a single number: if they have `ndim` axes."""
    rewards = batch.get("rew")
    is_narrow = isinstance(rewards, (np.ndarray, np.floating)) and rewards.dtype.type in (np.float32, np.float16)
    if is_narrow and rewards.ndim == ndim and "buffer_numbers" in applied and means_04():
        return Batch(batch, rew=rewards.astype(np.float64))
    return batch


def _update_weight(
    original: Callable[..., None], self: PrioritizedReplayBuffer, index: np.ndarray, new_weight: np.ndarray
) -> None:
    original(self, index, new_weight)
    if means_04():
        self._max_prio = np.float64(self._max_prio)  # a new step's priority is a power of it


def _init(original: Callable[..., None], self: ReplayBuffer, *args: object, **kwargs: object) -> None:
    if not means_04():
        original(self, *args, **kwargs)
        return
    if "random_seed" in kwargs or len(args) > 5:
        original(self, *args, **kwargs)
    else:  # seeding takes most of the time, and `_DefaultGenerator` does it if it is ever needed
        original(self, *args, **kwargs, random_seed=_SEEDED_ALREADY)
        del self._random_state
    if not isinstance(self, ReplayBufferManager) or "_offset" in vars(self):
        _finish_as_in_04(self)


def _init_manager(original: Callable[..., None], self: ReplayBufferManager, buffer_list: list[ReplayBuffer]) -> None:
    original(self, buffer_list)
    if means_04():
        _finish_as_in_04(self)


def _finish_as_in_04(buffer: ReplayBuffer) -> None:
    refuse_overrides(buffer, ["_add_index"], "Override add.")
    if not is_library_code(buffer.reset):  # 0.4's constructor ends with it
        buffer.reset()


class _DefaultGenerator:
    """The generator of a buffer that has none of its own: NumPy's global one, as in 0.4, or else the release's."""

    def __get__(self, buffer: ReplayBuffer | None, owner: type | None = None) -> object:
        if buffer is None:
            return self
        return np.random if means_04() else _own_generator(buffer)


def _own_generator(buffer: ReplayBuffer) -> np.random.RandomState:
    if "_random_state" not in vars(buffer):
        buffer._random_state = np.random.RandomState(_DEFAULT_SEED)
    return buffer._random_state  # type: ignore[no-any-return]


def _is_default(generator: object) -> bool:
    """Whether it has the release's default seed, and has never been drawn from."""
    if not isinstance(generator, np.random.RandomState):
        return False
    return all(map(np.array_equal, generator.get_state(), _DEFAULT_STATE))


def _sample_indices(original: Callable[..., np.ndarray], self: ReplayBuffer, batch_size: int | None) -> np.ndarray:
    """With 0.4's meaning, a buffer whose seed the user has not chosen draws from NumPy's global generator."""
    if batch_size != 0 and means_04():
        parts = [self, *vars(self).get("buffers", ())]
        seeded = [part for part in parts if "_random_state" in vars(part)]
        if all(_is_default(part._random_state) for part in seeded):  # unpickled, or built with the release's meaning
            for part in seeded:
                del part._random_state
        else:  # the user has chosen a seed, so no part may draw from the global generator
            for part in parts:
                _own_generator(part)
    return original(self, batch_size)
