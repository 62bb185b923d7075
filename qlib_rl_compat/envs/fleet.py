"""The workers behind one finite vector env: who is alive, who gets which initial state, who sits where."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

import numpy as np

from qlib_rl_compat.envs.errors import exhaustion

if TYPE_CHECKING:
    from qlib.rl.utils import LogWriter

    from qlib_rl_compat.envs.host import Step
    from qlib_rl_compat.envs.workers import Worker


def fleet_of(vector_env: object) -> Fleet | None:
    """The fleet of a finite vector env; None for anything else."""
    fleet: Fleet | None = getattr(vector_env, "__dict__", {}).get("_fleet")
    return fleet


def _as_stacked(observation: object) -> object:
    """What writers get from stock Qlib: a row of the stacked observations, which is a NumPy value and a copy."""
    return np.array(observation)[()] if isinstance(observation, (np.ndarray, int, float)) else observation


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
        self.batches_observations = False
        self.drops_infos = False
        self._seats = list(range(len(workers)))
        self._unplayed: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._filler: tuple[Any, ...] = ()
        self._filler_reward: Any = 0.0

    def enter_stage(self, stage: str) -> None:
        """Called under a Trainer."""
        self.stage, self.ends_quietly = stage, stage == "train"

    def abort(self) -> None:
        """Stop every worker at once."""
        for worker in self.workers:
            worker.abort()

    def _check_alive(self) -> None:
        if not self.alive:
            raise RuntimeError("This vector env has run all its initial states. Make a new one with vectorize_env.")

    def _begin_episodes(self, indices: list[int], options: dict[str, Any]) -> Iterator[int]:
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
            self.workers[index].begin("reset", dealt, options)
            yield index

    def reset(self, slots: list[int], options: dict[str, Any], loggers: Sequence[LogWriter]) -> list[tuple[Any, Any]]:
        """The observation and info of each slot. Raises `exhaustion` when every worker has run out."""
        self._check_alive()
        indices = [self._seats[slot] for slot in slots]
        try:
            starts = [(index, self.workers[index].finish()) for index in list(self._begin_episodes(indices, options))]
        except BaseException:
            self.abort()
            raise
        for index, start in starts:
            if start is None:
                self.alive.remove(index)
                continue
            self._unplayed[index] = start
            self._filler = self._filler or (copy.deepcopy(start[0]),)
            for logger in loggers:
                logger.on_env_reset(type(slots[0])(index), _as_stacked(start[0]))
        if not self.alive:
            if self.stage == "train" and not self._filler:
                raise ValueError("There is nothing to train on: the collection of initial states is empty.")
            raise exhaustion()
        if self.episodes_wanted is not None and 0 < self.episodes_wanted() < len(self.workers):
            # The collector retires the first of these slots, so those should be the ones with nothing to run.
            indices.sort(key=self.alive.__contains__)
            for slot, index in zip(slots, indices):
                self._seats[slot] = index
        return [self._unplayed[index] if index in self.alive else (*self._filler, {}) for index in indices]

    def step(self, slots: list[int], actions: Sequence[object], loggers: Sequence[LogWriter]) -> list[Step]:
        """One answer for each slot. The log writers hear of the real ones."""
        self._check_alive()
        indices = [self._seats[slot] for slot in slots]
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
        if len(live) == len(slots):
            self.real_rows = None
            return list(results.values())
        self.real_rows = [row in results for row in range(len(slots))]
        info = {}
        if live:  # filler must have the shape of the real rows, or they cannot be stacked together
            _, reward, _, _, info = results[live[0][0]]
            self._filler_reward = np.zeros_like(reward)[()]
        return [results.get(row) or self._filler_step(slot, slots, info) for row, slot in enumerate(slots)]

    def _filler_step(self, slot: int, active: list[int], info: dict[str, Any]) -> Step:
        observation = self._filler[0]
        if self.episodes_wanted is not None:
            # The collector may have retired a worker with an episode to run, and would wait on this slot for ever.
            for other, index in enumerate(self._seats):
                if index in self._unplayed and other not in active:
                    self._seats[slot], self._seats[other] = index, self._seats[slot]
                    observation = self._unplayed[index][0]
                    break
        return observation, self._filler_reward, False, False, {**info, "env_id": self._seats[slot]}
