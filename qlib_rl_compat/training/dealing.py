"""The Trainer reads the initial states itself, and deals one to a worker when it resets it."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patching import replace, require, shadowing, wrap
from qlib_rl_compat.training.data_queue import read_in_parent
from qlib_rl_compat.training.pool import Pool, Recipe


def _tell_stage(vector_env: Any, stage: str) -> Any:
    fleet = fleet_of(vector_env)
    if fleet is not None:
        fleet.stage, fleet.ends_quietly = stage, stage == "train"
    return vector_env


def deal_initial_states(module: ModuleType) -> None:
    from qlib.rl.utils import DataQueue

    require(module, "Trainer.venv_from_iterator", "self", "iterator")
    require(module, "Trainer._call_callback_hooks")
    cls = module.Trainer

    @replace(cls, "venv_from_iterator")
    def venv_from_iterator(self: Any, iterator: Any) -> Any:
        vessel, mode, stage = self.vessel, self.finite_env_type, self.current_stage
        components = vessel.state_interpreter, vessel.action_interpreter, vessel.reward
        recipe = Recipe(
            vessel.simulator_fn, components, int(self._min_loglevel()), iterator is not None, mode == "dummy"
        )
        pool = vars(self).get("_pool") or Pool()
        started = pool.lend(mode, self.concurrency, recipe, (stage, getattr(self, "current_iter", 0)))
        vector_env = finite.around(mode, self.loggers, started)
        fleet = vector_env._fleet
        if isinstance(iterator, DataQueue):
            fleet.initial_states = read_in_parent(iterator, keep_order=stage != "train")
        elif iterator is not None:
            fleet.initial_states = iter(iterator)
        return vector_env

    @wrap(cls, "_call_callback_hooks")
    def call_hooks(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
        if "_pool" in vars(self):
            self._pool.take_back()  # hooks run between stages, when the last stage's vector env is done with
        original(self, *args, **kwargs)

    for name in ("fit", "test"):

        @wrap(cls, name)
        def run(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
            pool, make = Pool(), self.venv_from_iterator

            def make_for_stage(*args: Any, **kwargs: Any) -> Any:  # a subclass may build its own
                return _tell_stage(make(*args, **kwargs), self.current_stage)

            try:
                with shadowing(self, "_pool", pool), shadowing(self, "venv_from_iterator", make_for_stage):
                    original(self, *args, **kwargs)
                pool.close()
            finally:
                pool.abort()
