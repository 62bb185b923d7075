"""The methods of a finite vector env that speaks the installed tianshou's protocol."""

from __future__ import annotations

import warnings
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Sequence, Union

import numpy as np
from tianshou import env as tianshou_env

from qlib_rl_compat import stack
from qlib_rl_compat.envs import results, stacking, workers
from qlib_rl_compat.envs.errors import describe, is_exhaustion, stray_stop_iteration
from qlib_rl_compat.envs.fleet import Fleet
from qlib_rl_compat.envs.host import NeedsReset
from qlib_rl_compat.envs.overrides import refuse_overrides
from qlib_rl_compat.envs.tianshou_workers import FiniteFactory, UsersWorker

if TYPE_CHECKING:
    from gym import Env
    from qlib.rl.utils import LogWriter
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    Loggers = Union[LogWriter, Sequence[LogWriter], None]
    Ids = Union[int, Sequence[int], np.ndarray, None]

_BASES = {"shmem": "ShmemVectorEnv", "subproc": "SubprocVectorEnv", "dummy": "DummyVectorEnv", "ray": "RayVectorEnv"}
_QLIBS_HELPERS = (
    *("_reset_alive_envs", "_postproc_env_obs", "_set_default_obs", "_set_default_info", "_set_default_rew"),
    *("_get_default_obs", "_get_default_info", "_get_default_rew"),
)


def class_for(mode: str) -> type[FiniteVectorEnv]:
    """Qlib's class for a ``finite_env_type``."""
    from qlib.rl.utils import finite_env

    workers.check_mode(mode)
    cls: type[FiniteVectorEnv] = getattr(finite_env, f"Finite{_BASES[mode]}")
    return cls


def _mode_of(vector_env: FiniteVectorEnv) -> str | None:
    """None unless the next constructor after FiniteVectorEnv's is that of one of tianshou's four vector envs."""
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    bases = type(vector_env).__mro__
    builder = next(cls for cls in bases[bases.index(FiniteVectorEnv) + 1 :] if "__init__" in vars(cls))
    return next((mode for mode, base in _BASES.items() if builder is getattr(tianshou_env, base)), None)


def set_up(vector_env: FiniteVectorEnv, logger: Loggers, started: list[workers.Worker]) -> None:
    """Make a vector env of workers that are running already."""
    ready = iter(started)
    tianshou_env.BaseVectorEnv.__init__(vector_env, [None] * len(started), lambda _: next(ready))
    _make_finite(vector_env, logger, started)


def _set_up_users_workers(
    vector_env: FiniteVectorEnv, logger: Loggers, env_fns: Sequence[Callable[[], Env]], options: dict[str, object]
) -> None:
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    super(FiniteVectorEnv, vector_env).__init__([FiniteFactory(make) for make in env_fns], **options)
    _make_finite(vector_env, logger, [UsersWorker(worker) for worker in vector_env.workers])


def _make_finite(vector_env: FiniteVectorEnv, logger: Loggers, started: list[workers.Worker]) -> None:
    if not isinstance(logger, list):
        logger = [] if logger is None else list(logger) if isinstance(logger, tuple) else [logger]
    vector_env._logger = logger
    vector_env._collector_guarded = False
    vector_env._fleet = Fleet(started)
    for worker in started:
        worker.serve(vector_env)


def around(mode: str, logger: Loggers, started: list[workers.Worker]) -> FiniteVectorEnv:
    """A vector env on workers that are running already."""
    vector_env = object.__new__(class_for(mode))
    set_up(vector_env, logger, started)
    return vector_env


def as_vector_env(env: Env | tianshou_env.BaseVectorEnv) -> tianshou_env.BaseVectorEnv:
    """A vector env as it is, and a single environment in a finite one."""
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise TypeError(
            f"Expected a vector env or an EnvWrapper, not {describe(env)}. Make one with vectorize_env(lambda: "
            'EnvWrapper(simulator_fn, state_interpreter, action_interpreter, initial_states, reward), "dummy", 1, []).'
        )
    if hasattr(env, "__len__"):
        return env
    wrapped = class_for("dummy")(None, [lambda: env])
    # The caller cannot guard a vector env that it never sees.
    wrapped._collector_guarded = wrapped._fleet.ends_quietly = True
    return wrapped


def init(self: FiniteVectorEnv, logger: Loggers, env_fns: Sequence[Callable[[], Env]], **kwargs: object) -> None:
    """Start a worker for each function, of the kind that the class or ``worker_fn`` names."""
    if not isinstance(env_fns, (list, tuple)) or not all(map(callable, env_fns)):
        raise TypeError(
            f"Expected functions that make environments, not {describe(env_fns)}. "
            'The call is vectorize_env(lambda: EnvWrapper(...), "dummy", concurrency, loggers).'
        )
    if kwargs.get("wait_num") not in (None, len(env_fns)) or kwargs.get("timeout") is not None:
        raise ValueError("A finite vector env steps its workers together: leave out wait_num and timeout.")
    mode = _mode_of(self)
    if mode is None:
        _set_up_users_workers(self, logger, env_fns, kwargs)
        return
    unknown = sorted(set(kwargs) - {"wait_num", "timeout"})
    if unknown:
        raise TypeError(
            f"{type(self).__name__} takes no {unknown[0]!r}. To choose the workers, call "
            "FiniteVectorEnv(loggers, env_fns, worker_fn=...)."
        )
    set_up(self, logger, workers.start(mode, env_fns))


def _refuse_skipped_overrides(self: FiniteVectorEnv) -> None:
    from qlib.rl.utils import finite_env

    fix = "Remove it, or override reset and step in a subclass that comes before FiniteVectorEnv."
    refuse_overrides(self, _QLIBS_HELPERS, fix)
    refuse_overrides(finite_env, ("check_nan_observation", "is_invalid"), fix)
    refuse_overrides(super(finite_env.FiniteVectorEnv, self), ("reset", "step"), fix)


def _slots(self: FiniteVectorEnv, id: Ids) -> list[int]:
    self._assert_is_not_closed()
    return list(self._wrap_id(id))


def reset(self: FiniteVectorEnv, id: Ids = None, *, env_id: Ids = None, **kwargs: object) -> Any:
    """Begin an episode in each of these environments."""
    if not self._collector_guarded:
        warnings.warn(
            "Collector is not guarded: use `with vector_env.collector_guard():`, or the end of the data "
            "arrives as a StopIteration and the log writers never finish.",
            RuntimeWarning,
            stacklevel=2,
        )
    if id is None and env_id is None:
        _refuse_skipped_overrides(self)
    fleet: Fleet = self._fleet
    stacked, infos = fleet.reset(_slots(self, id if env_id is None else env_id), kwargs, self._logger)
    if not stack.has("reset_returns_info"):
        return stacked
    infos = [info or results.NoInfo() for info in infos]
    return results.ResetResult((stacked, stacking.object_array(infos) if stack.has("collector_needs_reset") else infos))


def step(self: FiniteVectorEnv, action: np.ndarray, id: Ids = None) -> tuple[Any, ...]:
    """Step these environments. One that has run out answers with filler."""
    fleet: Fleet = self._fleet
    *head, terminated, truncated, infos = fleet.step(_slots(self, id), action, self._logger)
    if fleet.drops_infos:
        infos = [{} for _ in infos]
    if stack.has("reset_returns_info"):
        return (*head, terminated, truncated, stacking.object_array(infos))
    if truncated.any():
        for info, ended, cut in zip(infos, terminated, truncated):
            info["TimeLimit.truncated"] = bool(cut and not ended)
    return (*head, np.logical_or(terminated, truncated), stacking.object_array(infos))


def seed(original: Callable[..., list[object]], self: FiniteVectorEnv, *args: object, **kwargs: object) -> list[object]:
    """An environment that takes its seed in ``reset`` needs an initial state, which only the fleet can deal."""
    answers = original(self, *args, **kwargs)
    for index, answer in enumerate(answers):
        if isinstance(answer, NeedsReset):
            self._fleet.seed_by_reset(index, answer.seed)
            answers[index] = [answer.seed]
    return answers


class CollectorGuard:
    """Not a generator: contextlib treats a StopIteration that passes through one specially."""

    def __init__(self, vector_env: FiniteVectorEnv) -> None:
        self._env = vector_env

    def __enter__(self) -> FiniteVectorEnv:
        self._env._collector_guarded = True
        for logger in self._env._logger:
            logger.on_env_all_ready()
        return self._env

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._env._collector_guarded = False
        if error is not None and not is_exhaustion(error):
            if isinstance(error, StopIteration):
                raise stray_stop_iteration() from error
            results.explain_unpacking(error)
            return False
        for logger in self._env._logger:
            logger.on_env_all_done()
        return True
