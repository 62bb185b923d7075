"""Starting and stopping the workers of each ``finite_env_type``."""

from __future__ import annotations

from typing import Any, Sequence

from qlib_rl_compat.envs import seeding
from qlib_rl_compat.envs.worker_base import Factory, LocalWorker
from qlib_rl_compat.envs.worker_base import Worker as Worker

MODES = ("dummy", "subproc", "shmem", "ray")


def build(workers: Sequence[Worker], factories: Sequence[bytes | None]) -> None:
    """Seed the workers' generators and have each make its environment."""
    for worker, factory, seeds in zip(workers, factories, seeding.derive(len(workers))):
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


def start(mode: str, factories: Sequence[Factory]) -> list[Worker]:
    """A worker for each factory, with its environment made."""
    check_mode(mode)
    check_count(len(factories))
    if mode == "dummy":
        return [LocalWorker(factory) for factory in factories]
    workers: list[Any] = []
    try:
        for factory in factories:
            if mode == "ray":
                from qlib_rl_compat.envs.ray_worker import RayWorker

                workers.append(RayWorker(factory))
            else:
                from qlib_rl_compat.envs.process_worker import ProcessWorker

                workers.append(ProcessWorker(factory, mode == "shmem", workers))
        build(workers, [worker.unsent_factory for worker in workers])
    except BaseException:
        for worker in workers:
            worker.abort()
        raise
    return workers


def close(workers: Sequence[Worker]) -> None:
    """As closing each in turn, but they wind down side by side."""
    try:
        running = [worker for worker in workers if not worker.is_closed]
        for worker in running:
            worker.ask_to_close()
        for worker in running:
            worker.close()
    finally:
        for worker in workers:
            worker.abort()
