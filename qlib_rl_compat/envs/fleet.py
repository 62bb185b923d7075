"""The workers behind one finite vector env: who is alive, who gets which initial state, who sits where."""

from __future__ import annotations

import copy
import itertools
from typing import TYPE_CHECKING, Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.errors import exhaustion

if TYPE_CHECKING:
    from qlib.rl.utils import LogWriter

    from qlib_rl_compat.envs.results import Step
    from qlib_rl_compat.envs.workers import Worker


def fleet_of(vector_env: object) -> Fleet | None:
    """The fleet of a finite vector env; None for anything else."""
    fleet: Fleet | None = getattr(vector_env, "__dict__", {}).get("_fleet")
    return fleet


def _as_stacked(observation: object) -> object:
    """What writers get from stock Qlib: a row of the stacked observations, which is a NumPy value and a copy."""
    return np.array(observation)[()] if isinstance(observation, (np.ndarray, int, float)) else observation


class Steps(NamedTuple):
    """One step of several environments, with a row for each."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Sequence[dict[str, Any]]


class Fleet:
    """A collector addresses slots, and expects an answer from each even when its worker has run out.

    Such a slot answers with filler, which `real_rows` tells apart.
    """

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers
        self.alive = set(range(len(workers)))
        self.initial_states: Iterator[Any] | None = None
        """Set if the parent deals them; otherwise each environment has its own."""
        self.stage = ""
        """train, val or test under a Trainer."""
        self.ends_quietly = False
        """Running out ends a collect with its result, not with StopIteration."""
        self.episodes_wanted: Callable[[], int] | None = None
        """Set during ``collect(n_episode=...)``, which retires slots as it nears its end."""
        self.real_rows: list[bool] | None = None
        """Of the latest step; None if all were real."""
        self.only_collect: int | None = None
        """The episodes of a collector that is known to collect once, and then to be dropped."""
        self.batches_observations = False
        self.drops_infos = False
        self._seats = list(range(len(workers)))
        self._unplayed: dict[int, Any] = {}
        """The workers that are at the start of an episode, with its observation and info."""
        self._filler: tuple[Any, ...] = ()
        self._filler_reward: Any = 0.0

    def enter_stage(self, stage: str) -> None:
        """Called under a Trainer."""
        self.stage, self.ends_quietly = stage, stage == "train"

    def abort(self) -> None:
        """Stop every worker at once."""
        for worker in self.workers:
            worker.abort()

    def _seated(self, slots: list[int]) -> list[int]:
        if not self.alive:
            raise RuntimeError("This vector env has run all its initial states. Make a new one with vectorize_env.")
        return [self._seats[slot] for slot in slots]

    def _deal(self, indices: list[int]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each of these workers that is to begin an episode, with its initial state if the parent deals them."""
        for index in indices:
            # Collectors reset more often than they play, which must not cost an evaluation any initial state.
            if index not in self.alive or (index in self._unplayed and self.stage in ("val", "test")):
                continue
            self._unplayed.pop(index, None)
            try:
                dealt = () if self.initial_states is None else (next(self.initial_states),)
            except StopIteration:
                self.alive.remove(index)
                continue
            yield index, dealt

    def _reseat(self, slots: list[int], indices: list[int]) -> list[int]:
        """After a reset: the worker of each slot. Raises `exhaustion` when every worker has run out."""
        if not self.alive:
            if self.stage == "train" and not self._filler:
                raise ValueError("There is nothing to train on: the collection of initial states is empty.")
            raise exhaustion()
        if self.episodes_wanted is not None and 0 < self.episodes_wanted() < len(self.workers):
            # The collector retires the first of these slots, so those should be the ones with nothing to run.
            indices = sorted(indices, key=self.alive.__contains__)
            for slot, index in zip(slots, indices):
                self._seats[slot] = index
        return indices

    def _relieve(self, idle: list[int], active: list[int]) -> None:
        """The collector may have retired a worker with an episode to run, and would wait on an idle slot for ever."""
        if self.episodes_wanted is not None:
            retired = sorted(set(range(len(self._seats))) - set(active))
            for slot, other in zip(idle, [other for other in retired if self._seats[other] in self._unplayed]):
                self._seats[slot], self._seats[other] = self._seats[other], self._seats[slot]

    def reset(self, slots: list[int], options: dict[str, Any], loggers: Sequence[LogWriter]) -> tuple[Any, list[Any]]:
        """The stacked observations, and the info of each slot."""
        indices, begun = self._seated(slots), []
        try:
            for index, dealt in self._deal(indices):
                self.workers[index].begin("reset", dealt, options)
                begun.append(index)
            starts = [(index, self.workers[index].finish()) for index in begun]
        except BaseException:
            self.abort()
            raise
        for index, start in starts:
            if start is None:
                self.alive.remove(index)
                continue
            self._note_start(index, start)
            for logger in loggers:
                logger.on_env_reset(type(slots[0])(index), _as_stacked(start[0]))
        observations, infos = zip(*map(self._start_of, self._reseat(slots, indices)))
        return stacking.stack(observations, self.batches_observations), list(infos)

    def seed_by_reset(self, index: int, seed: int | None) -> None:
        """As tianshou seeds an environment that has no ``seed``. It must not cost an evaluation any initial state."""
        worker, options = self.workers[index], {"seed": seed}
        is_evaluation = self.stage in ("val", "test")
        if is_evaluation and index in self._unplayed:
            worker.call("restart", options)
        for _, dealt in self._deal([index]):
            if worker.call("reset", dealt, options) is None:
                self.alive.remove(index)
            if is_evaluation and self.initial_states is not None:
                self.initial_states = itertools.chain(dealt, self.initial_states)

    def _note_start(self, index: int, start: tuple[Any, dict[str, Any]]) -> None:
        self._unplayed[index] = start
        self._filler = self._filler or (copy.deepcopy(start[0]),)

    def _start_of(self, index: int) -> tuple[Any, ...]:
        start: tuple[Any, ...] = self._unplayed.get(index) or (*self._filler, {})
        return start

    def step(self, slots: list[int], action: np.ndarray, loggers: Sequence[LogWriter]) -> Steps:
        """One answer for each slot. The log writers hear of the real ones."""
        indices, actions = self._seated(slots), stacking.unstack(action)
        if len(actions) != len(slots):
            raise ValueError(f"Got {len(actions)} actions for {len(slots)} environments.")
        live = [(row, index) for row, index in enumerate(indices) if index in self.alive]
        try:
            for row, index in live:
                self.workers[index].begin("step", actions[row])
            results = {row: self.workers[index].finish() for row, index in live}
        except BaseException:
            self.abort()
            raise
        rewards = np.array([result[1] for result in results.values()])
        for (row, index), reward in zip(live, rewards):
            observation, _, terminated, truncated, info = results[row]
            self._unplayed.pop(index, None)
            info["env_id"] = env_id = type(slots[row])(index)  # a NumPy integer, if the collector's is
            observation, done = _as_stacked(observation), np.bool_(terminated or truncated)
            results[row] = observation, reward, terminated, truncated, info
            for logger in loggers:
                logger.on_env_step(env_id, observation, reward, done, info)
        self.real_rows = None if len(live) == len(slots) else [row in results for row in range(len(slots))]
        answers = list(results.values()) if self.real_rows is None else self._with_filler(slots, results)
        observations, paid, terminated, truncated, infos = zip(*answers)
        stacked = stacking.stack(observations, self.batches_observations), stacking.stack(paid)
        return Steps(*stacked, np.array(terminated), np.array(truncated), infos)

    def _with_filler(self, slots: list[int], results: dict[int, Step]) -> list[Step]:
        self._relieve([slot for row, slot in enumerate(slots) if row not in results], slots)
        info: dict[str, Any] = {}
        if results:  # filler must have the shape of the real rows, or they cannot be stacked together
            _, reward, _, _, info = next(iter(results.values()))
            self._filler_reward = np.zeros_like(reward)[()]

        def filler(index: int) -> Step:
            return self._start_of(index)[0], self._filler_reward, False, False, {**info, "env_id": index}

        return [results.get(row) or filler(self._seats[slot]) for row, slot in enumerate(slots)]
