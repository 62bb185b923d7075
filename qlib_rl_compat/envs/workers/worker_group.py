"""The workers behind one finite vector env: which still run, and which initial state each gets next."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence

from qlib_rl_compat.envs.errors import exhaustion
from qlib_rl_compat.envs.workers.base import LocalWorker
from qlib_rl_compat.envs.workers.transport import PickledError

if TYPE_CHECKING:
    from qlib_rl_compat.envs.workers.base import Worker


def group_of(vector_env: object) -> WorkerGroup | None:
    """The workers of a finite vector env; None for anything else."""
    group: WorkerGroup | None = getattr(vector_env, "__dict__", {}).get("_group")
    return group


class WorkerGroup:
    """Maps the environment ids that a collector uses, here called slots, to workers.

    A collector expects an answer from every slot, even after the initial states have run out. Such a slot answers
    with a placeholder, which `real_rows` tells apart so that it never reaches the buffer or the writers.

    Near the end of ``collect(n_episode=...)`` a collector retires slots: it stops stepping them. Workers then change
    slots, so that it retires those that have run out, and no initial state is lost.

    Args:
        workers: One for each environment.
    """

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.use_workers(workers)
        self.alive = set(range(len(workers)))
        """The workers that have not run out of initial states."""
        self.initial_states: Iterator[Any] | None = None
        """Set if this process hands them out; otherwise each environment has its own."""
        self.stage = ""
        """train, val or test under a Trainer."""
        self.ends_quietly = False
        """Running out ends a collect with its result, not with StopIteration."""
        self.episodes_wanted: Callable[[], int] | None = None
        """During ``collect(n_episode=...)``: gives the number of episodes that the collector still lacks."""
        self.real_rows: list[bool] | None = None
        """Which rows of the latest step were no placeholders; None if all were real."""
        self.only_collect: int | None = None
        """The ``n_episode`` of a collector that is known to collect just once, as that of Qlib's vessel does."""
        self.batches_observations = False
        """Whether dict observations may be given as a Batch, which the collector would make of them anyway."""
        self.drops_infos = False
        """Whether nothing that the collector calls reads the infos."""
        self._worker_of_slot = list(range(len(workers)))

    def use_workers(self, workers: Sequence[Worker]) -> None:
        """Go on with these workers, which have begun no episode."""
        self.workers = workers
        self.hosts = [worker.host for worker in workers if type(worker) is LocalWorker]
        """The environments, if they are in this process and so can be called directly."""
        self.unplayed: dict[int, Any] = {}
        """For each worker that is at the start of an episode: what its reset answered."""
        self.placeholder: Any = None
        """What a worker that has run out answers to a reset. None until an episode has begun."""
        self.placeholder_reward: Any = 0.0

    def enter_stage(self, stage: str) -> None:
        """Note the Trainer's stage: train, val or test."""
        self.stage = stage
        self.ends_quietly = stage == "train"

    def revive(self, indices: set[int]) -> None:
        """Let these workers ask for initial states again, after a user has given their environments new ones."""
        for index in indices - self.alive:
            self.unplayed.pop(index, None)
        self.alive = indices

    def abort(self) -> None:
        """Stop every worker at once."""
        for worker in self.workers:
            worker.abort()

    def ask(self, command: str, arguments: Sequence[tuple[int, tuple[Any, ...]]]) -> list[Any] | PickledError:
        """Have workers run a command side by side.

        Args:
            command: The name of a method of `EnvHost`.
            arguments: Each worker's index, with its arguments.

        Returns:
            Their answers, or the first failure.
        """
        for index, own in arguments:
            self.workers[index].begin(command, *own)
        answers = []
        for index, _ in arguments:
            answer = self.workers[index].finish()
            if isinstance(answer, PickledError):
                return answer
            answers.append(answer)
        return answers

    def workers_at(self, slots: Sequence[int]) -> list[int]:
        """The index of each slot's worker. Raises RuntimeError if all have run out."""
        if not self.alive:
            raise RuntimeError("This vector env has run all its initial states. Make a new one with vectorize_env.")
        return [self._worker_of_slot[slot] for slot in slots]

    def assign_states(self, indices: list[int]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each of these workers that is to begin an episode, with its initial state if this process hands them out."""
        for index in indices:
            # Collectors reset more often than they play, which must not cost an evaluation any initial state.
            if index not in self.alive or (index in self.unplayed and self.stage in ("val", "test")):
                continue
            self.unplayed.pop(index, None)
            try:
                assigned = () if self.initial_states is None else (next(self.initial_states),)
            except StopIteration:
                self.alive.remove(index)
                continue
            yield index, assigned

    def after_reset(self, slots: list[int], indices: list[int]) -> list[int]:
        """The worker that each of these slots has from now on. Raises `exhaustion` if all have run out."""
        if not self.alive:
            if self.stage == "train" and self.placeholder is None:
                raise ValueError("There is nothing to train on: the collection of initial states is empty.")
            raise exhaustion()
        if self.episodes_wanted is not None and 0 < self.episodes_wanted() < len(self.workers):
            # The collector retires the first of these slots, so those should be the ones with nothing to run.
            indices = sorted(indices, key=self.alive.__contains__)
            for slot, index in zip(slots, indices):
                self._worker_of_slot[slot] = index
        return indices

    def start_of(self, index: int) -> Any:
        """What a worker's latest reset answered, or the placeholder if it has no episode to begin."""
        return self.unplayed.get(index, self.placeholder)

    def after_step(self, slots: list[int], is_real: list[bool]) -> list[int]:
        """Note which rows of a step were real, and return the worker that each slot has from now on."""
        self.real_rows = None if all(is_real) else is_real
        workers = self._worker_of_slot
        if self.real_rows is not None and self.episodes_wanted is not None:
            # The collector may have retired a worker with an episode to run, and would wait on an idle slot for ever.
            idle = [slot for slot, real in zip(slots, is_real) if not real]
            retired = sorted(set(range(len(workers))) - set(slots))
            for slot, other in zip(idle, [other for other in retired if workers[other] in self.unplayed]):
                workers[slot], workers[other] = workers[other], workers[slot]
        return [workers[slot] for slot in slots]

    def seed_by_reset(self, index: int, seed: int | None) -> None:
        """Seed an environment that has no ``seed`` by resetting it, as tianshou does. An evaluation loses no state."""
        worker, options = self.workers[index], {"seed": seed}
        is_evaluation = self.stage in ("val", "test")
        if is_evaluation and index in self.unplayed:
            worker.call("restart", options)
        for _, assigned in self.assign_states([index]):
            if worker.call("reset", assigned, options) is None:
                self.alive.remove(index)
            if is_evaluation and self.initial_states is not None:
                self.initial_states = itertools.chain(assigned, self.initial_states)
