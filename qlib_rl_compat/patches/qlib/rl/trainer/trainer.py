"""The Trainer deals the initial states, resumes exactly, and tells the writers what it is doing."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Callable, ContextManager, Iterable

from qlib.rl.trainer import trainer as upstream
from qlib.rl.trainer.trainer import Trainer
from qlib.rl.utils import EnvWrapper, LogCollector

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patches._changes import replace, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known
from qlib_rl_compat.patches.qlib.rl.trainer import _resuming
from qlib_rl_compat.policies import generation
from qlib_rl_compat.tracking.stages import stage_writers
from qlib_rl_compat.training import weights
from qlib_rl_compat.training.initial_states import deal
from qlib_rl_compat.training.pool import Pool, Recipe, inherits_memory

if TYPE_CHECKING:
    from qlib.rl.trainer import TrainingVesselBase
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_pools: dict[int, Pool] = {}
"""Of each running trainer, by its id. Not on the trainer, which a callback may copy."""


def logger_list() -> None:
    wrap(Trainer, "__init__", _init)


def safe_weights() -> None:
    replace(Trainer, "get_policy_state_dict", weights.read)


def dealt_states() -> None:
    require_known(Trainer, "venv_from_iterator")
    wrap(Trainer, "venv_from_iterator", _venv_from_iterator)
    wrap(Trainer, "fit", _run_with_workers)
    wrap(Trainer, "test", _run_with_workers)
    wrap(Trainer, "_call_callback_hooks", _end_stage)


def batched_mode() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import _batched

    _batched.require_known_qlib()
    wrap(Trainer, "venv_from_iterator", _batched.venv_from_iterator)


def array_simulator() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import _array_simulator, _batched

    _batched.require_known_qlib()
    wrap(Trainer, "venv_from_iterator", _array_simulator.venv_from_iterator)
    wrap(Trainer, "_call_callback_hooks", _array_simulator.note_stage)


def exact_resume() -> None:
    _resuming.wrap_trainer()


def writer_events() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import vessel

    vessel.wrap_log()
    wrap(Trainer, "fit", _run_with_writers)
    wrap(Trainer, "test", _run_with_writers)
    wrap(Trainer, "_call_callback_hooks", _tell_writers)


def _init(original: Callable[..., None], self: Trainer, *, loggers: finite.Loggers = None, **kwargs: object) -> None:
    original(self, loggers=list(loggers) if isinstance(loggers, (list, tuple)) else loggers, **kwargs)


def _run_with_writers(original: Callable[..., None], self: Trainer, *args: object, **kwargs: object) -> None:
    try:
        original(self, *args, **kwargs)
    except BaseException:
        for writer in stage_writers(self):
            with contextlib.suppress(Exception):  # the first error is the one to report
                writer.close(failed=True)
        raise


def _tell_writers(
    original: Callable[..., None], self: Trainer, hook_name: str, *args: object, **kwargs: object
) -> None:
    for writer in stage_writers(self):
        writer.on_trainer_hook(hook_name, self)
    original(self, hook_name, *args, **kwargs)


def _run_with_workers(
    original: Callable[..., None], self: Trainer, vessel: TrainingVesselBase, *args: object, **kwargs: object
) -> None:
    """However a fit or a test ends, its workers end with it."""
    outer = _pools.get(id(self))  # a callback may run a test in the middle of a fit
    pool = _pools[id(self)] = Pool()
    try:
        with _telling_own_envs_the_stage(self), generation.running(getattr(vessel, "policy", None)):
            original(self, vessel, *args, **kwargs)
        pool.close()
    finally:
        del _pools[id(self)]
        if outer:
            _pools[id(self)] = outer
        pool.abort()


def _telling_own_envs_the_stage(trainer: Trainer) -> ContextManager[None]:
    """A trainer that builds its own vector envs must not lose validation states to a collector's resets either."""
    make = trainer.venv_from_iterator
    if is_library_code(make):
        return contextlib.nullcontext()

    def make_for_stage(*args: object, **kwargs: object) -> object:
        vector_env = make(*args, **kwargs)
        fleet = fleet_of(vector_env)
        if fleet is not None:
            fleet.enter_stage(trainer.current_stage)
        return vector_env

    return shadowing(trainer, "venv_from_iterator", make_for_stage)


def _end_stage(original: Callable[..., None], self: Trainer, hook_name: str, *args: object, **kwargs: object) -> None:
    if id(self) in _pools and hook_name in ("on_train_end", "on_validate_end", "on_test_end"):
        _pools[id(self)].end_stage()
    original(self, hook_name, *args, **kwargs)


def _venv_from_iterator(
    original: Callable[..., FiniteVectorEnv], self: Trainer, iterator: Iterable[object] | None
) -> FiniteVectorEnv:
    is_qlibs = upstream.EnvWrapper is EnvWrapper and upstream.LogCollector is LogCollector
    if not (is_qlibs and is_library_code(upstream.vectorize_env)):
        return original(self, iterator)  # the user builds the environments, and they read the states themselves
    if self.finite_env_type == "batched":
        raise ValueError("parallel_mode batched needs the patch batched_mode. Use dummy, or see qlib-rl-compat doctor.")
    vessel, mode, pool = self.vessel, self.finite_env_type, _pools.get(id(self)) or Pool()
    state, action, reward = vessel.state_interpreter, vessel.action_interpreter, vessel.reward
    with contextlib.ExitStack() as hidden:
        for part in (state, action, reward):
            if type(getattr(part, "env", None)) in weakref.ProxyTypes:  # of an earlier EnvWrapper: it cannot be copied
                hidden.enter_context(shadowing(part, "env", None))
        if inherits_memory(mode):
            vector_env = original(self, iterator)
            if mode != "dummy":
                pool.close_after_stage(vector_env.workers)
        else:
            states = None if iterator is None else ()
            recipe = Recipe(vessel.simulator_fn, state, action, states, reward, int(self._min_loglevel()))
            vector_env = finite.around(mode, self.loggers, pool.lend(mode, self.concurrency, recipe))
    deal(vector_env._fleet, self.current_stage, iterator)
    return vector_env
