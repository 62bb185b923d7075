"""The engine as an `ArrayEnv`: each row holds one order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, ContextManager, Sequence

import numpy as np
from tianshou.data import Batch

from qlib_rl_compat.engine import logs, summaries
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.envs.array_env import ArrayEnv, ArrayStep
from qlib_rl_compat.training.episode_minibatches import sharing_passes

if TYPE_CHECKING:
    from qlib.backtest import Order
    from qlib.rl.utils import LogWriter
    from tianshou.policy import BasePolicy

    from qlib_rl_compat.envs.workers.worker_group import WorkerGroup


class OrderEnv(ArrayEnv):
    """Steps orders with the results of Qlib's simple simulator.

    Args:
        engine: Loads the orders' bars.
        parts: The interpreters and the reward.
        loglevel: The lowest level that a writer wants.
    """

    def __init__(self, engine: Engine, parts: Parts, loglevel: int) -> None:
        self.observation_space, self.action_space = parts.state.observation_space, parts.action.action_space
        self.read: Callable[[Any], Order] = lambda order: order
        """Makes an order of an initial state."""
        self.is_finite = False
        """Whether the initial states are known to end, and to run no code of a user's."""
        self._engine, self._parts, self._loglevel = engine, parts, loglevel
        self._book: Book | None = None

    def during_stage(self) -> ContextManager[None]:
        return sharing_passes()

    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> Batch | np.ndarray:
        return self._begin(rows, self._orders(initial_states))

    def _orders(self, initial_states: list[Any]) -> list[Order]:
        return [self.read(state) for state in initial_states]

    def _begin(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        new = self._engine.book(orders)
        if self._book is None and np.array_equal(rows, np.arange(len(rows))):
            self._book = new
        else:
            self._book = self._book or self._engine.book(orders)
            self._book.put(rows, new)
        return self._observe(self._book, rows)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> ArrayStep:
        book, parts = self._book, self._parts
        assert book is not None
        book.step(rows, parts.amounts(book, rows, actions))
        paid, of_reward = parts.pay(book, rows)
        observations = self._observe(book, rows)
        is_periodic = self._loglevel <= logs.PERIODIC
        step_logs = logs.step_logs(book, rows, paid, of_reward) if is_periodic else [{} for _ in rows]
        for log, own in zip(step_logs, parts.own_logs(rows)):
            log.update(own)
        if self._loglevel <= logs.DEBUG:
            logs.add_details(step_logs, book, rows, observations, actions)
        return ArrayStep(observations, paid, book.done(rows), step_logs)

    def _observe(self, book: Book, rows: np.ndarray) -> Batch | np.ndarray:
        observations = self._parts.observe(book, rows)
        return observations if isinstance(observations, (Batch, np.ndarray)) else Batch(observations)

    def evaluate_at_once(self, group: WorkerGroup, policy: BasePolicy, writers: Sequence[LogWriter]) -> None:
        """Runs the orders in large batches, if the writers keep no more of each than the means of its logs."""
        is_fresh_list = self.is_finite and group.stage != "train" and group.filler is None
        is_plain = self._parts.on_arrays and self._loglevel == logs.PERIODIC
        if group.initial_states is None or not (
            is_fresh_list and is_plain and all(map(summaries.suffice_for, writers))
        ):
            return
        states = list(group.initial_states)
        try:
            books = self._engine.books(self._orders(states))
            summarised = [summaries.summarise(book, policy, self._parts) for book in books]
        except Exception:  # a fault comes back step by step, after the writers have heard of the orders before it
            group.initial_states = iter(states)
        else:
            summaries.tell(writers, summarised, len(group.workers))
