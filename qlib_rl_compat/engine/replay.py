"""The policy's next amount for an order that is under way, of which only the filled total is known.

A policy sees its position after each earlier step, so those steps are run again. A step that an earlier call
ran on the very same bars is not run twice.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import cachetools
import numpy as np
import torch

from qlib_rl_compat.engine.book import DUST, Book
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.rollout import act

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

ORDERS_REMEMBERED = 10_000
_ROW = np.zeros(1, int)
_PROGRESS = ("tick", "previous_tick", "steps", "position", "asked", "left")


class _Decision(NamedTuple):
    progress: dict[str, np.ndarray]
    """The book's, before the step."""
    seen: bytes
    """A digest of the data up to then."""
    memory: object
    next_memory: object
    amount: np.ndarray


class Replay:
    """Takes books of one order."""

    def __init__(self, policy: BasePolicy, parts: Parts) -> None:
        self._policy, self._parts = policy, parts
        self._latest: cachetools.LRUCache[object, _Decision] = cachetools.LRUCache(ORDERS_REMEMBERED)

    def next_amount(self, book: Book, tick: int, filled: float) -> float:
        """What to trade in the step that starts at bar `tick`. The book has taken no step."""
        orders = book.orders
        key = tuple(values.item() for values in (orders.symbol, orders.buying, orders.amount, orders.first, orders.end))
        decision = self._latest.get(key)
        if decision and decision.progress["tick"] <= tick and decision.seen == _seen(book, decision.progress["tick"]):
            vars(book).update({name: values.copy() for name, values in decision.progress.items()})
        else:
            decision = self._decide(book, None)
        while book.tick < tick:
            if book.done(_ROW):  # The policy would have ended the order, and the caller has not.
                book.tick, book.steps = book.next_tick(_ROW), book.steps + 1
            else:
                book.step(_ROW, decision.amount)
            decision = self._decide(book, decision.next_memory)
        self._latest[key] = decision

        amount, steps = orders.amount.item(), book.steps.item()
        replayed = amount - book.position.item()
        if abs(replayed - filled) > DUST + 1e-9 * amount:
            # The caller's fills are taken to have had the replay's shape.
            shape = (amount - book.left[0, :steps]) / replayed if replayed else np.arange(1, steps + 1) / max(steps, 1)
            book.left[0, :steps], book.position[0] = amount - filled * shape, amount - filled
            decision = self._decide(book, decision.memory)
        is_last = book.next_tick(_ROW) >= orders.stop
        return float(amount - filled if is_last else min(decision.amount.item(), amount - filled))

    def _decide(self, book: Book, memory: object) -> _Decision:
        with torch.no_grad():
            actions, next_memory = act(book, self._policy, self._parts, memory)
        progress = {name: getattr(book, name).copy() for name in _PROGRESS}
        amount = self._parts.amounts(book, _ROW, actions)
        return _Decision(progress, _seen(book, book.tick), memory, next_memory, amount)


def _seen(book: Book, tick: np.ndarray) -> bytes:
    past = slice(tick.item())
    parts = book.orders.yesterday, book.orders.today[:, past], book.caps[:, past]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()
