"""Qlib's DataQueue without its producer thread, its time-outs and its sleeps.

Each consumer claims the next position from a shared counter and reads that item itself, so an error in the
dataset reaches the consumer and the end is known exactly.
"""

from __future__ import annotations

import contextlib
import pickle
from typing import Callable

from qlib.rl.utils.data_queue import DataQueue

from qlib_rl_compat.envs.errors import stray_stop_iteration
from qlib_rl_compat.envs.workers.transport import dumps
from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known
from qlib_rl_compat.training.initial_states import Cursor, cursor_of


def data_queue() -> None:
    require_known(DataQueue, "_producer", "activate", "get", "cleanup")
    for name, function in _METHODS.items():
        wrap(DataQueue, name, function)


def _activate(original: Callable[..., DataQueue], self: DataQueue) -> DataQueue:
    """A user's own producer or what it calls, and a torch IterableDataset, keep Qlib's thread."""
    from torch.utils.data import IterableDataset

    is_customised = not all(map(is_library_code, (self._producer, self.put, self.mark_as_done)))
    if self._activated or vars(self).get("_was_put") or is_customised or isinstance(self.dataset, IterableDataset):
        return original(self)
    self._cursor = Cursor(len(self.dataset), self.repeat, self.shuffle)
    self._activated = True
    return self


def _put(
    original: Callable[..., None], self: DataQueue, obj: object, block: bool = True, timeout: int | None = None
) -> None:
    cursor = cursor_of(self)
    self._was_put = True
    # Pickled here, because the queue's own thread would print the error and drop the item.
    original(self, obj if cursor is None else dumps(obj), block, timeout)
    if cursor is not None:
        cursor.add_extra()


def _get(original: Callable[..., object], self: DataQueue, block: bool = True) -> object:
    cursor = cursor_of(self)
    if cursor is None:
        return original(self, block)
    if cursor.claim_extra():
        return pickle.loads(self._queue.get())
    index = None if self._done.value else cursor.claim()
    if index is None:
        raise StopIteration
    try:
        item = self.dataset[index]
    except StopIteration as stop:
        raise stray_stop_iteration() from stop
    # Qlib's queue pickles each item, so a simulator that changes its initial state does not change the dataset.
    with contextlib.suppress(Exception):
        return pickle.loads(dumps(item))
    return item


def _done(original: Callable[..., int], self: DataQueue) -> int:
    cursor = cursor_of(self)
    return original(self) or int(cursor is not None and cursor.at_end())


def _cleanup(original: Callable[..., None], self: DataQueue) -> None:
    if cursor_of(self) is not None:
        self.mark_as_done()
        self._queue.cancel_join_thread()  # or unclaimed items would keep this process from exiting
    elif vars(self).get("_activated") or vars(self).get("_was_put"):
        original(self)


def _finalize(original: Callable[..., None], self: DataQueue) -> None:
    # A spawned worker drops its copy when it exits, which must not end the queue for the others.
    if "_cursor" not in vars(self):
        original(self)


_METHODS: dict[str, Callable[..., object]] = {
    "activate": _activate,
    "put": _put,
    "get": _get,
    "done": _done,
    "cleanup": _cleanup,
    "__del__": _finalize,
}
