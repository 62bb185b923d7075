"""Runs a trained policy on a batch: from the orders' start, or for a live order that is under way."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import cachetools
import numpy as np
import torch
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.engine.arrays import between
from qlib_rl_compat.engine.parts.runner import PartRunner
from qlib_rl_compat.engine.simulation.batch import MIN_POSITION, ONLY_ROW, OrderBatch
from qlib_rl_compat.engine.simulation.rollout import Decide, States, run
from qlib_rl_compat.provenance import runs_library_code_only
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

ORDERS_REMEMBERED = 10_000


class PolicyRunner:
    """A policy as the `Decide` of one batch. It puts the policy in evaluation mode.

    Args:
        policy: A tianshou policy.
        parts: Its interpreters.
        hidden_state: What the policy returned as its ``state`` at the step before, if the orders are under way.
    """

    def __init__(self, policy: BasePolicy, parts: PartRunner, hidden_state: object = None) -> None:
        self._policy = policy
        self._parts = parts
        self.hidden_state = hidden_state
        if policy.training:
            policy.eval()

    def __call__(self, states: States) -> np.ndarray:
        batch = states.batch
        # Orders that have ended are shown too, so that the hidden state keeps its rows.
        observations = self._parts.observe(batch, np.arange(len(batch.orders)))
        with torch.no_grad():
            result = self._policy(Batch(obs=observations, info=Batch()), self.hidden_state)
        self.hidden_state = result.get("state")
        actions = self._policy.map_action(to_numpy(result.act))
        return self._parts.amounts(batch, states.rows, actions[states.rows])


def run_policy(batch: OrderBatch, decide: Decide) -> OrderBatch:
    """Like `rollout.run`, but Qlib's recurrent network reads each day's features once, and not again at every step."""
    with sharing_passes():
        return run(batch, decide)


class _Replayed(NamedTuple):
    """An order that has been run up to the start of a step."""

    progress: dict[str, np.ndarray]
    """Copies of the batch's PROGRESS arrays."""
    digest: bytes
    """Of the data that the steps so far can have read."""
    hidden_state: object
    """The policy's, before the step."""
    decision: tuple[np.ndarray, object] | None = None
    """The step's amount and the hidden state after it, if the policy has been asked."""


class Replay:
    """Finds the policy's next amount for a live order, of which only the filled total is known.

    A policy sees its position after each earlier step, so those steps are run again. A step that an earlier call ran
    on the very same bars is not run twice, if all the parts are known to keep nothing between steps.

    Args:
        policy: A tianshou policy.
        parts: Its interpreters.
    """

    def __init__(self, policy: BasePolicy, parts: PartRunner) -> None:
        self._policy = policy
        self._parts = parts
        self._may_remember = parts.on_arrays and all(map(runs_library_code_only, (parts.state, parts.action)))
        self._latest: cachetools.LRUCache[object, _Replayed] = cachetools.LRUCache(ORDERS_REMEMBERED)

    def next_amount(self, batch: OrderBatch, tick: int, filled: float) -> float:
        """Like `request`, but rounded to lots, and all that is left if the step is the order's last."""
        wanted = self.request(batch, tick, filled)
        left = batch.orders.amount.item() - filled
        next_tick = int(batch.next_tick(ONLY_ROW)[0])
        if next_tick >= batch.orders.stop.item():
            return float(left)
        if batch.settings.lot_size is not None:
            wanted = batch.split(ONLY_ROW, wanted, next_tick - tick).sum(axis=1)
        return float(min(wanted.item(), left))

    def request(self, batch: OrderBatch, tick: int, filled: float) -> np.ndarray:
        """What the policy asks for, from 0 to what is left, as an array of one number.

        Args:
            batch: One order, before its first step. It is run up to `tick`.
            tick: The bar at which the step starts.
            filled: The shares that have really been filled by then.

        Raises:
            ValueError: The policy asks for NaN.
        """
        orders = batch.orders
        self._parts.start_afresh()
        fields = orders.symbol, orders.buying, orders.amount, orders.first, orders.end, orders.risk_aversion
        key = repr([*(values.item() for values in fields), batch.settings.lot_size])
        replayed = self._run_up_to(batch, tick, self._latest.get(key))
        amount = orders.amount.item()
        if abs(amount - batch.position.item() - filled) > MIN_POSITION + 1e-9 * amount:
            _scale_fills(batch, filled)
            wanted, _ = self._decide(batch, replayed.hidden_state)
        else:
            wanted, hidden_state = replayed.decision or self._decide(batch, replayed.hidden_state)
            replayed = replayed._replace(decision=(wanted, hidden_state))
        if self._may_remember:
            self._latest[key] = replayed
        return wanted

    def _run_up_to(self, batch: OrderBatch, tick: int, earlier: _Replayed | None) -> _Replayed:
        """Run the batch to bar `tick`, from where an `earlier` call left the order if it saw the same bars."""
        hidden_state, decision = None, None
        if earlier and earlier.progress["tick"] <= tick and earlier.digest == _digest(batch, earlier.progress["tick"]):
            vars(batch).update({name: values.copy() for name, values in earlier.progress.items()})
            hidden_state, decision = earlier.hidden_state, earlier.decision
        while batch.tick < tick:
            wanted, hidden_state = decision or self._decide(batch, hidden_state)
            if batch.done(ONLY_ROW):  # The policy would have ended the order, and the caller has not.
                batch.tick = batch.next_tick(ONLY_ROW)
                batch.steps = batch.steps + 1
            else:
                batch.step(ONLY_ROW, wanted)
            decision = None
        progress = {name: getattr(batch, name).copy() for name in batch.PROGRESS}
        return _Replayed(progress, _digest(batch, batch.tick), hidden_state, decision)

    def _decide(self, batch: OrderBatch, hidden_state: object) -> tuple[np.ndarray, object]:
        """The policy's request for the next step, kept within the position, and its hidden state afterwards."""
        runner = PolicyRunner(self._policy, self._parts, hidden_state)
        wanted = runner(States(batch, ONLY_ROW))
        if np.isnan(wanted).any():
            raise ValueError(
                f"The policy asks for NaN shares of {batch.orders.name(0)}. Check its weights and its interpreters."
            )
        return wanted.clip(0.0, batch.position), runner.hidden_state


def _scale_fills(batch: OrderBatch, filled: float) -> None:
    """Make the only order's fills add up to `filled`. They keep their shape, or get an even one if there were none."""
    amount = batch.orders.amount.item()
    steps = batch.steps.item()
    shape = batch.dealt
    if not shape.any():
        shape = between(batch.orders.first, batch.tick, shape.shape[1]).astype(float)
    batch.dealt = shape * filled / (shape.sum() or 1.0)
    step_ends = batch.start_of(np.arange(1, steps + 1), np.zeros(steps, int))
    batch.position_after[0, :steps] = amount - batch.dealt[0].cumsum()[step_ends - 1]
    batch.position[0] = amount - filled
    batch.lot_remainder[0] = 0.0


def _digest(batch: OrderBatch, tick: np.ndarray) -> bytes:
    """A hash of all the data that the only order's steps up to bar `tick` can have read."""
    orders = batch.orders
    stock = orders.stock[0]
    past = slice(tick.item())
    earlier_days = stock.values[: np.searchsorted(stock.times, orders.times[0, 0])]
    known_bars = np.minimum(tick, orders.bars - stock.forecast_bars)
    today = orders.today[:, past], orders.price[:, past], orders.volume[:, past], known_bars
    return hashlib.sha256(b"".join(part.tobytes() for part in (earlier_days, orders.yesterday, *today))).digest()
