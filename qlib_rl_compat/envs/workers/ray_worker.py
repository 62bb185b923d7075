"""A worker that is a Ray actor."""

from __future__ import annotations

import contextlib
import pickle
from typing import Any

# A new worker imports this module first. tianshou's patches import the modules below, so it must finish before them.
import tianshou  # noqa: F401

from qlib_rl_compat.envs.errors import WorkerDiedError
from qlib_rl_compat.envs.workers import ray_cluster, transport
from qlib_rl_compat.envs.workers.base import Factory, RemoteWorker
from qlib_rl_compat.envs.workers.host import EnvHost
from qlib_rl_compat.envs.workers.transport import PickledError

_GRACE_SECONDS = 5


class _Actor:
    """Runs on Ray, and answers each pickled command with a pickled result or error."""

    def __init__(self, driver: ray_cluster.DriverSettings, factory: bytes) -> None:
        driver.adopt()
        self._host = EnvHost()
        self._host.factory = factory

    def answer(self, message: bytes) -> bytes:
        try:
            command, args = pickle.loads(message)
            return transport.dumps(getattr(self._host, command)(*args))
        except BaseException as error:
            return transport.dumps(PickledError.of(error))


class RayWorker(RemoteWorker):
    """A worker of ``ray``, whose environment `factory` makes."""

    def __init__(self, factory: Factory) -> None:
        super().__init__(by_value=True)
        self._ray = ray_cluster.connect()
        # No CPU is reserved: with more environments than CPUs, the last actors would wait for ever.
        options = {
            "num_cpus": 0,
            "scheduling_strategy": "SPREAD",
            "runtime_env": ray_cluster.runtime_env(),
        }
        pickled = factory if isinstance(factory, bytes) else transport.dumps(factory, by_value=True)
        self._actor = self._ray.remote(_Actor).options(**options).remote(ray_cluster.DriverSettings(), pickled)
        self._pending: Any = None

    def post(self, message: bytes) -> None:
        self._pending = self._actor.answer.remote(message)

    def finish(self) -> Any:
        try:
            return pickle.loads(self._ray.get(self._pending))
        except self._ray.exceptions.RayActorError as error:
            raise WorkerDiedError(
                f"A Ray worker process died; Ray's account is above.{self._name_episode()}"
            ) from error

    def abort(self) -> None:
        self.is_closed = True
        if self._actor is not None and self._ray.is_initialized():
            self._ray.kill(self._actor)
        self._actor = None

    def ask_to_close(self) -> None:
        self.post(transport.dumps(("close", ())))

    def close_env(self) -> None:
        self.ask_to_close()
        with contextlib.suppress(self._ray.exceptions.RayError):
            self._ray.get(self._pending, timeout=_GRACE_SECONDS)
        self.abort()
