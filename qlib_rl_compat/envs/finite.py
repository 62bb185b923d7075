"""The methods that the patch ``finite_env`` puts on Qlib's ``FiniteVectorEnv``.

They speak the installed tianshou's protocol to the collector, and give Qlib's writers what stock gives them.
Which worker runs what is left to the vector env's `WorkerGroup`.
"""

from __future__ import annotations

import copy
import warnings
from itertools import compress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Sequence, Union

import numpy as np
from tianshou import env as tianshou_env

from qlib_rl_compat import stack
from qlib_rl_compat.envs import protocols, stacking
from qlib_rl_compat.envs.errors import describe, is_exhaustion, refuse_overrides, stray_stop_iteration
from qlib_rl_compat.envs.workers import lifecycle
from qlib_rl_compat.envs.workers.base import FiniteFactory, TianshouWorker, Worker
from qlib_rl_compat.envs.workers.host import EnvHost, NeedsReset
from qlib_rl_compat.envs.workers.transport import PickledError
from qlib_rl_compat.envs.workers.worker_group import WorkerGroup

if TYPE_CHECKING:
    from gym import Env
    from qlib.rl.utils import LogWriter
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    from qlib_rl_compat.envs.protocols import Step

    Loggers = Union[LogWriter, Sequence[LogWriter], None]
    Ids = Union[int, Sequence[int], np.ndarray, None]

_BASES = {"shmem": "ShmemVectorEnv", "subproc": "SubprocVectorEnv", "dummy": "DummyVectorEnv", "ray": "RayVectorEnv"}
_QLIBS_HELPERS = (
    *("_reset_alive_envs", "_postproc_env_obs", "_set_default_obs", "_set_default_info", "_set_default_rew"),
    *("_get_default_obs", "_get_default_info", "_get_default_rew"),
)
"""What Qlib's own ``reset`` and ``step`` call, and these do not."""


def class_for(mode: str) -> type[FiniteVectorEnv]:
    """Qlib's class for a ``finite_env_type``."""
    from qlib.rl.utils import finite_env

    lifecycle.check_mode(mode)
    cls: type[FiniteVectorEnv] = getattr(finite_env, f"Finite{_BASES[mode]}")
    return cls


def _mode_of(vector_env: FiniteVectorEnv) -> str | None:
    """The ``finite_env_type`` that the class stands for. None for a mix with a vector env of the user's own."""
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    bases = type(vector_env).__mro__
    builder = next(cls for cls in bases[bases.index(FiniteVectorEnv) + 1 :] if "__init__" in vars(cls))
    return next((mode for mode, base in _BASES.items() if builder is getattr(tianshou_env, base)), None)


def set_up(vector_env: FiniteVectorEnv, logger: Loggers, started: list[Worker]) -> None:
    """Initialise `vector_env` on workers that are running already."""
    ready = iter(started)
    tianshou_env.BaseVectorEnv.__init__(vector_env, [None] * len(started), lambda _: next(ready))
    _make_finite(vector_env, logger, started)


def _set_up_users_workers(
    vector_env: FiniteVectorEnv, logger: Loggers, env_fns: Sequence[Callable[[], Env]], options: dict[str, object]
) -> None:
    """Let the user's vector env or ``worker_fn`` start the workers, and take them over."""
    from qlib.rl.utils.finite_env import FiniteVectorEnv

    worker_fn: Any = options.get("worker_fn")
    if worker_fn is None:
        marked = [FiniteFactory(make) if callable(make) else make for make in env_fns]
        super(FiniteVectorEnv, vector_env).__init__(marked, **options)
    else:
        given = iter(env_fns)  # tianshou 0.5 would put a wrapper of its own around each
        options = {**options, "worker_fn": lambda _: worker_fn(next(given))}
        super(FiniteVectorEnv, vector_env).__init__(env_fns, **options)
    _make_finite(vector_env, logger, [TianshouWorker(worker) for worker in vector_env.workers])


def _make_finite(vector_env: FiniteVectorEnv, logger: Loggers, started: list[Worker]) -> None:
    if isinstance(logger, tuple):
        logger = list(logger)
    elif not isinstance(logger, list):
        logger = [] if logger is None else [logger]
    vector_env._logger = logger
    vector_env._collector_guarded = False
    vector_env._group = WorkerGroup(started)
    for worker in started:
        worker.attach_to(vector_env)


def from_workers(mode: str, logger: Loggers, started: list[Worker]) -> FiniteVectorEnv:
    """A new vector env of this ``finite_env_type``, on workers that are running already."""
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
    wrapped._collector_guarded = wrapped._group.ends_quietly = True
    return wrapped


def init(self: FiniteVectorEnv, logger: Loggers, env_fns: Sequence[Callable[[], Env]], **kwargs: object) -> None:
    """Start a worker for each function, of the kind that the class or ``worker_fn`` names."""
    mode = _mode_of(self)
    if not hasattr(env_fns, "__len__") or (mode is not None and not all(map(callable, env_fns))):
        raise TypeError(
            f"Expected functions that make environments, not {describe(env_fns)}. "
            'The call is vectorize_env(lambda: EnvWrapper(...), "dummy", concurrency, loggers).'
        )
    if kwargs.get("wait_num") not in (None, len(env_fns)) or kwargs.get("timeout") is not None:
        raise ValueError("A finite vector env steps its workers together: leave out wait_num and timeout.")
    if mode is None:
        _set_up_users_workers(self, logger, env_fns, kwargs)
        return
    unknown = sorted(set(kwargs) - {"wait_num", "timeout"})
    if unknown:
        raise TypeError(
            f"{type(self).__name__} takes no {unknown[0]!r}. To choose the workers, call "
            "FiniteVectorEnv(loggers, env_fns, worker_fn=...)."
        )
    set_up(self, logger, lifecycle.start_workers(mode, env_fns))


def _refuse_skipped_overrides(self: FiniteVectorEnv) -> None:
    from qlib.rl.utils import finite_env

    fix = "Remove it, or override reset and step in a subclass that comes before FiniteVectorEnv."
    refuse_overrides(self, _QLIBS_HELPERS, fix)
    refuse_overrides(finite_env, ("check_nan_observation", "is_invalid"), fix)
    refuse_overrides(super(finite_env.FiniteVectorEnv, self), ("reset", "step"), fix)


def slots_of(self: FiniteVectorEnv, id: Ids) -> list[int]:
    """The environments that a call names: all of them for None."""
    self._assert_is_not_closed()
    return list(self._wrap_id(id))


def warn_if_unguarded(self: FiniteVectorEnv) -> None:
    """Qlib's warning at a reset outside ``collector_guard()``."""
    if not self._collector_guarded:
        warnings.warn(
            "Collector is not guarded: use `with vector_env.collector_guard():`, or the end of the data "
            "arrives as a StopIteration and the log writers never finish.",
            RuntimeWarning,
            stacklevel=3,
        )


def _as_stacked(observation: object) -> object:
    """What writers get from stock Qlib: a row of the stacked observations, which is a NumPy value and a copy."""
    return np.array(observation)[()] if isinstance(observation, (np.ndarray, int, float)) else observation


def reset(self: FiniteVectorEnv, id: Ids = None, *, env_id: Ids = None, **kwargs: object) -> Any:
    """Begin an episode in each of these environments."""
    warn_if_unguarded(self)
    if id is None and env_id is None:
        _refuse_skipped_overrides(self)
    group: WorkerGroup = self._group
    slots = slots_of(self, id if env_id is None else env_id)
    indices = group.workers_at(slots)
    starts = {}
    try:
        if group.hosts:
            for index, assigned in group.assign_states(indices):
                starts[index] = group.hosts[index].reset(assigned, kwargs)
        else:
            asked = [(index, (assigned, kwargs)) for index, assigned in group.assign_states(indices)]
            answers = group.ask("reset", asked)
            if isinstance(answers, PickledError):
                raise answers.rebuild()
            starts = {index: answer for (index, _), answer in zip(asked, answers)}
    except BaseException:
        group.abort()
        raise
    for index, start in starts.items():
        if start is None:
            group.alive.remove(index)
            continue
        note_start(group, index, start)
        for logger in self._logger:
            logger.on_env_reset(type(slots[0])(index), _as_stacked(start[0]))
    observations, infos = zip(*map(group.start_of, group.after_reset(slots, indices)))
    return reset_result(stacking.stack(observations, group.batches_observations), infos)


def note_start(group: WorkerGroup, index: int, start: tuple[Any, dict[str, Any]]) -> None:
    """Keep a worker's first observation and info. As in stock Qlib, the very first observation is the placeholder."""
    group.unplayed[index] = start
    if group.placeholder is None:
        group.placeholder = copy.deepcopy(start[0]), {}


def step(self: FiniteVectorEnv, action: np.ndarray, id: Ids = None) -> tuple[Any, ...]:
    """Step these environments. One that has run out answers with a placeholder, of which the writers do not hear."""
    group: WorkerGroup = self._group
    slots = slots_of(self, id)
    indices, actions = group.workers_at(slots), stacking.unstack(action)
    if len(actions) != len(slots):
        raise ValueError(f"Got {len(actions)} actions for {len(slots)} environments.")
    is_real = [index in group.alive for index in indices]
    if not all(is_real):
        indices, actions = list(compress(indices, is_real)), list(compress(actions, is_real))
    try:
        if group.hosts:  # called from here, so that a user's traceback has few frames of this package
            answers: Any = list(map(EnvHost.step, map(group.hosts.__getitem__, indices), actions))
        else:
            answers = group.ask("step", [(index, (each,)) for index, each in zip(indices, actions)])
            if isinstance(answers, PickledError):
                raise answers.rebuild()
    except BaseException:
        group.abort()
        raise
    steps = _tell_writers(self, indices, type(slots[0]), answers)
    indices = group.after_step(slots, is_real)
    if group.real_rows is not None:
        steps = _with_placeholders(group, indices, is_real, steps)
    observations, rewards, terminated, truncated, infos = zip(*steps)
    stacked = stacking.stack(observations, group.batches_observations), stacking.stack(rewards)
    return step_result(group, *stacked, np.array(terminated), np.array(truncated), infos)


def _tell_writers(self: FiniteVectorEnv, indices: list[int], id_type: type, answers: list[Step]) -> list[Step]:
    """Report each real step, and return them with the types that writers get from stock Qlib.

    `id_type` is the type of the collector's environment ids, in which stock passes them on.
    """
    steps = []
    unplayed, writers = self._group.unplayed, self._logger
    rewards = np.array([answer[1] for answer in answers])
    for index, reward, (observation, _, terminated, truncated, info) in zip(indices, rewards, answers):
        unplayed.pop(index, None)
        info["env_id"] = env_id = id_type(index)
        observation = _as_stacked(observation)
        done = np.True_ if terminated or truncated else np.False_
        for writer in writers:
            writer.on_env_step(env_id, observation, reward, done, info)
        steps.append((observation, reward, terminated, truncated, info))
    return steps


def _with_placeholders(group: WorkerGroup, indices: list[int], is_real: list[bool], steps: list[Step]) -> list[Step]:
    """A step for each of these workers, given the real ones."""
    info: dict[str, Any] = {}
    if steps:  # A placeholder must have the shape of the real rows, or they cannot be stacked together
        _, reward, _, _, info = steps[0]
        group.placeholder_reward = np.zeros_like(reward)[()]

    def placeholder(index: int) -> Step:
        return group.start_of(index)[0], group.placeholder_reward, False, False, {**info, "env_id": index}

    real_steps = iter(steps)
    return [next(real_steps) if real else placeholder(index) for index, real in zip(indices, is_real)]


def reset_result(observations: object, infos: Sequence[dict[str, Any]]) -> Any:
    """What ``reset`` returns in the installed tianshou's protocol."""
    if not stack.has("reset_returns_info"):
        return observations
    infos = [info or protocols.NoInfo() for info in infos]
    is_array = stack.has("collector_needs_reset")
    return protocols.ResetResult((observations, stacking.object_array(infos) if is_array else infos))


def step_result(
    group: WorkerGroup,
    observations: object,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    infos: Sequence[dict[str, Any]],
) -> tuple[Any, ...]:
    """What ``step`` returns in the installed tianshou's protocol."""
    if group.drops_infos:
        infos = [{} for _ in infos]
    if stack.has("reset_returns_info"):
        return observations, rewards, terminated, truncated, stacking.object_array(infos)
    if truncated.any():
        for info, ended, cut in zip(infos, terminated, truncated):
            info["TimeLimit.truncated"] = bool(cut and not ended)
    return observations, rewards, np.logical_or(terminated, truncated), stacking.object_array(infos)


def seed(original: Callable[..., list[object]], self: FiniteVectorEnv, *args: object, **kwargs: object) -> list[object]:
    """Seed each environment. One that takes its seed in ``reset`` needs an initial state, which the group has."""
    answers = original(self, *args, **kwargs)
    for index, answer in enumerate(answers):
        if isinstance(answer, NeedsReset):
            self._group.seed_by_reset(index, answer.seed)
            answers[index] = [answer.seed]
    return answers


class CollectorGuard:
    """``collector_guard()``: tells the writers of a collect's start and end, and swallows the end of the data.

    It is no generator, since contextlib treats a StopIteration that passes through one specially.
    """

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
            protocols.explain_unpacking(error)
            return False
        for logger in self._env._logger:
            logger.on_env_all_done()
        return True
