"""The usual step into a vector buffer: every array is allocated already, and each ring gets one number as its reward.

tianshou has each ring count for itself, through methods that take ten times as long as the counting does.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from tianshou.data import Batch, ReplayBuffer, ReplayBufferManager

from qlib_rl_compat import stack
from qlib_rl_compat.patches._upstream import Untouched, require_known

_IS_RENAMED = stack.has("buffer_generators")
_COUNT = "_update_state_pre_add" if _IS_RENAMED else "_add_index"
_NEXT_ROW, _RETURN, _FIRST_ROW = (
    ("_insertion_idx", "_ep_return", "_ep_start_idx") if _IS_RENAMED else ("_index", "_ep_rew", "_ep_idx")
)
_RINGS = Untouched(ReplayBuffer, _COUNT, "__len__", "__setattr__")
_REQUIRED = {"obs", "act", "rew", "terminated", "truncated"}


def require() -> None:
    """Raise UnknownCodeError unless the buffers' code is what `add` was written against."""
    require_known(ReplayBufferManager, "add")
    _RINGS.require()


def add(buffer: ReplayBufferManager, batch: Batch, buffer_ids: np.ndarray | None) -> tuple[np.ndarray, ...] | None:
    """Do what ``ReplayBufferManager.add`` does.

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
    if buffer._save_only_last_obs or not given.keys() >= _REQUIRED:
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
    returns = np.where(done, totals, 0.0 if _IS_RENAMED else totals * 0.0)
    lengths = np.zeros(len(rings), int)
    for position in done.nonzero()[0]:
        ring = rings[position]
        lengths[position] = ring["_ep_len"]
        ring.update({_RETURN: 0.0, "_ep_len": 0, _FIRST_ROW: ring[_NEXT_ROW]})
    return returns, lengths
