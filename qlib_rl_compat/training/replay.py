"""The replay buffer that a vessel keeps across iterations for a native off-policy algorithm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
from tianshou.data import Batch, ReplayBuffer

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVessel, TrainingVesselBase


def extend(vessel: TrainingVessel, collected: ReplayBuffer) -> ReplayBuffer:
    """Add an iteration's episodes to the vessel's buffer, which holds the latest ``buffer_size`` steps, and return it.

    It is one ring for all workers, so its size and a checkpoint of it do not depend on their number.
    """
    from tianshou.data.batch import alloc_by_keys_diff

    kept = vars(vessel).get("_replay_buffer")
    if kept is None or kept.maxsize != vessel.buffer_size:
        earlier, kept = kept, ReplayBuffer(vessel.buffer_size)
        if earlier is not None:
            kept.update(earlier)
        vessel._replay_buffer = kept
    if len(kept):  # `update` refuses a key that it has not seen, such as a rare log's
        alloc_by_keys_diff(kept._meta, collected._meta, kept.maxsize, False)
    kept.update(collected)
    return kept


def _as_dict(batch: Batch, keep_objects: bool = True) -> dict[str, Any]:
    """Nested dicts of arrays. Logs that are no numbers are left out, since reading them could need any class."""
    return {
        key: _as_dict(part, keep_objects and key != "info") if isinstance(part, Batch) else part
        for key, part in batch.items()
        if keep_objects or not (isinstance(part, np.ndarray) and part.dtype == object)
    }


def capture(vessel: TrainingVesselBase) -> dict[str, Any] | None:
    """The buffer's rows and the position of the latest, as plain data. None if the vessel keeps no steps."""
    kept = vars(vessel).get("_replay_buffer")
    if kept is None or not len(kept):
        return None
    return {"steps": _as_dict(kept._meta[np.arange(len(kept))]), "last_index": int(kept.last_index[0])}


def _holding(steps: Batch) -> ReplayBuffer:
    buffer = ReplayBuffer(len(steps))
    buffer.set_batch(steps)
    buffer._size = len(steps)
    return buffer


def restore(vessel: TrainingVessel, saved: Mapping[str, Any] | None) -> None:
    """The reverse of `capture`. Each step gets its old row, so that the same draws sample the same steps."""
    if saved is None:
        return
    steps, after_latest = Batch(saved["steps"]), saved["last_index"] + 1
    has_wrapped = after_latest < len(steps)
    vessel._replay_buffer = kept = ReplayBuffer(len(steps) if has_wrapped else max(vessel.buffer_size, len(steps)))
    kept.update(_holding(steps))
    if has_wrapped:  # writing the newest rows again moves the ring's position to where it was
        kept.update(_holding(steps[:after_latest]))
