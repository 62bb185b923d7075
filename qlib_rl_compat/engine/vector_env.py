"""The finite vector env whose environments are the rows of one book."""

from __future__ import annotations

import contextlib
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Sequence

import numpy as np
import torch
from qlib.rl.utils import LogWriter
from qlib.rl.utils.finite_env import FiniteDummyVectorEnv
from tianshou.data import Batch, to_numpy

from qlib_rl_compat.engine import logs, summaries
from qlib_rl_compat.engine.book import Book
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.errors import refuse
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.envs import finite, stacking
from qlib_rl_compat.envs.fleet import Fleet, Steps
from qlib_rl_compat.envs.worker_base import Worker
from qlib_rl_compat.policies.shared_passes import sharing_passes
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from qlib.backtest import Order
    from tianshou.policy import BasePolicy


class _Spaces(Worker):
    """Answers what tianshou's vector env asks of its workers."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.action_space = parts.action.action_space
        self._spaces = {"observation_space": parts.state.observation_space, "action_space": self.action_space}
        self._answer: object = None

    def begin(self, command: str, *args: Any) -> None:
        if command not in ("close", "seed") and not (command == "get" and args[0] in self._spaces):
            raise AttributeError(
                f"parallel_mode batched has no single environments, so it cannot {command} {args[0] or 'one'}. "
                'Use "dummy".'
            )
        self._answer = self._spaces[args[0]] if command == "get" else None

    def finish(self) -> object:
        return self._answer


class Stepped(NamedTuple):
    observations: Batch | np.ndarray
    paid: np.ndarray
    done: np.ndarray
    logs: list[logs.Log]


class BookFleet(Fleet):
    """Deals and seats as any fleet does, so a run meets its orders as under ``dummy``. A worker is a row of `book`."""

    book: Book

    def __init__(self, engine: Engine, parts: Parts, size: int, loglevel: int) -> None:
        if size < 1:
            raise ValueError("A vector env needs at least one environment: set concurrency to 1 or more.")
        super().__init__([_Spaces(parts)] * size)
        self.read: Callable[[Any], Order] = lambda order: order
        """Makes an order of what `initial_states` gives."""
        self.is_endless: bool | None = None
        """Whether `initial_states` never runs out. None if it runs a user's code, of which nothing is known."""
        self._engine, self._parts, self._loglevel = engine, parts, loglevel
        self._under_way = 0

    def reset(self, slots: list[int], options: dict[str, Any], loggers: Sequence[LogWriter]) -> tuple[Any, list[Any]]:
        if self.initial_states is None:
            refuse("without initial states")
        indices = self._seated(slots)
        dealt = self._to_be_played(list(self._deal(indices)))
        rows = np.array([index for index, _ in dealt], int)
        observations = self._start(rows, self._orders([state for _, (state,) in dealt])) if dealt else None
        self._under_way += len(rows)
        self._unplayed.update(dict.fromkeys(rows.tolist()))
        if observations is not None:
            self._filler = self._filler or (observations[[0]],)
            for row, observation in zip(rows.tolist(), self._for_writers(observations, loggers)):
                for logger in loggers:
                    logger.on_env_reset(row, observation)
        return self._shown(self._reseat(slots, indices), rows, observations), [{} for _ in slots]

    def _orders(self, states: list[Any]) -> list[Order]:
        return [self.read(state) for state in states]

    def summarise(self, policy: BasePolicy, loggers: Sequence[LogWriter]) -> list[summaries.Summary] | None:
        """Run all the orders in whole books. None, with no order used up, if they must be run step by step."""
        is_fresh_list = self.is_endless is False and self.stage != "train" and not self._filler
        is_plain = (
            self._parts.on_arrays and self._loglevel == logs.PERIODIC and all(map(summaries.suffice_for, loggers))
        )
        if self.initial_states is None or not (is_fresh_list and is_plain):
            return None
        states = list(self.initial_states)
        try:
            books = self._engine.books(self._orders(states))
            return [summaries.summarise(book, policy, self._parts) for book in books]
        except Exception:  # a fault comes back step by step, after the writers have heard of the orders before it
            self.initial_states = iter(states)
            return None

    def _to_be_played(self, dealt: list[tuple[int, tuple[Any, ...]]]) -> list[tuple[int, tuple[Any, ...]]]:
        """A collector resets more environments than it plays. Their orders are used up, but need not be loaded."""
        if self.only_collect is None or not self.is_endless:
            return dealt
        if self.episodes_wanted is None:  # it plays the first of all its environments
            self._under_way = 0
            return dealt[: self.only_collect]
        surplus = len(dealt) + self._under_way - self.episodes_wanted()  # and retires the first of those that ended
        return dealt[max(surplus, 0) :]

    def _start(self, rows: np.ndarray, orders: list[Order]) -> Batch | np.ndarray:
        new = self._engine.book(orders)
        if not self._filler and np.array_equal(rows, np.arange(len(rows))):
            self.book = new
        else:
            self.book = self.book if self._filler else self._engine.book(orders)
            self.book.put(rows, new)
        return self._observe(rows)

    def step(self, slots: list[int], action: np.ndarray, loggers: Sequence[LogWriter]) -> Steps:
        if not self._filler:
            raise RuntimeError("The vector env must be reset before its first step.")
        if len(action) != len(slots):
            raise ValueError(f"Got {len(action)} actions for {len(slots)} environments.")
        indices = self._seated(slots)
        is_real = np.array([index in self.alive for index in indices])
        rows, paid, done = np.array(indices)[is_real], np.zeros(len(slots)), np.zeros(len(slots), bool)
        observations, infos = None, []
        if len(rows):
            stepped = self._advance(rows, to_numpy(action)[is_real])
            observations, paid[is_real], done[is_real] = stepped[:3]
            self._under_way -= int(done.sum())
            infos = self._tell(loggers, rows, stepped)
        self.real_rows = None if is_real.all() else is_real.tolist()
        if self.real_rows is not None:
            self._relieve(np.array(slots)[~is_real].tolist(), slots)
            indices, real, like = self._seated(slots), iter(infos), infos[0] if infos else {}
            infos = [next(real) if each else {**like, "env_id": index} for each, index in zip(is_real, indices)]
        return Steps(self._shown(indices, rows, observations), paid, done, np.zeros_like(done), infos)

    def _advance(self, rows: np.ndarray, actions: np.ndarray) -> Stepped:
        book, parts = self.book, self._parts
        book.step(rows, parts.amounts(book, rows, actions))
        paid, of_reward = parts.pay(book, rows)
        observations = self._observe(rows)
        is_periodic = self._loglevel <= logs.PERIODIC
        step_logs = logs.step_logs(book, rows, paid, of_reward) if is_periodic else [{} for _ in rows]
        for log, own in zip(step_logs, parts.own_logs(rows)):
            log.update(own)
        if self._loglevel <= logs.DEBUG:
            logs.add_details(step_logs, book, rows, observations, actions)
        return Stepped(observations, paid, book.done(rows), step_logs)

    def _tell(self, loggers: Sequence[LogWriter], rows: np.ndarray, stepped: Stepped) -> list[dict[str, Any]]:
        """Tell the writers of a step, and return its infos."""
        infos, observations = [], self._for_writers(stepped.observations, loggers)
        for row, observation, reward, done, log in zip(rows.tolist(), observations, *stepped[1:]):
            self._unplayed.pop(row, None)
            entries = log if self.drops_infos else {name: stacking.object_array(each) for name, each in log.items()}
            infos.append({"log": entries, "aux_info": {}, "env_id": row})
            for logger in loggers:
                logger.on_env_step(row, observation, reward, done, infos[-1])
        return infos

    def _observe(self, rows: np.ndarray) -> Batch | np.ndarray:
        observations = self._parts.observe(self.book, rows)
        return observations if isinstance(observations, (Batch, np.ndarray)) else Batch(observations)

    @staticmethod
    def _for_writers(observations: Batch | np.ndarray, loggers: Sequence[LogWriter]) -> Sequence[object]:
        """Qlib's own writers ignore the observations, which are slow to take apart."""
        hooks = (hook for logger in loggers for hook in (logger.on_env_reset, logger.on_env_step))
        each: Sequence[object] = (
            [None] * len(observations) if all(map(is_library_code, hooks)) else stacking.unstack(observations)
        )
        return each

    def _shown(self, indices: list[int], rows: np.ndarray, observations: Any) -> Batch | np.ndarray:
        """What the collector gets, given the observations of `rows`. A worker without an order shows filler."""
        if indices != rows.tolist():
            waiting = self._unplayed.keys() & set(indices) - set(rows.tolist())
            if waiting:
                rows = np.append(rows, sorted(waiting))
                observations = self._observe(rows)
            position = np.zeros(len(self.workers), int)
            position[rows] = np.arange(len(rows))
            observations = (observations if len(rows) else self._filler[0])[position[indices]]
        if isinstance(observations, Batch) and not self.batches_observations:
            return stacking.object_array(stacking.unstack(observations))
        return observations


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
    def __init__(self, fleet: BookFleet, writers: list[LogWriter]) -> None:
        finite.set_up(self, writers, list(fleet.workers))
        self._fleet = fleet

    def collector_guard(self) -> _SharingGuard:
        return _SharingGuard(self)

    def evaluate(self, policy: BasePolicy, may_regroup: bool = False) -> None:
        """Run all the orders as a collector would, without its buffer. For a policy with no memory.

        `may_regroup` says that its action for an order does not depend on the other orders of the same call.
        """
        fleet, slots = self._fleet, list(range(len(self)))
        policy.eval()
        with self.collector_guard(), torch.no_grad():
            summarised = fleet.summarise(policy, self._logger) if may_regroup else None
            if summarised is not None:
                summaries.tell(self._logger, summarised, len(slots))
            observations, _ = fleet.reset(slots, {}, self._logger)
            while True:  # until the guard catches the end of the orders
                observations, _, done, _, _ = fleet.step(slots, summaries.act(policy, observations), self._logger)
                if done.any():
                    observations[done], _ = fleet.reset(np.flatnonzero(done).tolist(), {}, self._logger)
