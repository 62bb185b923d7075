"""The order in which a DataQueue gives out its initial states."""

from __future__ import annotations

import itertools
import multiprocessing
from typing import TYPE_CHECKING, Iterable, Iterator

import torch

from qlib_rl_compat.envs import random_state
from qlib_rl_compat.provenance import is_library_code, runs_library_code_only

if TYPE_CHECKING:
    from qlib.rl.utils import DataQueue

    from qlib_rl_compat.envs.workers.worker_group import WorkerGroup


def _draw_seed() -> int:
    return int(torch.empty((), dtype=torch.int64).random_())


class Cursor:
    """The order of a queue's items, and how far its consumers have come. Processes share it.

    Args:
        size: The length of the dataset.
        repeat: The number of passes over it, or -1 for no end.
        shuffle: Whether each pass has a random order.
    """

    def __init__(self, size: int, repeat: int, shuffle: bool) -> None:
        # The two draws of the DataLoader in Qlib's queue, so the first pass has stock's order. For each later pass
        # stock draws again from a thread, at a moment that differs from run to run.
        self.loader_seed = _draw_seed()
        self._seed = _draw_seed() if shuffle else 0
        random_state.note_new_queue()
        self.shuffle = shuffle
        self._size = size
        self._total = None if repeat == -1 and size else size * max(repeat, 0)
        self._position = multiprocessing.Value("q", 0)
        self._extras = multiprocessing.Value("q", 0)
        self._order: tuple[int, list[int]] = (-1, [])
        """The number of the latest shuffled pass, and its indices."""

    def _index_at(self, position: int) -> int:
        epoch, offset = divmod(position, self._size)
        if not self.shuffle:
            return offset
        if self._order[0] != epoch:
            generator = torch.Generator().manual_seed(self._seed + epoch)
            self._order = epoch, torch.randperm(self._size, generator=generator).tolist()
        return self._order[1][offset]

    def is_endless(self) -> bool:
        """Whether the items repeat for ever."""
        return self._total is None

    def at_end(self) -> bool:
        """Whether every item of the dataset has been claimed."""
        return self._total is not None and self._position.value >= self._total

    def claim(self) -> int | None:
        """The index of the next item, which no other consumer gets. None at the end."""
        with self._position.get_lock():
            if self.at_end():
                return None
            self._position.value += 1
            return self._index_at(self._position.value - 1)

    def add_extra(self) -> None:
        """Count an item that was `put` into the queue."""
        with self._extras.get_lock():
            self._extras.value += 1

    def claim_extra(self) -> bool:
        """Whether such an item was waiting. If so, the caller must take it."""
        with self._extras.get_lock():
            found = bool(self._extras.value)
            self._extras.value -= found
            return found

    def __iter__(self) -> Iterator[int]:
        return iter(self.claim, None)


def cursor_of(data_queue: DataQueue) -> Cursor | None:
    """None for a queue that is not active, or that runs Qlib's thread."""
    cursor: Cursor | None = vars(data_queue).get("_cursor")
    return cursor


def plain_cursor(data_queue: DataQueue) -> Cursor | None:
    """The cursor of a queue that gives just its dataset's items, and runs no code of a user's to read them."""
    kind = type(data_queue.dataset)
    is_plain = kind.__module__.partition(".")[0] in ("builtins", "qlib", "qlib_rl_compat")
    if is_plain and is_library_code(kind.__getitem__) and runs_library_code_only(data_queue):
        return None if vars(data_queue).get("_was_put") else cursor_of(data_queue)
    return None


def _unchanged(item: object) -> object:
    return item


def read_in_parent(data_queue: DataQueue, keep_order: bool) -> Iterator[object]:
    """The items of an active queue that has just this one consumer. `keep_order` unshuffles a finite one."""
    cursor = cursor_of(data_queue)
    if cursor is not None and keep_order and data_queue.repeat != -1:
        cursor.shuffle = False
    if cursor is None or not (data_queue.producer_num_workers and runs_library_code_only(data_queue)):
        return itertools.chain(data_queue)
    loader = torch.utils.data.DataLoader(
        data_queue.dataset,
        batch_size=None,
        sampler=cursor,
        num_workers=data_queue.producer_num_workers,
        collate_fn=_unchanged,
        generator=torch.Generator().manual_seed(cursor.loader_seed),
    )
    return itertools.chain(loader, data_queue)


def hand_out(group: WorkerGroup, stage: str, initial_states: Iterable[object] | None) -> None:
    """Have a stage's workers get their initial states from this process.

    Args:
        group: The workers.
        stage: train, val or test. Only training keeps a queue's shuffling.
        initial_states: What the vessel gave for the stage. None if its simulator takes none.
    """
    from qlib.rl.utils import DataQueue

    group.enter_stage(stage)
    if isinstance(initial_states, DataQueue):
        group.initial_states = read_in_parent(initial_states, keep_order=stage != "train")
    elif initial_states is not None:
        group.initial_states = iter(initial_states)
