"""tianshou's own workers in a finite vector env: one with a ``worker_fn``, or mixed with a user's vector env."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

from qlib_rl_compat.envs import markers
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.results import with_info, with_truncated
from qlib_rl_compat.envs.worker_base import Worker

if TYPE_CHECKING:
    from gym import Env
    from tianshou.env.worker import EnvWorker


class FiniteFactory:
    """Makes an environment of a finite vector env, as it is: the user's worker may expect either protocol."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        return self._make()


class UsersWorker(Worker):
    """A worker with tianshou's interface, as a `WorkerGroup` addresses it."""

    def __init__(self, worker: EnvWorker) -> None:
        super().__init__()
        self._worker, self._command = worker, ""

    def begin(self, command: str, *args: Any) -> None:
        self._command = command
        if command == "step":
            self._worker.send(args[0])
        elif args[0]:
            raise TypeError(f"{type(self._worker).__name__} cannot be given the initial state {describe(args[0][0])}.")
        else:
            self._worker.send(None, **args[1])

    def finish(self) -> Any:
        result = self._worker.recv()
        if self._command == "step":
            return with_truncated(result)
        start = with_info(result)
        return None if markers.looks_like_marker(start[0]) else start
