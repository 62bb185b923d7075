"""A Trainer's workers, which live from the start of `fit` or `test` to its end."""

from __future__ import annotations

from typing import Any, NamedTuple

from qlib_rl_compat.envs import process_worker, transport, workers
from qlib_rl_compat.envs.host import detached_copy
from qlib_rl_compat.training import fingerprint


class Recipe(NamedTuple):
    """Makes one environment. It holds nothing else of the trainer, since it may have to be pickled."""

    simulator_fn: Any
    components: tuple[Any, Any, Any]
    """State interpreter, action interpreter and reward."""
    loglevel: int
    has_initial_states: bool
    shares_process: bool

    def __call__(self) -> Any:
        from qlib.rl.utils import EnvWrapper, LogCollector

        state, action, reward = map(detached_copy, self.components) if self.shares_process else self.components
        states = () if self.has_initial_states else None  # the parent deals them at each reset
        return EnvWrapper(self.simulator_fn, state, action, states, reward, logger=LogCollector(self.loglevel))

    def pickled(self) -> bytes:
        try:
            return transport.dumps(self, by_value=True)
        except Exception as error:
            raise TypeError(
                f"simulator_fn, the interpreters and the reward must be picklable to reach a worker ({error}). "
                'Open files, locks and connections inside the simulator, or use finite_env_type="dummy".'
            ) from error


class Pool:
    def __init__(self) -> None:
        self._workers: list[workers.Worker] = []
        self._mode = ""
        self._extra: list[workers.Worker] = []
        self._in_use = False

    def lend(self, mode: str, count: int, recipe: Recipe, occasion: object) -> list[workers.Worker]:
        """Workers that have each just made a new environment from `recipe`."""
        inherits = mode == "dummy" or (mode != "ray" and process_worker.forks())
        factory: Any = recipe if inherits else recipe.pickled()
        if mode == "dummy":
            return workers.start(mode, [factory] * count)
        if self._in_use:  # a vessel that makes a second vector env while it works with the first
            started = workers.start(mode, [factory] * count, occasion)
            self._extra += started
            return started
        usable = (self._mode, len(self._workers)) == (mode, count) and not any(each.is_closed for each in self._workers)
        if usable and (not inherits or self._still_match(recipe)):
            workers.build(self._workers, [None if inherits else factory] * count, occasion)
        else:
            self.close()
            self._mode, self._workers = mode, workers.start(mode, [factory] * count, occasion)
        self._in_use = True
        return self._workers

    def _still_match(self, recipe: Recipe) -> bool:
        current = fingerprint.of(recipe)
        if current is None:
            return False
        for worker in self._workers:
            worker.begin("inspect_factory", fingerprint.of)
        return {worker.finish() for worker in self._workers} == {current}

    def take_back(self) -> None:
        workers.close(self._extra)
        self._extra, self._in_use = [], False

    def close(self) -> None:
        self.take_back()
        workers.close(self._workers)
        self._workers = []

    def abort(self) -> None:
        for worker in (*self._workers, *self._extra):
            worker.abort()
