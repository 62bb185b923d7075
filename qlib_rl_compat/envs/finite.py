"""Qlib's finite vector envs, changed in place to speak the installed tianshou's protocol."""

from __future__ import annotations

import warnings
from types import ModuleType, TracebackType
from typing import Any, Callable, Sequence

import numpy as np
from tianshou import env as tianshou_env

from qlib_rl_compat import stack
from qlib_rl_compat.envs import stacking, workers
from qlib_rl_compat.envs.errors import describe, is_exhaustion, stray_stop_iteration
from qlib_rl_compat.envs.fleet import Fleet
from qlib_rl_compat.patching import replace, require

_BASES = {"shmem": "ShmemVectorEnv", "subproc": "SubprocVectorEnv", "dummy": "DummyVectorEnv", "ray": "RayVectorEnv"}
_classes: dict[str, Any] = {}


def _mode_of(vector_env: Any) -> str:
    for mode, base in _BASES.items():
        if isinstance(vector_env, getattr(tianshou_env, base)):
            return mode
    raise TypeError(
        f"{type(vector_env).__name__} must also derive from one of tianshou's {', '.join(_BASES.values())}."
    )


def _set_up(vector_env: Any, logger: Any, started: list[workers.Worker]) -> None:
    ready = iter(started)
    tianshou_env.BaseVectorEnv.__init__(vector_env, [None] * len(started), lambda _: next(ready))
    if not isinstance(logger, list):
        logger = [] if logger is None else list(logger) if isinstance(logger, tuple) else [logger]
    vector_env._logger = logger
    vector_env._collector_guarded = False
    vector_env._fleet = Fleet(started)


def around(mode: str, logger: Any, started: list[workers.Worker]) -> Any:
    """A vector env on workers that are running already."""
    vector_env = object.__new__(_classes[mode])
    _set_up(vector_env, logger, started)
    return vector_env


def _init(self: Any, logger: Any, env_fns: Sequence[Callable[[], Any]], **kwargs: Any) -> None:
    if not isinstance(env_fns, (list, tuple)) or not all(map(callable, env_fns)):
        raise TypeError(
            f"Expected functions that make environments, not {describe(env_fns)}. "
            'The call is vectorize_env(lambda: EnvWrapper(...), "dummy", concurrency, loggers).'
        )
    if kwargs.get("wait_num") not in (None, len(env_fns)) or kwargs.get("timeout") is not None:
        raise ValueError("A finite vector env steps its workers together: leave out wait_num and timeout.")
    unknown = sorted(set(kwargs) - {"wait_num", "timeout"})
    if unknown:
        raise TypeError(f"A finite vector env takes no argument {unknown[0]!r}.")
    _set_up(self, logger, workers.start(_mode_of(self), env_fns))


def _slots(self: Any, id: Any) -> list[int]:
    self._assert_is_not_closed()
    return [int(slot) for slot in self._wrap_id(id)]


def _reset(self: Any, id: Any = None, *, env_id: Any = None, **kwargs: Any) -> Any:
    if not self._collector_guarded:
        warnings.warn(
            "Collector is not guarded: use `with vector_env.collector_guard():`, or the end of the data "
            "arrives as a StopIteration and the log writers never finish.",
            RuntimeWarning,
            stacklevel=2,
        )
    fleet: Fleet = self._fleet
    observations, infos = zip(*fleet.reset(_slots(self, id if env_id is None else env_id), kwargs, self._logger))
    stacked = stacking.stack(observations, fleet.batches_observations)
    if not stack.has("reset_returns_info"):
        return stacked
    return stacked, stacking.object_array(infos) if stack.has("collector_needs_reset") else list(infos)


def _step(self: Any, action: Any, id: Any = None) -> tuple[Any, ...]:
    fleet: Fleet = self._fleet
    slots = _slots(self, id)
    actions = stacking.unstack(action)
    if len(actions) != len(slots):
        raise ValueError(f"Got {len(actions)} actions for {len(slots)} environments.")
    observations, rewards, terminated, truncated, infos = zip(*fleet.step(slots, actions, self._logger))
    if fleet.drops_infos:
        infos = tuple({} for _ in infos)
    head = stacking.stack(observations, fleet.batches_observations), stacking.stack(rewards)
    if stack.has("reset_returns_info"):
        return (*head, np.array(terminated), np.array(truncated), stacking.object_array(infos))
    if any(truncated):
        for info, ended, cut in zip(infos, terminated, truncated):
            info["TimeLimit.truncated"] = cut and not ended
    return (*head, np.logical_or(terminated, truncated), stacking.object_array(infos))


class _Guard:
    """Not a generator: contextlib treats a StopIteration that passes through one specially."""

    def __init__(self, vector_env: Any) -> None:
        self._env = vector_env

    def __enter__(self) -> Any:
        self._env._collector_guarded = True
        for logger in self._env._logger:
            logger.on_env_all_ready()
        return self._env

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._env._collector_guarded = False
        if error is not None and not is_exhaustion(error):
            if isinstance(error, StopIteration):
                raise stray_stop_iteration() from error
            return False
        for logger in self._env._logger:
            logger.on_env_all_done()
        return True


def speak_installed_protocol(module: ModuleType) -> None:
    require(module, "FiniteVectorEnv.__init__", "self", "logger", "env_fns", "kwargs")
    require(module, "FiniteVectorEnv.collector_guard", "self")
    require(module, "vectorize_env", "env_factory", "env_type", "concurrency", "logger")
    _classes.update({mode: require(module, f"Finite{base}") for mode, base in _BASES.items() if mode != "ray"})
    base = module.FiniteVectorEnv
    _classes["ray"] = type("FiniteRayVectorEnv", (base, tianshou_env.RayVectorEnv), {"__module__": module.__name__})

    base.__init__, base.reset, base.step = _init, _reset, _step
    base.num_envs = property(len)
    base._alive_env_ids = property(lambda self: self._fleet.alive)
    base._zombie = property(lambda self: not self._fleet.alive)

    @replace(base, "collector_guard")
    def collector_guard(self: Any) -> _Guard:
        return _Guard(self)

    @replace(module, "vectorize_env")
    def vectorize_env(env_factory: Callable[[], Any], env_type: str, concurrency: int, logger: Any) -> Any:
        from qlib.rl.utils.env_wrapper import EnvWrapper

        if isinstance(env_factory, EnvWrapper) and concurrency == 1:
            env = env_factory
            return vectorize_env(lambda: env, env_type, concurrency, logger)
        workers.check_mode(env_type)
        return _classes[env_type](logger, [env_factory] * concurrency)
