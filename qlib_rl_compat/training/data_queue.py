"""Qlib's DataQueue without its producer thread, its time-outs and its sleeps.

Each consumer claims the next position from a shared counter and reads that item itself, so an error in the
dataset reaches the consumer and the end is known exactly.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import multiprocessing
import pickle
from types import ModuleType
from typing import Any, Callable, Iterator

import numpy as np

from qlib_rl_compat.envs.errors import stray_stop_iteration
from qlib_rl_compat.envs.transport import dumps
from qlib_rl_compat.patching import replace, require, wrap


class Cursor:
    """The order of a queue's items, and how far its consumers have come."""

    def __init__(self, size: int, repeat: int, shuffle: bool) -> None:
        import torch

        self.shuffle = shuffle
        self.seed = int(torch.randint(2**62, ())) if shuffle else 0  # Qlib shuffles with torch's generator too
        self.extras = multiprocessing.Value("q", 0)
        """Items that were `put` and are not yet claimed."""
        self._size = size
        self._total = None if repeat == -1 and size else size * max(repeat, 0)
        self._position = multiprocessing.Value("q", 0)
        self._order: tuple[int, Any] = (-1, None)

    def _index_at(self, position: int) -> int:
        lap, offset = divmod(position, self._size)
        if not self.shuffle:
            return offset
        order = self._order
        if order[0] != lap:
            self._order = order = lap, np.random.default_rng([self.seed, lap]).permutation(self._size)
        return int(order[1][offset])

    def at_end(self) -> bool:
        return self._total is not None and self._position.value >= self._total

    def claim(self) -> int | None:
        with self._position.get_lock():
            if self.at_end():
                return None
            self._position.value += 1
            return self._index_at(self._position.value - 1)

    def claim_extra(self) -> bool:
        with self.extras.get_lock():
            found = bool(self.extras.value)
            self.extras.value -= found
            return found

    def __iter__(self) -> Iterator[int]:
        return iter(self.claim, None)


def _cursor_of(data_queue: Any) -> Cursor | None:
    cursor: Cursor | None = vars(data_queue).get("_cursor")
    return cursor


def _is_stream(dataset: Any) -> bool:
    from torch.utils.data import IterableDataset

    return isinstance(dataset, IterableDataset)


def _own_copy(item: Any) -> Any:
    """Qlib's queue hands out copies, so a simulator that changes its initial state does not change the dataset."""
    with contextlib.suppress(Exception):
        return copy.deepcopy(item)
    return item


def _unchanged(item: Any) -> Any:
    return item


def read_in_parent(data_queue: Any, keep_order: bool) -> Iterator[Any]:
    """The items of an active queue that has just this one consumer."""
    cursor = _cursor_of(data_queue)
    if cursor is not None and keep_order and data_queue.repeat != -1:
        cursor.shuffle = False
    if cursor is None or not data_queue.producer_num_workers:
        return itertools.chain(data_queue)
    import torch

    loader = torch.utils.data.DataLoader(
        data_queue.dataset,
        batch_size=None,
        sampler=cursor,
        num_workers=data_queue.producer_num_workers,
        collate_fn=_unchanged,
        generator=torch.Generator().manual_seed(cursor.seed),
    )
    return itertools.chain(loader, data_queue)


def remove_thread(module: ModuleType) -> None:
    """A subclass with a producer of its own, and a torch IterableDataset, keep Qlib's thread."""
    producer = require(module, "DataQueue._producer", "self")
    require(module, "DataQueue.get", "self", "block")
    require(module, "DataQueue.put", "self", "obj", "block", "timeout")
    cls = module.DataQueue

    @wrap(cls, "activate")
    def activate(original: Callable[..., Any], self: Any) -> Any:
        if (
            self._activated
            or vars(self).get("_was_put")
            or type(self)._producer is not producer
            or _is_stream(self.dataset)
        ):
            return original(self)
        self._cursor = Cursor(len(self.dataset), self.repeat, self.shuffle)
        self._activated = True
        return self

    @wrap(cls, "put")
    def put(original: Callable[..., None], self: Any, obj: Any, block: bool = True, timeout: int | None = None) -> None:
        cursor = _cursor_of(self)
        self._was_put = True
        # Pickled here, because the queue's own thread would print the error and drop the item.
        original(self, obj if cursor is None else dumps(obj), block, timeout)
        if cursor is not None:
            with cursor.extras.get_lock():
                cursor.extras.value += 1

    @wrap(cls, "get")
    def get(original: Callable[..., Any], self: Any, block: bool = True) -> Any:
        cursor = _cursor_of(self)
        if cursor is None:
            return original(self, block)
        if cursor.claim_extra():
            return pickle.loads(self._queue.get())
        index = None if self._done.value else cursor.claim()
        if index is None:
            raise StopIteration
        try:
            return _own_copy(self.dataset[index])
        except StopIteration as stop:
            raise stray_stop_iteration() from stop

    @wrap(cls, "done")
    def done(original: Callable[..., int], self: Any) -> int:
        cursor = _cursor_of(self)
        return original(self) or int(cursor is not None and cursor.at_end())

    @wrap(cls, "cleanup")
    def cleanup(original: Callable[..., None], self: Any) -> None:
        cursor = _cursor_of(self)
        if cursor is not None:
            self.mark_as_done()
            self._queue.cancel_join_thread()  # or unclaimed items would keep this process from exiting
        elif vars(self).get("_activated") or vars(self).get("_was_put"):
            original(self)

    @replace(cls, "__del__")
    def finalize(self: Any) -> None:
        # A spawned worker drops its copy when it exits, which must not end the queue for the others.
        if _cursor_of(self) is None:
            self.cleanup()
