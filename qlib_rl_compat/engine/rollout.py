"""Run every order of a book to its end, by a policy or by a fixed schedule."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.orders import between
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.policies.shared_passes import sharing_passes

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy


def act(book: Book, policy: BasePolicy, parts: Parts, memory: object) -> tuple[np.ndarray, object]:
    """An action for every order of the book, and what the policy remembers for its next call."""
    result = policy(Batch(obs=Batch(parts.observe(book, np.arange(len(book.orders)))), info=Batch()), memory)
    return policy.map_action(to_numpy(result.act)), result.get("state")


def run_policy(book: Book, policy: BasePolicy, parts: Parts) -> Book:
    """Puts the policy in evaluation mode. Returns the book."""
    policy.eval()
    rows, state = np.arange(len(book.orders)), None
    with torch.no_grad(), sharing_passes():
        while len(running := rows[~book.done(rows)]):
            # Orders that have ended are shown too, so that a policy's memory keeps its rows.
            actions, state = act(book, policy, parts, state)
            book.step(running, parts.amounts(book, running, actions[running]))
    return book


def run_schedule(book: Book, weights: np.ndarray | float = 1.0, paces: np.ndarray | None = None) -> Book:
    """Spread what is left over the bars that are left, in proportion to `weights`. Returns the book.

    `weights` broadcasts to (order, bar of the day). Equal weights give TWAP. `paces`, shaped (order, step of the
    day), multiply the amounts of all steps but an order's last.
    """
    rows, width = np.arange(len(book.orders)), book.dealt.shape[1]
    weights = np.broadcast_to(weights, book.dealt.shape)
    while len(rows := rows[~book.done(rows)]):
        now, rest = (
            np.where(between(book.tick[rows], stop, width), weights[rows], 0.0).sum(axis=1)
            for stop in (book.next_tick(rows), book.orders.stop[rows])
        )
        share = np.divide(now, rest, out=np.ones(len(rows)), where=rest > 0)
        if paces is not None:
            paced = share * paces[rows, book.tick[rows] // book.rules.bars_per_step]
            share = np.where(share < 1, np.minimum(paced, 1.0), share)
        book.step(rows, book.position[rows] * share)
    return book
