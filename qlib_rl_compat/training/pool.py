"""A Trainer's workers. Forked ones last for one stage, as in stock Qlib. Spawned ones and Ray's are slow to start,
so they last until `fit` or `test` ends, and are sent the vessel's objects again for each stage.

A vessel may keep a stage's vector env. Its workers then last as long as it does.
"""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Callable, NamedTuple, Sequence

from qlib_rl_compat.envs import process_worker, transport, workers

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
    from qlib.rl.utils import EnvWrapper


def inherits_memory(mode: str) -> bool:
    """Whether new workers of this ``finite_env_type`` see this process's objects without pickling."""
    return mode == "dummy" or (mode != "ray" and process_worker.forks())


class Recipe(NamedTuple):
    """Makes one environment. Qlib's own factory would take the whole trainer along when pickled."""

    simulator_fn: Callable[..., Simulator]
    state_interpreter: StateInterpreter
    action_interpreter: ActionInterpreter
    initial_states: tuple[()] | None
    """Empty if the parent deals them, and None if the simulator takes none."""
    reward: Reward | None
    loglevel: int

    def __call__(self) -> EnvWrapper:
        from qlib.rl.utils import EnvWrapper, LogCollector

        return EnvWrapper(*self[:-1], logger=LogCollector(self.loglevel))

    def pickled(self) -> bytes:
        """By value, so that lambdas and a notebook's classes travel too."""
        try:
            return transport.dumps(self, by_value=True)
        except Exception as error:
            raise TypeError(
                f"simulator_fn, the interpreters and the reward must be picklable to reach a worker ({error}). "
                'Open files, locks and connections inside the simulator, or use finite_env_type="dummy".'
            ) from error


class Pool:
    def __init__(self) -> None:
        self._kept: list[workers.Worker] = []
        self._mode = ""
        self._others: list[workers.Worker] = []
        """These end with their vector env."""
        self._of_this_stage: list[workers.Worker] = []

    def close_after_stage(self, started: Sequence[workers.Worker]) -> None:
        """Take charge of workers that are not kept."""
        self._others += started
        self._of_this_stage += started

    def lend(self, mode: str, count: int, recipe: Recipe) -> list[workers.Worker]:
        """Workers that have each just made a new environment from `recipe`."""
        factories = [recipe.pickled()] * count
        if any(worker.is_in_use() for worker in self._kept):
            self._others, self._kept = self._others + self._kept, []
        if (self._mode, len(self._kept)) == (mode, count) and not any(each.is_closed for each in self._kept):
            workers.build(self._kept, factories)
        else:
            workers.close(self._kept)
            self._mode, self._kept = mode, workers.start(mode, factories)
        self._of_this_stage += self._kept
        return self._kept

    def end_stage(self) -> None:
        """Close the workers that nobody can reach any more."""
        if any(worker.is_in_use() for worker in self._of_this_stage):
            gc.collect()  # only a cycle of references may be left
        unused = [worker for worker in self._others if not worker.is_in_use()]
        self._others, self._of_this_stage = [worker for worker in self._others if worker not in unused], []
        workers.close(unused)

    def close(self) -> None:
        """Let every worker finish, except those of a vector env that the program keeps."""
        self._others, self._kept = self._others + self._kept, []
        self.end_stage()
        self._others = []

    def abort(self) -> None:
        """Stop every worker at once."""
        for worker in (*self._kept, *self._others):
            worker.abort()
