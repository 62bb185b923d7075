"""Qlib's Trainer: it hands out initial states, runs stages on arrays, resumes exactly and informs the writers."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Callable, ContextManager, Iterable, Iterator

from qlib.rl.trainer import trainer as upstream
from qlib.rl.trainer.trainer import Trainer
from qlib.rl.utils import EnvWrapper, LogCollector

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs import finite
from qlib_rl_compat.envs.array_simulator import NEEDS_BATCHED, makes_array_simulator
from qlib_rl_compat.envs.errors import refuse_class
from qlib_rl_compat.envs.workers import lifecycle
from qlib_rl_compat.envs.workers.lifecycle import EnvWrapperFactory, WorkerPool, inherits_memory
from qlib_rl_compat.envs.workers.worker_group import group_of
from qlib_rl_compat.patches._changes import applied, decorate, replace, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known
from qlib_rl_compat.patches.qlib.rl.trainer import _resuming
from qlib_rl_compat.policies import generation
from qlib_rl_compat.tracking.writers import stage_writers
from qlib_rl_compat.training import resume, weights
from qlib_rl_compat.training.initial_states import hand_out

if TYPE_CHECKING:
    from pathlib import Path

    from qlib.rl.trainer import TrainingVesselBase
    from qlib.rl.utils.finite_env import FiniteVectorEnv

_pools: dict[int, WorkerPool] = {}
"""Of each running trainer, by its id. Not on the trainer, which a callback may copy."""
_STAGE_METHODS = {"on_train_start": "train", "on_validate_start": "validate", "on_test_start": "test"}
_starting: dict[int, str] = {}
"""By a trainer's id: the method of its vessel that will get the next vector env. A callback's own has none."""


def logger_list() -> None:
    wrap(Trainer, "__init__", _init)


def safe_weights() -> None:
    replace(Trainer, "get_policy_state_dict", weights.read)


def dealt_states() -> None:
    require_known(Trainer, "venv_from_iterator")
    decorate(Trainer, "venv_from_iterator", _venv_from_iterator)
    _wrap_runs()


def simulator_on_arrays() -> None:
    decorate(Trainer, "venv_from_iterator", _venv_from_iterator)


def batched_mode() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import _batched

    _batched.require_known_qlib()
    decorate(Trainer, "venv_from_iterator", _venv_from_iterator)


def array_simulator() -> None:
    batched_mode()
    decorate(Trainer, "_call_callback_hooks", _call_callback_hooks)


def exact_resume() -> None:
    _resuming.wrap_trainer()
    decorate(Trainer, "fit", _fit)
    decorate(Trainer, "_call_callback_hooks", _call_callback_hooks)


def writer_events() -> None:
    from qlib_rl_compat.patches.qlib.rl.trainer import vessel

    vessel.wrap_log()
    _wrap_runs()


def _wrap_runs() -> None:
    decorate(Trainer, "fit", _fit)
    decorate(Trainer, "test", _test)
    decorate(Trainer, "_call_callback_hooks", _call_callback_hooks)


def _init(original: Callable[..., None], self: Trainer, *, loggers: finite.Loggers = None, **kwargs: object) -> None:
    original(self, loggers=list(loggers) if isinstance(loggers, (list, tuple)) else loggers, **kwargs)


def _fit(original: Callable[..., None]) -> Callable[..., None]:
    def fit(
        self: Trainer, vessel: TrainingVesselBase, ckpt_path: Path | None = None, *args: object, **kwargs: object
    ) -> None:
        with _running(self, vessel) as run:
            if "exact_resume" in applied:
                run.enter_context(resume.starting_from(ckpt_path, self, vessel))
                ckpt_path = None  # Qlib's reader would run any code that the file names
            original(self, vessel, ckpt_path, *args, **kwargs)  # a fork may take more

    return fit


def _test(original: Callable[..., None]) -> Callable[..., None]:
    def test(self: Trainer, vessel: TrainingVesselBase) -> None:
        with _running(self, vessel):
            original(self, vessel)

    return test


def _running(trainer: Trainer, vessel: TrainingVesselBase) -> contextlib.ExitStack:
    """What the rows do around a fit or a test."""
    with contextlib.ExitStack() as run:
        if "dealt_states" in applied:
            run.enter_context(_owning_workers(trainer))
            run.enter_context(_telling_own_envs_the_stage(trainer))
            run.enter_context(generation.running(getattr(vessel, "policy", None)))
        if "writer_events" in applied:
            run.enter_context(_closing_writers_on_error(trainer))
        return run.pop_all()


@contextlib.contextmanager
def _closing_writers_on_error(trainer: Trainer) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for writer in stage_writers(trainer):
            with contextlib.suppress(Exception):  # the first error is the one to report
                writer.close(failed=True)
        raise


@contextlib.contextmanager
def _owning_workers(trainer: Trainer) -> Iterator[None]:
    """However a fit or a test ends, its workers end with it."""
    outer = _pools.get(id(trainer))  # a callback may run a test in the middle of a fit
    pool = _pools[id(trainer)] = WorkerPool()
    try:
        yield
        pool.close()
    finally:
        del _pools[id(trainer)]
        if outer:
            _pools[id(trainer)] = outer
        pool.abort()


def _telling_own_envs_the_stage(trainer: Trainer) -> ContextManager[None]:
    """A trainer that builds its own vector envs must not lose validation states to a collector's resets either.

    If its ``fit`` makes them in some other way, they behave as any finite vector env does outside a trainer.
    """
    make = trainer.venv_from_iterator
    if is_library_code(make):
        return contextlib.nullcontext()

    def make_for_stage(*args: object, **kwargs: object) -> object:
        vector_env = make(*args, **kwargs)
        group = group_of(vector_env)
        if group is not None:
            group.enter_stage(trainer.current_stage)
        return vector_env

    return shadowing(trainer, "venv_from_iterator", make_for_stage)


def _call_callback_hooks(original: Callable[..., None]) -> Callable[..., None]:
    def call_callback_hooks(self: Trainer, hook_name: str, *args: object, **kwargs: object) -> None:
        _starting.pop(id(self), None)
        if id(self) in _pools and hook_name in ("on_train_end", "on_validate_end", "on_test_end"):
            _pools[id(self)].end_stage()
        for writer in stage_writers(self) if "writer_events" in applied else ():
            writer.on_trainer_hook(hook_name, self)
        with resume.around_hooks(self, hook_name) if "exact_resume" in applied else contextlib.nullcontext():
            original(self, hook_name, *args, **kwargs)
        if hook_name in _STAGE_METHODS:
            _starting[id(self)] = _STAGE_METHODS[hook_name]

    return call_callback_hooks


def _venv_from_iterator(original: Callable[..., FiniteVectorEnv]) -> Callable[..., FiniteVectorEnv]:
    def venv_from_iterator(self: Trainer, iterator: Iterable[object] | None) -> FiniteVectorEnv:
        method = _starting.pop(id(self), None)
        if "simulator_on_arrays" in applied and makes_array_simulator(self.vessel.simulator_fn):
            return _on_arrays(self, iterator)
        if "batched_mode" in applied and self.finite_env_type == "batched" and is_library_code(upstream.vectorize_env):
            from qlib_rl_compat.patches.qlib.rl.trainer import _batched

            return _batched.vector_env(self, iterator)
        if "array_simulator" in applied and method is not None:
            from qlib_rl_compat.patches.qlib.rl.trainer import _array_simulator

            on_engine = _array_simulator.vector_env(self, method, iterator, lambda: _with_workers(original, self, ()))
            if on_engine is not None:
                return on_engine
        return _with_workers(original, self, iterator)

    return venv_from_iterator


def _on_arrays(trainer: Trainer, iterator: Iterable[object] | None) -> FiniteVectorEnv:
    """A stage's vector env for a user's `ArraySimulator`."""
    from qlib_rl_compat.envs.array_env import ArrayEnvWrapper
    from qlib_rl_compat.envs.array_vector_env import ArrayVectorEnv

    if trainer.finite_env_type != "batched":
        raise ValueError(f"finite_env_type is {trainer.finite_env_type!r}. {NEEDS_BATCHED}")
    lifecycle.check_count(trainer.concurrency)
    vessel = trainer.vessel
    parts = vessel.simulator_fn, vessel.state_interpreter, vessel.action_interpreter, vessel.reward
    env = ArrayEnvWrapper(*parts, trainer.concurrency, trainer._min_loglevel())
    vector_env = ArrayVectorEnv(env, trainer.concurrency, trainer.loggers)
    hand_out(vector_env._group, trainer.current_stage, iterator)
    return vector_env


def _with_workers(
    original: Callable[..., FiniteVectorEnv], self: Trainer, iterator: Iterable[object] | None
) -> FiniteVectorEnv:
    """A stage's vector env of Qlib's own environments, which get their initial states from this process."""
    is_qlibs = upstream.EnvWrapper is EnvWrapper and upstream.LogCollector is LogCollector
    if not (is_qlibs and is_library_code(upstream.vectorize_env)):
        return original(self, iterator)  # the user builds the environments, and they read the states themselves
    if self.finite_env_type == "batched":
        raise ValueError(
            "parallel_mode batched needs the patch batched_mode, or simulator_on_arrays for an ArraySimulator. "
            "Use dummy, or see qlib-rl-compat doctor."
        )
    vessel, mode, pool = self.vessel, self.finite_env_type, _pools.get(id(self)) or WorkerPool()
    state, action, reward = vessel.state_interpreter, vessel.action_interpreter, vessel.reward
    with contextlib.ExitStack() as hidden:
        for part in (state, action, reward):
            refuse_class(part)
            if type(getattr(part, "env", None)) in weakref.ProxyTypes:  # of an earlier EnvWrapper: it cannot be copied
                hidden.enter_context(shadowing(part, "env", None))
        if inherits_memory(mode):
            vector_env = original(self, iterator)
            if mode != "dummy":
                pool.close_after_stage(vector_env.workers)
        else:
            states = None if iterator is None else ()
            factory = EnvWrapperFactory(vessel.simulator_fn, state, action, states, reward, int(self._min_loglevel()))
            vector_env = finite.from_workers(mode, self.loggers, pool.workers_for(mode, self.concurrency, factory))
    hand_out(vector_env._group, self.current_stage, iterator)
    return vector_env
