"""The policy's next amount for an order that is under way, of which only the filled total is known.

A policy sees its position after each earlier step, so those steps are run again. A step that an earlier call
ran on the very same bars is not run twice, if all the parts are known to keep nothing between steps.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import cachetools
import numpy as np

from qlib_rl_compat.engine.acting import Acting
from qlib_rl_compat.engine.book import DUST, Book
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

ORDERS_REMEMBERED = 10_000
_ROW = np.zeros(1, int)
_PROGRESS = ("tick", "previous_tick", "steps", "position", "owed", "dealt", "cost_bp", "asked", "left")


class _Replayed(NamedTuple):
    """An order up to the start of a step."""

    progress: dict[str, np.ndarray]
    seen: bytes
    """A digest of the data up to then."""
    memory: object
    """The policy's."""
    decision: tuple[np.ndarray, object] | None = None
    """The step's amount and the memory after it, if the policy was asked."""


class Replay:
    """Takes books of one order."""

    def __init__(self, policy: BasePolicy, parts: Parts) -> None:
        self._policy, self._parts = policy, parts
        self._may_remember = parts.on_arrays and all(map(runs_library_code_only, (parts.state, parts.action)))
        self._latest: cachetools.LRUCache[object, _Replayed] = cachetools.LRUCache(ORDERS_REMEMBERED)

    def next_amount(self, book: Book, tick: int, filled: float) -> float:
        """What to trade in the step that starts at bar `tick`: from 0 to what is left, and all of that in the last."""
        wanted = self.request(book, tick, filled)
        left = book.orders.amount.item() - filled
        bars = int(book.next_tick(_ROW)[0]) - tick
        if tick + bars >= book.orders.stop.item():
            return float(left)
        if book.rules.lot_size is not None:
            wanted = book.split(_ROW, wanted, bars).sum(axis=1)
        return float(min(wanted.item(), left))

    def request(self, book: Book, tick: int, filled: float) -> np.ndarray:
        """What the policy asks for at bar `tick`. The book has taken no step, and is run up to that bar."""
        orders = book.orders
        self._parts.start_afresh()
        fields = orders.symbol, orders.buying, orders.amount, orders.first, orders.end, orders.risk_aversion
        key = repr([*(values.item() for values in fields), book.rules.lot_size])
        replayed = self._up_to(book, tick, self._latest.get(key))
        amount = orders.amount.item()
        if abs(amount - book.position.item() - filled) > DUST + 1e-9 * amount:
            _scale_fills(book, filled)
            wanted, _ = self._decide(book, replayed.memory)
        else:
            wanted, memory = replayed.decision or self._decide(book, replayed.memory)
            replayed = replayed._replace(decision=(wanted, memory))
        if self._may_remember:
            self._latest[key] = replayed
        return wanted

    def _up_to(self, book: Book, tick: int, earlier: _Replayed | None) -> _Replayed:
        """Run the book to bar `tick`, from where an `earlier` call left the order if it saw the same bars."""
        memory, decision = None, None
        if earlier and earlier.progress["tick"] <= tick and earlier.seen == _seen(book, earlier.progress["tick"]):
            vars(book).update({name: values.copy() for name, values in earlier.progress.items()})
            memory, decision = earlier.memory, earlier.decision
        while book.tick < tick:
            wanted, memory = decision or self._decide(book, memory)
            if book.done(_ROW):  # The policy would have ended the order, and the caller has not.
                book.tick, book.steps = book.next_tick(_ROW), book.steps + 1
            else:
                book.step(_ROW, wanted)
            decision = None
        progress = {name: getattr(book, name).copy() for name in _PROGRESS}
        return _Replayed(progress, _seen(book, book.tick), memory, decision)

    def _decide(self, book: Book, memory: object) -> tuple[np.ndarray, object]:
        """The policy's request for the book's next step, kept within the position, and its memory afterwards."""
        acting = Acting(self._policy, self._parts, memory)
        wanted = acting(States(book, _ROW))
        if np.isnan(wanted).any():
            raise ValueError(
                f"The policy asks for NaN shares of {book.orders.name(0)}. Check its weights and its interpreters."
            )
        return wanted.clip(0.0, book.position), acting.memory


def _scale_fills(book: Book, filled: float) -> None:
    """The caller's fills are taken to have had the replay's shape, or else an even one."""
    amount, steps, past = book.orders.amount.item(), book.steps.item(), States(book, _ROW)
    shape = book.dealt if book.dealt.any() else past.bars(past.first, past.tick).astype(float)
    book.dealt = shape * filled / (shape.sum() or 1.0)
    ends = book.start_of(np.arange(1, steps + 1), np.zeros(steps, int))
    book.left[0, :steps] = amount - book.dealt[0].cumsum()[ends - 1]
    book.position[0], book.owed[0] = amount - filled, 0.0


def _seen(book: Book, tick: np.ndarray) -> bytes:
    """A digest of all the data that the steps up to bar `tick` can have read."""
    orders, stock, past = book.orders, book.orders.stock[0], slice(tick.item())
    earlier_days = stock.values[: np.searchsorted(stock.times, orders.times[0, 0])]
    known_bars = np.minimum(tick, orders.bars - stock.forecast_bars)
    today = orders.today[:, past], orders.price[:, past], orders.volume[:, past], known_bars
    return hashlib.sha256(b"".join(part.tobytes() for part in (earlier_days, orders.yesterday, *today))).digest()
