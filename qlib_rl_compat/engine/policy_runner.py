"""A policy as the one who decides a book's amounts.

A policy sees its position after each earlier step, so those steps are run again. A step that an earlier call
ran on the very same bars is not run twice, if all the parts are known to keep nothing between steps.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import cachetools
import numpy as np
import torch
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation.batch import MIN_POSITION, OrderBatch
from qlib_rl_compat.engine.simulation.rollout import Decide, States, run
from qlib_rl_compat.provenance import runs_library_code_only
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy


class PolicyRunner:
    """For one book. Puts the policy in evaluation mode."""

    def __init__(self, policy: BasePolicy, parts: PartRunner, memory: object = None) -> None:
        self._policy, self._parts = policy, parts
        self.memory = memory
        """What the policy remembers for its next call."""
        if policy.training:
            policy.eval()

    def __call__(self, states: States) -> np.ndarray:
        batch = states.batch
        # Orders that have ended are shown too, so that a policy's memory keeps its rows.
        observations = self._parts.observe(batch, np.arange(len(batch.orders)))
        with torch.no_grad():
            result = self._policy(Batch(obs=observations, info=Batch()), self.memory)
        self.memory = result.get("state")
        actions = self._policy.map_action(to_numpy(result.act))
        return self._parts.amounts(batch, states.rows, actions[states.rows])


def run_policy(batch: OrderBatch, decide: Decide) -> OrderBatch:
    """`rollout.run`, in which Qlib's recurrent network reads each day once."""
    with sharing_passes():
        return run(batch, decide)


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

    def __init__(self, policy: BasePolicy, parts: PartRunner) -> None:
        self._policy, self._parts = policy, parts
        self._may_remember = parts.on_arrays and all(map(runs_library_code_only, (parts.state, parts.action)))
        self._latest: cachetools.LRUCache[object, _Replayed] = cachetools.LRUCache(ORDERS_REMEMBERED)

    def next_amount(self, batch: OrderBatch, tick: int, filled: float) -> float:
        """What to trade in the step that starts at bar `tick`: from 0 to what is left, and all of that in the last."""
        wanted = self.request(batch, tick, filled)
        left = batch.orders.amount.item() - filled
        bars = int(batch.next_tick(_ROW)[0]) - tick
        if tick + bars >= batch.orders.stop.item():
            return float(left)
        if batch.settings.lot_size is not None:
            wanted = batch.split(_ROW, wanted, bars).sum(axis=1)
        return float(min(wanted.item(), left))

    def request(self, batch: OrderBatch, tick: int, filled: float) -> np.ndarray:
        """What the policy asks for at bar `tick`. The book has taken no step, and is run up to that bar."""
        orders = batch.orders
        self._parts.start_afresh()
        fields = orders.symbol, orders.buying, orders.amount, orders.first, orders.end, orders.risk_aversion
        key = repr([*(values.item() for values in fields), batch.settings.lot_size])
        replayed = self._up_to(batch, tick, self._latest.get(key))
        amount = orders.amount.item()
        if abs(amount - batch.position.item() - filled) > MIN_POSITION + 1e-9 * amount:
            _scale_fills(batch, filled)
            wanted, _ = self._decide(batch, replayed.memory)
        else:
            wanted, memory = replayed.decision or self._decide(batch, replayed.memory)
            replayed = replayed._replace(decision=(wanted, memory))
        if self._may_remember:
            self._latest[key] = replayed
        return wanted

    def _up_to(self, batch: OrderBatch, tick: int, earlier: _Replayed | None) -> _Replayed:
        """Run the book to bar `tick`, from where an `earlier` call left the order if it saw the same bars."""
        memory, decision = None, None
        if earlier and earlier.progress["tick"] <= tick and earlier.seen == _seen(batch, earlier.progress["tick"]):
            vars(batch).update({name: values.copy() for name, values in earlier.progress.items()})
            memory, decision = earlier.memory, earlier.decision
        while batch.tick < tick:
            wanted, memory = decision or self._decide(batch, memory)
            if batch.done(_ROW):  # The policy would have ended the order, and the caller has not.
                batch.tick, batch.steps = batch.next_tick(_ROW), batch.steps + 1
            else:
                batch.step(_ROW, wanted)
            decision = None
        progress = {name: getattr(batch, name).copy() for name in _PROGRESS}
        return _Replayed(progress, _seen(batch, batch.tick), memory, decision)

    def _decide(self, batch: OrderBatch, memory: object) -> tuple[np.ndarray, object]:
        """The policy's request for the book's next step, kept within the position, and its memory afterwards."""
        acting = PolicyRunner(self._policy, self._parts, memory)
        wanted = acting(States(batch, _ROW))
        if np.isnan(wanted).any():
            raise ValueError(
                f"The policy asks for NaN shares of {batch.orders.name(0)}. Check its weights and its interpreters."
            )
        return wanted.clip(0.0, batch.position), acting.memory


def _scale_fills(batch: OrderBatch, filled: float) -> None:
    """The caller's fills are taken to have had the replay's shape, or else an even one."""
    amount, steps, past = batch.orders.amount.item(), batch.steps.item(), States(batch, _ROW)
    shape = batch.dealt if batch.dealt.any() else past.bars(past.first, past.tick).astype(float)
    batch.dealt = shape * filled / (shape.sum() or 1.0)
    ends = batch.start_of(np.arange(1, steps + 1), np.zeros(steps, int))
    batch.left[0, :steps] = amount - batch.dealt[0].cumsum()[ends - 1]
    batch.position[0], batch.owed[0] = amount - filled, 0.0


def _seen(batch: OrderBatch, tick: np.ndarray) -> bytes:
    """A digest of all the data that the steps up to bar `tick` can have read."""
    orders, stock, past = batch.orders, batch.orders.stock[0], slice(tick.item())
    earlier_days = stock.values[: np.searchsorted(stock.times, orders.times[0, 0])]
    known_bars = np.minimum(tick, orders.bars - stock.forecast_bars)
    today = orders.today[:, past], orders.price[:, past], orders.volume[:, past], known_bars
    return hashlib.sha256(b"".join(part.tobytes() for part in (earlier_days, orders.yesterday, *today))).digest()
