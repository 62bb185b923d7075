"""The finite vector env of ``parallel_mode: batched``."""

from __future__ import annotations

import contextlib
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
import torch
from qlib.rl.utils import LogWriter
from qlib.rl.utils.finite_env import FiniteDummyVectorEnv
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.engine import logs
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.observations import Observations
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.envs import finite, stacking
from qlib_rl_compat.envs.worker_base import Worker
from qlib_rl_compat.policies.shared_passes import sharing_passes
from qlib_rl_compat.provenance import runs_library_code_only

if TYPE_CHECKING:
    from qlib.backtest import Order
    from tianshou.policy import BasePolicy


def _unstack(observations: Observations) -> list[dict[str, Any]]:
    return list(stacking.unstack(observations))


class _Desk:
    """Gathers the commands that a fleet gives its workers, and runs them together when the first answer is due.

    An answer has the order's row in place of its observation.
    """

    def __init__(self, open_book: Callable[[Sequence[Order]], Book], parts: Parts, loglevel: int) -> None:
        self._open_book, self.parts, self._loglevel = open_book, parts, loglevel
        self.spaces = {"observation_space": parts.state.observation_space, "action_space": parts.action.action_space}
        self.book: Book | None = None
        self.resets: dict[int, Order] = {}
        self.steps: dict[int, object] = {}
        self.answers: dict[int, Any] = {}
        self.writers: list[LogWriter] = []
        self.writers_observe = True
        self.policy_reads_infos = True

    def run(self) -> None:
        resets, steps, self.resets, self.steps = self.resets, self.steps, {}, {}
        if resets:
            self._reset(np.array(list(resets)), list(resets.values()))
        if steps:
            self._step(np.array(list(steps)), np.array(list(steps.values())))

    def _observations(self, book: Book, rows: np.ndarray) -> Sequence[object]:
        is_wanted = self.writers_observe or self._loglevel <= logs.DEBUG
        return _unstack(self.parts.observe(book, rows)) if is_wanted else [None] * len(rows)

    def _reset(self, rows: np.ndarray, orders: list[Order]) -> None:
        new = self._open_book(orders)
        if self.book is None and np.array_equal(rows, np.arange(len(rows))):
            self.book = new
        else:
            self.book = self.book or self._open_book(orders)
            self.book.put(rows, new)
        for row, observation in zip(rows.tolist(), self._observations(self.book, rows)):
            self.answers[row] = row, {}
            for writer in self.writers:
                writer.on_env_reset(row, observation)

    def _step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        book = self.book
        if book is None:
            raise RuntimeError("The vector env must be reset before its first step.")
        book.step(rows, self.parts.amounts(book, rows, actions))
        paid, of_reward = self.parts.pay(book, rows)
        periodic = self._loglevel <= logs.PERIODIC
        step_logs = logs.step_logs(book, rows, paid, of_reward) if periodic else [{} for _ in rows]
        for log, own in zip(step_logs, self.parts.own_logs(rows)):
            log.update(own)
        results = zip(rows.tolist(), self._observations(book, rows), actions, paid, book.done(rows), step_logs)
        for row, observation, action, reward, done, log in results:
            if self._loglevel <= logs.DEBUG:
                log.update(logs.histories(book, row) if done else {})
                log.update(obs=(logs.DEBUG, observation), policy_act=(logs.DEBUG, action))
            entries = {n: stacking.object_array(each) for n, each in log.items()} if self.policy_reads_infos else log
            info = {"log": entries, "aux_info": {}, "env_id": row}
            self.answers[row] = row, reward, done, False, info
            for writer in self.writers:
                writer.on_env_step(row, observation, reward, done, info)


class _Row(Worker):
    def __init__(self, desk: _Desk, row: int) -> None:
        super().__init__()
        self._desk, self._row = desk, row
        self.action_space = desk.spaces["action_space"]

    def begin(self, command: str, *args: Any) -> None:
        if command == "step":
            self._desk.steps[self._row] = args[0]
        elif command == "reset" and args[0]:
            self._desk.resets[self._row] = args[0][0]
        elif command in ("close", "seed") or (command == "get" and args[0] in self._desk.spaces):
            self._desk.answers[self._row] = self._desk.spaces[args[0]] if command == "get" else None
        else:
            raise AttributeError(
                f"parallel_mode batched has no single environments, so it cannot {command} {args[0] or 'one'}. "
                'Use "dummy".'
            )

    def finish(self) -> Any:
        if self._row not in self._desk.answers:
            self._desk.run()
        return self._desk.answers.pop(self._row)


class _SharingGuard(finite.CollectorGuard):
    """Qlib's vessel collects and updates within the guard."""

    def __enter__(self) -> BatchedVectorEnv:
        vector_env: BatchedVectorEnv = super().__enter__()
        self._sharing = contextlib.ExitStack()
        self._sharing.enter_context(sharing_passes())
        return vector_env

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._sharing.close()
        return super().__exit__(kind, error, traceback)


class BatchedVectorEnv(FiniteDummyVectorEnv):
    """Its fleet deals the orders as it does to any workers, so a run meets them in the same order as with ``dummy``."""

    def __init__(
        self,
        open_book: Callable[[Sequence[Order]], Book],
        parts: Parts,
        concurrency: int,
        writers: list[LogWriter],
        loglevel: int,
    ) -> None:
        if concurrency < 1:
            raise ValueError("A vector env needs at least one environment: set concurrency to 1 or more.")
        self._desk = _Desk(open_book, parts, loglevel)
        finite.set_up(self, writers, [_Row(self._desk, row) for row in range(concurrency)])
        self._desk.writers = self._logger

    def collector_guard(self) -> _SharingGuard:
        self._desk.writers_observe = not all(map(_ignores_observations, self._logger))
        return _SharingGuard(self)

    def reset(self, id: finite.Ids = None, **kwargs: Any) -> Any:
        with shadowing(self, "_logger", []):  # the desk tells the writers
            result = super().reset(id, **kwargs)
        return self._with_observations(result) if isinstance(result, tuple) else self._observe(result)

    def step(self, action: np.ndarray, id: finite.Ids = None) -> tuple[Any, ...]:
        self._desk.policy_reads_infos = not self._fleet.drops_infos
        with shadowing(self, "_logger", []):
            return self._with_observations(super().step(action, id))

    def evaluate(self, policy: BasePolicy) -> None:
        """Run all the orders as a collector would, without its buffer. For a policy with no memory."""
        policy.eval()
        with self.collector_guard(), torch.no_grad():
            observations = self._first_observations(None)
            while True:  # until the guard catches the end of the orders
                actions = to_numpy(policy(Batch(obs=observations, info=Batch())).act)
                observations, _, done = self.step(policy.map_action(actions))[:3]
                if done.any():
                    observations[done] = self._first_observations(np.flatnonzero(done))

    def _first_observations(self, slots: finite.Ids) -> Batch:
        result = self.reset(slots)
        return result[0] if isinstance(result, tuple) else result

    def _with_observations(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        return type(result)((self._observe(result[0]), *result[1:]))

    def _observe(self, rows: np.ndarray) -> Batch | np.ndarray:
        assert self._desk.book is not None
        observations = self._desk.parts.observe(self._desk.book, rows)
        if isinstance(observations, np.ndarray):
            return observations
        return (
            Batch(observations) if self._fleet.batches_observations else stacking.object_array(_unstack(observations))
        )


def _ignores_observations(writer: LogWriter) -> bool:

    cls = type(writer)
    inherits_both = (cls.on_env_reset, cls.on_env_step) == (LogWriter.on_env_reset, LogWriter.on_env_step)
    return inherits_both and runs_library_code_only(writer)
