"""Starting and stopping the workers of each ``finite_env_type``, and keeping them between a Trainer's stages."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Sequence

from qlib_rl_compat.envs import random_state
from qlib_rl_compat.envs.workers import transport
from qlib_rl_compat.envs.workers.base import Factory, LocalWorker, Worker, forks

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
    from qlib.rl.utils import EnvWrapper

MODES = ("dummy", "subproc", "shmem", "ray")


def build_envs(workers: Sequence[Worker], factories: Sequence[bytes | None]) -> None:
    """Seed the workers' generators, and have each make its environment from its pickled factory, or its last one."""
    for worker, factory, seeds in zip(workers, factories, random_state.derive_seeds(len(workers))):
        worker.begin("build", factory, seeds)
    for worker in workers:
        worker.action_space = worker.recv()


def check_mode(mode: str) -> None:
    """Raise unless this is a ``finite_env_type``."""
    if mode not in MODES:
        raise ValueError(
            f"Unknown finite_env_type {mode!r}. Use one of {', '.join(MODES)}, or under a Trainer batched."
        )


def check_count(count: int) -> None:
    """Raise unless this can be a ``concurrency``."""
    if count < 1:
        raise ValueError("A vector env needs at least one environment: set concurrency to 1 or more.")


def start_workers(mode: str, factories: Sequence[Factory]) -> list[Worker]:
    """A worker for each factory, with its environment made."""
    check_mode(mode)
    check_count(len(factories))
    if mode == "dummy":
        return [LocalWorker(factory) for factory in factories]
    workers: list[Any] = []
    try:
        for factory in factories:
            if mode == "ray":
                from qlib_rl_compat.envs.workers.ray_worker import RayWorker

                workers.append(RayWorker(factory))
            else:
                from qlib_rl_compat.envs.workers.process_worker import ProcessWorker

                workers.append(ProcessWorker(factory, mode == "shmem", workers))
        build_envs(workers, [worker.unsent_factory for worker in workers])
    except BaseException:
        for worker in workers:
            worker.abort()
        raise
    return workers


def close_workers(workers: Sequence[Worker]) -> None:
    """Close the workers side by side."""
    try:
        running = [worker for worker in workers if not worker.is_closed]
        for worker in running:
            worker.ask_to_close()
        for worker in running:
            worker.close()
    finally:
        for worker in workers:
            worker.abort()


def inherits_memory(mode: str) -> bool:
    """Whether new workers of this ``finite_env_type`` see this process's objects without pickling."""
    return mode == "dummy" or (mode != "ray" and forks())


class EnvWrapperFactory(NamedTuple):
    """Makes one environment. Qlib's own factory would take the whole trainer along when pickled."""

    simulator_fn: Callable[..., Simulator]
    state_interpreter: StateInterpreter
    action_interpreter: ActionInterpreter
    initial_states: tuple[()] | None
    """Empty if the parent hands them out, and None if the simulator takes none."""
    reward: Reward | None
    loglevel: int

    def __call__(self) -> EnvWrapper:
        from qlib.rl.utils import EnvWrapper, LogCollector

        *arguments, loglevel = self
        return EnvWrapper(*arguments, logger=LogCollector(loglevel))

    def pickled(self) -> bytes:
        """By value, so that lambdas and a notebook's classes travel too."""
        try:
            return transport.dumps(self, by_value=True)
        except Exception as error:
            raise TypeError(
                f"simulator_fn, the interpreters and the reward must be picklable to reach a worker ({error}). "
                'Open files, locks and connections inside the simulator, or use finite_env_type="dummy".'
            ) from error


class WorkerPool:
    """A Trainer's workers during one ``fit`` or ``test``.

    Forked ones last for one stage, as in stock Qlib. Spawned ones and Ray's are slow to start, so they are kept,
    and are sent the vessel's objects again for each stage. If a vessel keeps a stage's vector env, its workers
    last as long as it does.
    """

    def __init__(self) -> None:
        self._kept: list[Worker] = []
        """These serve stage after stage."""
        self._mode = ""
        self._others: list[Worker] = []
        """These end with their vector env."""
        self._of_this_stage: list[Worker] = []

    def close_after_stage(self, started: Sequence[Worker]) -> None:
        """Take charge of workers that are not kept."""
        self._others += started
        self._of_this_stage += started

    def workers_for(self, mode: str, count: int, factory: EnvWrapperFactory) -> list[Worker]:
        """Workers that have each just made a new environment from `factory`."""
        factories = [factory.pickled()] * count
        if any(worker.is_in_use() for worker in self._kept):
            self._release_kept()
        if (self._mode, len(self._kept)) == (mode, count) and not any(each.is_closed for each in self._kept):
            build_envs(self._kept, factories)
        else:
            close_workers(self._kept)
            self._mode, self._kept = mode, start_workers(mode, factories)
        self._of_this_stage += self._kept
        return self._kept

    def _release_kept(self) -> None:
        self._others += self._kept
        self._kept = []

    def end_stage(self) -> None:
        """Close the workers that nobody can reach any more."""
        if any(worker.is_in_use() for worker in self._of_this_stage):
            gc.collect()  # only a cycle of references may be left
        unused = [worker for worker in self._others if not worker.is_in_use()]
        self._others = [worker for worker in self._others if worker not in unused]
        self._of_this_stage = []
        close_workers(unused)

    def close(self) -> None:
        """Let every worker finish, except those of a vector env that the program keeps."""
        self._release_kept()
        self.end_stage()
        self._others = []

    def abort(self) -> None:
        """Stop every worker at once."""
        for worker in (*self._kept, *self._others):
            worker.abort()
