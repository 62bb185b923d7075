"""What a collector adds to its buffer: counted for 0.4's statistics, and rid of filler rows."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator

import numpy as np
from tianshou.data import Batch, ReplayBuffer

from qlib_rl_compat.attributes import never_called, shadowing
from qlib_rl_compat.envs.worker_group import WorkerGroup


class CollectedSteps:
    """Stands in for ``buffer.add``, the only place where a row can be left out: no collector hook can."""

    def __init__(self, add: Callable[..., tuple[np.ndarray, ...]]) -> None:
        self._add = add
        self.filler_from: WorkerGroup | None = None
        self.steps = 0
        self._was_called = False
        self.episodes: list[tuple[float, int, int]] = []
        """Return, length and first row of each."""

    def __call__(self, batch: Batch, buffer_ids: np.ndarray) -> tuple[np.ndarray, ...]:
        self._was_called = True
        real = None if self.filler_from is None else self.filler_from.real_rows
        if real is None:
            return self._add_rows(batch, buffer_ids)
        answers = [np.zeros(len(real), dtype) for dtype in (int, float, int, int)]
        if any(real):
            rows = np.flatnonzero(real)
            for column, part in enumerate(self._add_rows(batch[rows], np.asarray(buffer_ids)[rows])):
                answers[column] = np.zeros((len(real), *part.shape[1:]), part.dtype)
                answers[column][rows] = part
        return tuple(answers)

    def _add_rows(self, batch: Batch, buffer_ids: np.ndarray) -> tuple[np.ndarray, ...]:
        answers = _, returns, lengths, starts = self._add(batch, buffer_ids=buffer_ids)
        self.steps += len(lengths)
        self.episodes.extend((returns[row], lengths[row], starts[row]) for row in lengths.nonzero()[0])
        return answers

    def require_used(self) -> None:
        """After a collect: raise RuntimeError if the collector has stored its steps in some other way."""
        if not self._was_called:
            raise never_called("buffer.add", "tianshou's Collector", "real_steps and old_collector")

    def statistics(self) -> dict[str, Any]:
        """What ``collect`` returned in tianshou 0.4."""
        returns = np.array([episode[0] for episode in self.episodes], float)
        lengths, starts = np.array([episode[1:] for episode in self.episodes], int).reshape(-1, 2).T
        flat = {"n/ep": len(returns), "n/st": self.steps, "rews": returns, "lens": lengths, "idxs": starts}
        for suffix, summary in (("", np.mean), ("_std", np.std)):
            for name, values in (("rew", returns), ("len", lengths)):
                flat[name + suffix] = summary(values) if self.episodes else 0
        return flat


@contextlib.contextmanager
def counting_steps(buffer: ReplayBuffer) -> Iterator[CollectedSteps]:
    """Nested blocks share one count."""
    collected = buffer.add if isinstance(buffer.add, CollectedSteps) else CollectedSteps(buffer.add)
    with shadowing(buffer, "add", collected):
        yield collected
