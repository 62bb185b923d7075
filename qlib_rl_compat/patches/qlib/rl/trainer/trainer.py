"""The Trainer deals the initial states, resumes exactly, and tells the writers what it is doing."""

from __future__ import annotations

import contextlib
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Iterator, Mapping

from qlib.rl.trainer import trainer as upstream
from qlib.rl.trainer.trainer import Trainer
from qlib.rl.utils import DataQueue, EnvWrapper

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patches._changes import applied, replace, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known
from qlib_rl_compat.tracking.stages import stage_writers
from qlib_rl_compat.training import checkpoint_files, resume, weights
from qlib_rl_compat.training.initial_states import read_in_parent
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
    _wrap_runs()


def batched_mode() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import _batched

    _batched.require_reproduced()
    wrap(Trainer, "venv_from_iterator", _venv_from_iterator)


def exact_resume() -> None:
    wrap(Trainer, "state_dict", _state_dict)
    wrap(Trainer, "load_state_dict", _load_state_dict)
    _wrap_runs()


def writer_events() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import vessel

    vessel.wrap_log()
    _wrap_runs()


def _wrap_runs() -> None:
    wrap(Trainer, "fit", _fit)
    wrap(Trainer, "test", _test)
    wrap(Trainer, "_call_callback_hooks", _call_callback_hooks)


def _init(original: Callable[..., None], self: Trainer, *, loggers: finite.Loggers = None, **kwargs: object) -> None:
    original(self, loggers=list(loggers) if isinstance(loggers, (list, tuple)) else loggers, **kwargs)


def _fit(
    original: Callable[..., None], self: Trainer, vessel: TrainingVesselBase, ckpt_path: Path | None = None
) -> None:
    with _running(self):
        if "exact_resume" in applied:
            with resume.starting_from(ckpt_path, self, vessel):
                original(self, vessel)
        else:
            original(self, vessel, ckpt_path)


def _test(original: Callable[..., None], self: Trainer, vessel: TrainingVesselBase) -> None:
    with _running(self):
        original(self, vessel)


@contextlib.contextmanager
def _running(trainer: Trainer) -> Iterator[None]:
    """However a fit or a test ends, its workers end with it, and the writers close their files."""
    outer = _pools.get(id(trainer))  # a callback may run a test in the middle of a fit
    pool = _pools[id(trainer)] = Pool()
    try:
        with _telling_own_envs_the_stage(trainer):
            yield
        pool.close()
    except BaseException:
        for writer in stage_writers(trainer) if "writer_events" in applied else ():
            with contextlib.suppress(Exception):  # the first error is the one to report
                writer.close(failed=True)
        raise
    finally:
        del _pools[id(trainer)]
        if outer:
            _pools[id(trainer)] = outer
        pool.abort()


def _telling_own_envs_the_stage(trainer: Trainer) -> ContextManager[None]:
    """A trainer that builds its own vector envs must not lose validation states to a collector's resets either."""
    make = trainer.venv_from_iterator
    if "dealt_states" not in applied or is_library_code(make):
        return contextlib.nullcontext()

    def make_for_stage(*args: object, **kwargs: object) -> object:
        vector_env = make(*args, **kwargs)
        fleet = fleet_of(vector_env)
        if fleet is not None:
            fleet.enter_stage(trainer.current_stage)
        return vector_env

    return shadowing(trainer, "venv_from_iterator", make_for_stage)


def _call_callback_hooks(
    original: Callable[..., None], self: Trainer, hook_name: str, *args: object, **kwargs: object
) -> None:
    if id(self) in _pools and hook_name in ("on_train_end", "on_validate_end", "on_test_end"):
        _pools[id(self)].end_stage()
    if "writer_events" in applied:
        for writer in stage_writers(self):
            writer.on_trainer_hook(hook_name, self)
    original(self, hook_name, *args, **kwargs)
    if "exact_resume" in applied and hook_name == "on_fit_start":
        resume.after_fit_start(self)


def _venv_from_iterator(
    original: Callable[..., FiniteVectorEnv], self: Trainer, iterator: Iterable[object] | None
) -> FiniteVectorEnv:
    if self.finite_env_type == "batched" and is_library_code(upstream.vectorize_env):
        from qlib_rl_compat.patches.qlib.rl.trainer import _batched

        return _dealing(_batched.vector_env(self), self, iterator)
    if not is_library_code(upstream.vectorize_env) or upstream.EnvWrapper is not EnvWrapper:
        return original(self, iterator)  # the user builds the environments, and they read the states themselves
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
    return _dealing(vector_env, self, iterator)


def _dealing(vector_env: FiniteVectorEnv, trainer: Trainer, iterator: Iterable[object] | None) -> FiniteVectorEnv:
    fleet = fleet_of(vector_env)
    assert fleet is not None
    fleet.enter_stage(trainer.current_stage)
    if isinstance(iterator, DataQueue):
        fleet.initial_states = read_in_parent(iterator, keep_order=trainer.current_stage != "train")
    elif iterator is not None:
        fleet.initial_states = iter(iterator)
    return vector_env


def _state_dict(original: Callable[..., dict[str, Any]], self: Trainer) -> dict[str, Any]:
    return {**original(self), resume.SECTION: resume.capture(self)}


def _load_state_dict(original: Callable[..., None], self: Trainer, state_dict: Mapping[str, Any]) -> None:
    saved = checkpoint_files.from_portable(state_dict)
    section = resume.section_of(saved)
    # Callbacks and loggers that the saved run did not have start afresh.
    callbacks = {name: each for name, each in self.named_callbacks().items() if name in saved["callbacks"]}
    loggers = {name: each for name, each in self.named_loggers().items() if name in saved["loggers"]}
    with shadowing(self, "named_callbacks", lambda: callbacks), shadowing(self, "named_loggers", lambda: loggers):
        original(self, saved)
    resume.restore(self, section)
