"""A worker in a child process, under fork, forkserver or spawn."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from ctypes import Array, c_ubyte
from multiprocessing.connection import Connection, wait
from multiprocessing.util import Finalize
from typing import Any, Callable, Sequence

# A new worker imports this module first. tianshou's patches import the modules below, so it must finish before them.
import tianshou  # noqa: F401

from qlib_rl_compat.envs import spaces
from qlib_rl_compat.envs.errors import WorkerDiedError
from qlib_rl_compat.envs.workers import startup_calls, transport
from qlib_rl_compat.envs.workers.base import Factory, RemoteWorker, forks
from qlib_rl_compat.envs.workers.host import EnvHost
from qlib_rl_compat.envs.workers.transport import PickledError

_WATCH_SECONDS = 0.5
"""How often a wait for an answer looks whether the workers are alive."""
_GRACE_SECONDS = 5
"""How long a worker may take to close or to exit."""


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _serve(
    connection: Connection, factory: Factory | None, shared: Array[c_ubyte] | None, startup: set[Callable[[], None]]
) -> None:
    """A worker's main loop: run the calls in `startup`, then answer each command until ``close``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection.send_bytes(b"")  # see ProcessWorker.post
    gc.freeze()  # a collection would write to, and so copy, every page shared with the parent
    import torch

    torch.set_num_threads(1)  # the parent's thread pool does not survive a fork
    for call in startup:
        call()
    host = EnvHost()
    host.factory = factory
    command, space = "", None
    while command != "close":
        try:
            data = connection.recv_bytes()
        except (EOFError, OSError):
            return
        try:
            command, args = pickle.loads(data)
            reply = getattr(host, command)(*args)
            if shared is not None and command == "build":
                space = getattr(host.env, "observation_space", None)
            if shared is not None and command in ("reset", "step") and reply:
                reply = (spaces.with_dtypes(reply[0], space), *reply[1:])
            if command == "close":
                sys.stdout.flush()
                sys.stderr.flush()
            transport.send_reply(connection, reply, shared)
        except BaseException as error:
            with contextlib.suppress(OSError):
                transport.send_reply(connection, PickledError.of(error), shared)


def _stop(process: multiprocessing.Process, connection: Connection) -> None:
    process.kill()
    process.join()
    connection.close()


class ProcessWorker(RemoteWorker):
    """A worker of ``subproc`` or ``shmem``.

    Args:
        factory: Makes its environment.
        share_memory: Whether large arrays come back through shared memory.
        siblings: The workers of the same vector env that have started already.
    """

    def __init__(self, factory: Factory, share_memory: bool, siblings: Sequence[ProcessWorker]) -> None:
        self._forked = forks()
        super().__init__(by_value=not self._forked)
        self._has_started = False
        self._shared = multiprocessing.RawArray("B", transport.SHARED_BYTES) if share_memory else None
        self._connection, far_end = multiprocessing.Pipe()
        at_spawn = transport.PickledAtSpawn(factory)
        if self._forked:
            arguments: tuple[object, ...] = far_end, factory, self._shared, set()
        else:
            arguments = far_end, None if isinstance(factory, bytes) else at_spawn, self._shared, startup_calls
        self.process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        with far_end:
            self.process.start()
        if not self._forked:
            self.unsent_factory = factory if isinstance(factory, bytes) else at_spawn.pickled
        self._stop = Finalize(self, _stop, (self.process, self._connection), exitpriority=0)
        # A sibling that dies holding a shared lock leaves this one waiting for ever, so all are watched.
        self._watched: list[multiprocessing.Process] = siblings[0]._watched if siblings else []
        self._watched.append(self.process)

    def post(self, message: bytes) -> None:
        if not self._has_started:
            # On Windows the pipe stays open if the child dies before it takes its end, and a large write never returns.
            self._receive()
            self._has_started = True
        try:
            self._connection.send_bytes(message)
        except OSError:
            raise self._died(self.process) from None

    def finish(self) -> Any:
        return transport.read_reply(self._receive(), self._shared)

    def _receive(self) -> bytes:
        """Wait for the next message, and raise WorkerDiedError if this worker or a sibling dies first."""
        try:
            while not self._connection.poll(_WATCH_SECONDS):
                for process in self._watched:
                    if not process.is_alive():
                        raise self._died(process)
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._died(self.process) from None

    def _died(self, process: multiprocessing.Process) -> WorkerDiedError:
        process.join(_GRACE_SECONDS)
        code = process.exitcode
        if code is not None and code < 0:
            cause = f"was killed by signal {-code}. If memory ran out, lower concurrency"
        else:
            cause = f"died with exit code {code}. Its own message, if any, is above"
            if not self._forked and self.action_space is None:
                cause += '; a script must start training under `if __name__ == "__main__":`'
        episode = self._name_episode() if process is self.process else ""
        return WorkerDiedError(f"Worker process {process.pid} {cause}.{episode}")

    def abort(self) -> None:
        self.is_closed = True
        if self.process in self._watched:
            self._watched.remove(self.process)
        self._stop()

    def ask_to_close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.send_bytes(transport.dumps(("close", ())))

    def close_env(self) -> None:
        self.ask_to_close()
        # Its answer is enough. Waiting for the exit would cost a second of interpreter shutdown under spawn.
        with contextlib.suppress(OSError):
            self._connection.poll(_GRACE_SECONDS)
        self.abort()
