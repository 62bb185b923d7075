"""A policy as the one who decides a book's amounts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.rollout import Decide, run
from qlib_rl_compat.engine.states import States
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy


class Acting:
    """For one book. Puts the policy in evaluation mode."""

    def __init__(self, policy: BasePolicy, parts: Parts, memory: object = None) -> None:
        self._policy, self._parts = policy, parts
        self.memory = memory
        """What the policy remembers for its next call."""
        if policy.training:
            policy.eval()

    def __call__(self, states: States) -> np.ndarray:
        book = states.book
        # Orders that have ended are shown too, so that a policy's memory keeps its rows.
        observations = self._parts.observe(book, np.arange(len(book.orders)))
        with torch.no_grad():
            result = self._policy(Batch(obs=observations, info=Batch()), self.memory)
        self.memory = result.get("state")
        actions = self._policy.map_action(to_numpy(result.act))
        return self._parts.amounts(book, states.rows, actions[states.rows])


def run_policy(book: Book, decide: Decide) -> Book:
    """`rollout.run`, in which Qlib's recurrent network reads each day once."""
    with sharing_passes():
        return run(book, decide)
