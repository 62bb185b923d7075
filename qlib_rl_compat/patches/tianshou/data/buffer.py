"""A buffer does what 0.4's did wherever a call has 0.4's meaning, and a vector buffer adds a step sooner."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer, ReplayBufferManager

from qlib_rl_compat import stack
from qlib_rl_compat.envs.errors import refuse_overrides
from qlib_rl_compat.patches._changes import applied, assign, wrap
from qlib_rl_compat.patches._upstream import UnknownCodeError, Untouched, require_known
from qlib_rl_compat.patches.tianshou._meaning import keep_old_name
from qlib_rl_compat.policies.generation import means_04
from qlib_rl_compat.provenance import is_library_code

_DEFAULT_SEED = 42
_DEFAULT_STATE = np.random.RandomState(_DEFAULT_SEED).get_state()
_SEEDED_ALREADY = np.random.MT19937(_DEFAULT_SEED)
_RENAMED = {"_index": "_insertion_idx", "_ep_rew": "_ep_return", "_ep_idx": "_ep_start_idx"}
_HAS_NEW_NAMES = stack.has("buffer_generators")
_COUNT = "_update_state_pre_add" if _HAS_NEW_NAMES else "_add_index"
_NEXT_ROW, _RETURN, _FIRST_ROW = (
    ("_insertion_idx", "_ep_return", "_ep_start_idx") if _HAS_NEW_NAMES else ("_index", "_ep_rew", "_ep_idx")
)
_RINGS = Untouched(ReplayBuffer, _COUNT, "__len__", "__setattr__")
_REQUIRED_KEYS = {"obs", "act", "rew", "terminated", "truncated"}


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
    require_known(ReplayBufferManager, "add")
    _RINGS.require()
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
    added = _quick_add(self, batch, buffer_ids) if "quick_buffers" in applied else None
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


def _quick_add(
    buffer: ReplayBufferManager, batch: Batch, buffer_ids: np.ndarray | None
) -> tuple[np.ndarray, ...] | None:
    """Do what ``ReplayBufferManager.add`` does, if every array is allocated and each ring's reward is one number.

    A ring is one environment's part of a vector buffer. tianshou has each count for itself, through methods that take
    ten times as long as the counting does.

    Returns:
        Its result: rows, returns, lengths and first rows. None if the step is unusual, and then nothing was counted.
    """
    if type(buffer_ids) is not np.ndarray:
        return None
    step = _step_to_store(buffer, batch, buffer_ids)
    if step is None:
        return None
    rings = _plain_rings(buffer, buffer_ids)
    if rings is None:
        return None
    offsets = buffer._offset[buffer_ids]
    rows = offsets + [ring[_NEXT_ROW] for ring in rings]
    first_rows = offsets + [ring[_FIRST_ROW] for ring in rings]
    try:
        buffer._meta[rows] = step
    except ValueError:  # a new key, for which tianshou allocates
        return None
    returns, lengths = _count(rings, step.rew, step.done)
    buffer.last_index[buffer_ids] = rows
    buffer._lengths[buffer_ids] = [ring["_size"] for ring in rings]
    return rows, returns, lengths, first_rows


def _step_to_store(buffer: ReplayBufferManager, batch: Batch, buffer_ids: np.ndarray) -> Batch | None:
    """The batch's keys that the buffer keeps, with ``done``. None unless there is one float64 reward for each ring."""
    given = vars(batch) if type(batch) is Batch else {}
    if buffer._save_only_last_obs or not given.keys() >= _REQUIRED_KEYS:
        return None
    step = Batch()
    stored = vars(step)
    stored.update({key: given[key] for key in buffer._reserved_keys if key in given})
    if not buffer._save_obs_next:
        stored.pop("obs_next", None)
    done = stored["done"] = np.logical_or(given["terminated"], given["truncated"])
    rewards = given["rew"]
    are_floats = type(rewards) is np.ndarray and rewards.dtype == np.float64
    return step if are_floats and rewards.shape == done.shape == buffer_ids.shape == (buffer_ids.size,) else None


def _plain_rings(buffer: ReplayBufferManager, buffer_ids: np.ndarray) -> list[dict[str, Any]] | None:
    """The attributes of each ring, if each is named once, is sound, and would run tianshou's own code."""
    if buffer_ids.dtype.kind != "i" or not _RINGS():
        return None
    rings = buffer.buffers[buffer_ids].tolist()
    if set(map(type, rings)) != {ReplayBuffer} or len(set(map(id, rings))) < len(rings):
        return None
    states = [ring.__dict__ for ring in rings]
    # A ring that an earlier release pickled has other names.
    is_plain = all(_FIRST_ROW in ring and ring[_FIRST_ROW] <= ring["_size"] and _COUNT not in ring for ring in states)
    return states if is_plain else None


def _count(rings: list[dict[str, Any]], rewards: np.ndarray, done: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each ring on by a row. Returns the return and the length of each episode that ends, and zero for others."""
    totals = np.array([ring[_RETURN] for ring in rings]) + rewards
    for ring, total in zip(rings, totals):
        row = ring["last_index"][0] = ring[_NEXT_ROW]
        ring[_NEXT_ROW] = (row + 1) % ring["maxsize"]
        ring[_RETURN] = total
        ring["_ep_len"] += 1
        if ring["_size"] < ring["maxsize"]:
            ring["_size"] += 1
    # Before 1.2 the zero is a product, and so NaN once the return is not finite.
    returns = np.where(done, totals, 0.0 if _HAS_NEW_NAMES else totals * 0.0)
    lengths = np.zeros(len(rings), int)
    for position in done.nonzero()[0]:
        ring = rings[position]
        lengths[position] = ring["_ep_len"]
        ring.update({_RETURN: 0.0, "_ep_len": 0, _FIRST_ROW: ring[_NEXT_ROW]})
    return returns, lengths
