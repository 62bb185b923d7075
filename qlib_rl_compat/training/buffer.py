"""An iteration's replay buffer, which loses no step as long as their total fits."""

from __future__ import annotations

import copy

import numpy as np
from tianshou.data import Batch, ReplayBuffer, ReplayBufferManager, VectorReplayBuffer

from qlib_rl_compat.provenance import runs_library_code_only


def _view(batch: Batch, rows: slice) -> Batch:
    """These rows, sharing the batch's memory, without tianshou's check of each part."""
    view = Batch()
    vars(view).update({key: _view(part, rows) if type(part) is Batch else part[rows] for key, part in batch.items()})
    return view


class IterationBuffer(VectorReplayBuffer):
    """A ``VectorReplayBuffer`` in which a worker with long episodes overwrites nothing while others have room.

    tianshou gives each worker an equal ring. This copies a ring before it wraps, and puts it back in `finish`.
    """

    def __init__(self, total_size: int, buffer_num: int, **kwargs: object) -> None:
        super().__init__(total_size, buffer_num, **kwargs)
        self._total_size = total_size
        self._ring_size = self.buffers[0].maxsize
        self._adds = 0
        self._counts = np.zeros(buffer_num, int)
        """Each worker's steps, from the moment that a ring can wrap."""
        self._full_rings: list[tuple[int, int, Batch]] | None = []
        """Worker, steps before the ring, and its rows. None once the total no longer fits."""

    def add(self, batch: Batch, buffer_ids: np.ndarray | None = None) -> object:
        self._adds += 1
        if self._adds > self._ring_size and self._full_rings is not None:  # no ring can wrap sooner
            if self._adds == self._ring_size + 1:
                self._counts = self._lengths.copy()
            workers = np.arange(self.buffer_num) if buffer_ids is None else np.asarray(buffer_ids)
            counts = self._counts[workers]
            for worker in workers[(counts > 0) & (counts % self._ring_size == 0)]:
                rows = copy.deepcopy(self[self._offset[worker] + np.arange(self._ring_size)])
                self._full_rings.append((worker, self._counts[worker] - self._ring_size, rows))
            self._counts[workers] += 1
            if self._counts.sum() > self._total_size:
                self._full_rings = None
        return super().add(batch, buffer_ids)

    def _set_batch_for_children(self) -> None:
        """tianshou's checks each ring's view anew, which with 1,024 workers takes longer than collecting."""
        if not all(map(runs_library_code_only, (VectorReplayBuffer, Batch))):
            super()._set_batch_for_children()
            return
        for offset, ring in zip(self._offset, self.buffers):
            ring._meta = _view(self._meta, slice(offset, offset + ring.maxsize))

    def finish(self) -> None:
        """After the collect: put the copied rings back, and become a plain VectorReplayBuffer."""
        if self._full_rings:
            self._restore(self._full_rings)
        for name in ("_total_size", "_ring_size", "_adds", "_counts", "_full_rings"):
            delattr(self, name)
        self.__class__ = VectorReplayBuffer

    def _restore(self, full_rings: list[tuple[int, int, Batch]]) -> None:
        """Become a buffer whose rings each have the size of their worker's steps, and hold them all."""
        counts = self._counts
        starts = np.cumsum(counts) - counts
        places = [offset + np.arange(count) % self._ring_size for offset, count in zip(self._offset, counts)]
        rows = self[np.concatenate(places)]
        for worker, before, ring in full_rings:
            rows[starts[worker] + before + np.arange(self._ring_size)] = ring
        whole = ReplayBufferManager([ReplayBuffer(max(count, 1), **self.options) for count in counts])
        for step in range(counts.max()):
            workers = np.flatnonzero(counts > step)
            whole.add(rows[starts[workers] + step], workers)
        if "_random_state" in vars(self):  # keep the generator in use
            for part in (whole, *whole.buffers):
                part._random_state = self._random_state
        self.__dict__.update(vars(whole))
