"""What a vector env sees of a worker, whether that is in this process, in another, or a user's own."""

from __future__ import annotations

import multiprocessing
import weakref
from typing import TYPE_CHECKING, Any, Callable, Union

from tianshou.env.worker import EnvWorker

from qlib_rl_compat.envs import protocols
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.protocols import with_info, with_truncated
from qlib_rl_compat.envs.workers import transport
from qlib_rl_compat.envs.workers.host import EnvHost
from qlib_rl_compat.envs.workers.transport import PickledError

if TYPE_CHECKING:
    from gym import Env

Factory = Union[Callable[[], "Env"], bytes]
"""Makes an environment. It may be pickled already."""


def forks() -> bool:
    """Whether a new worker inherits this process's memory."""
    return multiprocessing.get_start_method() == "fork"


class Worker(EnvWorker):
    """Takes an EnvHost command with `begin` and gives its result with `finish`, so that workers run side by side."""

    def __init__(self) -> None:
        # tianshou's constructor would wait for the environment, and so start the workers one after another.
        self.is_closed = False
        self.action_space: Any = None
        self.unsent_factory: bytes | None = None
        """The pickled factory, if the worker did not get it when it started."""

    def begin(self, command: str, *args: object) -> None:
        """Start the method of `EnvHost` that has this name."""
        raise NotImplementedError

    def finish(self) -> Any:
        """The command's answer. From another process, that may be a `PickledError`."""
        raise NotImplementedError

    def attach_to(self, vector_env: object) -> None:
        """Note the vector env that this worker is part of."""

    def is_in_use(self) -> bool:
        """Whether that vector env still exists and needs this worker's process."""
        return False

    def abort(self) -> None:
        """Stop at once, because commands may be left unanswered."""

    def ask_to_close(self) -> None:
        """Start closing, without waiting."""

    def call(self, command: str, *args: object) -> Any:
        """Run a command, and wait for its answer."""
        self.begin(command, *args)
        return self.recv()

    def get_env_attr(self, key: str) -> Any:
        return self.call("get", key)

    def set_env_attr(self, key: str, value: object) -> None:
        self.call("set", key, value)

    def send(self, action: object, **kwargs: object) -> None:
        self.begin(*(("reset", (), kwargs) if action is None else ("step", action)))

    def recv(self) -> Any:
        answer = self.finish()
        if isinstance(answer, PickledError):
            raise answer.rebuild()
        return answer

    def reset(self, **kwargs: object) -> Any:
        return self.call("reset", (), kwargs)

    def seed(self, seed: int | None = None) -> Any:
        return self.call("seed", seed)

    def render(self, **kwargs: object) -> Any:
        return self.call("render", kwargs)

    def close_env(self) -> None:
        self.call("close")


class LocalWorker(Worker):
    """A worker in this process, as under ``dummy``."""

    def __init__(self, factory: Factory) -> None:
        super().__init__()
        self.host = EnvHost()
        self._result: Any = None
        self.action_space = self.host.build(factory, None)

    @property
    def env(self) -> Env:
        return self.host.env

    def begin(self, command: str, *args: object) -> None:
        self._result = getattr(self.host, command)(*args)

    def finish(self) -> Any:
        return self._result


class RemoteWorker(Worker):
    """A worker in another process. Subclasses carry the pickled messages."""

    def __init__(self, by_value: bool) -> None:
        super().__init__()
        self._by_value = by_value
        """Whether the other side lacks the classes that the user's script or notebook defines."""
        self._assigned: tuple[Any, ...] = ()
        self._vector_env: Callable[[], object] = lambda: None

    def attach_to(self, vector_env: object) -> None:
        self._vector_env = weakref.ref(vector_env)

    def is_in_use(self) -> bool:
        return self._vector_env() is not None

    def post(self, message: bytes) -> None:
        """Send a pickled command, without waiting for its answer."""
        raise NotImplementedError

    def _name_episode(self) -> str:
        """For the message about a worker that has died."""
        return f" Its initial state was {describe(self._assigned[0])}." if self._assigned else ""

    def begin(self, command: str, *args: Any) -> None:
        if self.is_closed:
            raise RuntimeError("This vector env's workers have been stopped. Make a new vector env.")
        if command == "reset":
            self._assigned = args[0]
        try:
            message = transport.dumps((command, args), self._by_value and command != "step")
        except Exception as error:
            what = f"The initial state {describe(args[0][0])}" if command == "reset" and args[0] else describe(args)
            raise TypeError(
                f"{what} cannot be pickled for a worker process ({error}). "
                'Leave out what cannot be pickled, or use finite_env_type="dummy".'
            ) from error
        self.post(message)


class FiniteFactory:
    """Marks the factory of a finite vector env, whose environment a user's worker must get unadapted."""

    def __init__(self, make: Callable[[], Env]) -> None:
        self._make = make

    def __call__(self) -> Env:
        return self._make()


class TianshouWorker(Worker):
    """A worker with tianshou's interface, as a `WorkerGroup` addresses it."""

    def __init__(self, worker: EnvWorker) -> None:
        super().__init__()
        self._worker = worker
        self._command = ""

    def begin(self, command: str, *args: Any) -> None:
        self._command = command
        if command == "step":
            self._worker.send(args[0])
            return
        assigned, options = args
        if assigned:
            raise TypeError(f"{type(self._worker).__name__} cannot be given the initial state {describe(assigned[0])}.")
        self._worker.send(None, **options)  # tianshou's way to ask for a reset

    def finish(self) -> Any:
        result = self._worker.recv()
        if self._command == "step":
            return with_truncated(result)
        start = with_info(result)
        return None if protocols.looks_like_marker(start[0]) else start
