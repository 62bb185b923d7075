"""tianshou's Collector, when it is given a 0.4-style policy or one of Qlib's environments."""

from __future__ import annotations

import contextlib
import time
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import torch
from tianshou.data import AsyncCollector, Batch, Collector, ReplayBuffer, ReplayBufferManager, VectorReplayBuffer
from tianshou.env import BaseVectorEnv, DummyVectorEnv

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.errors import exhaustion, is_exhaustion, refuse_overrides
from qlib_rl_compat.envs.finite import as_vector_env
from qlib_rl_compat.envs.protocols import explain_unpacking
from qlib_rl_compat.envs.workers.worker_group import WorkerGroup, group_of
from qlib_rl_compat.patches._changes import applied, assign, decorate, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies.collecting import (
    CollectedSteps,
    LatestStep,
    VectorEnvAdapter,
    counting_steps,
    keeping_infos,
    with_old_arguments,
)
from qlib_rl_compat.policies.generation import has_04_api, is_qlib_program, running
from qlib_rl_compat.provenance import is_library_code
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

_REWRITTEN = stack.has("collector_needs_reset")
_DROPPED_METHODS = ("_assign_buffer", "_reset_state", "_reset_env_with_ids")
_KEEP_OLD_LOOP = 'To keep the code as it is, pip install "tianshou<1.1".'


def old_collector() -> None:
    wrap_collect()
    decorate(Collector, "reset_env", _reset_env)
    if stack.has("stats_objects"):
        wrap(AsyncCollector, "__init__", _refuse_async)
    if not _REWRITTEN:
        decorate(Collector, "_reset_env_with_ids", _reset_some)
        return
    require(Collector, "_collect")
    require(Collector, "_compute_action_policy_hidden")
    decorate(Collector, "__init__", _init)
    decorate(Collector, "reset", _reset)
    assign(Collector, "data", property(_read_data, _write_data))


def reset_override() -> None:
    decorate(Collector, "__init__", _init)


def single_env() -> None:
    decorate(Collector, "__init__", _init)


def real_steps() -> None:
    wrap_collect()


def wrap_collect() -> None:
    """Install the wrapper that ``old_collector``, ``real_steps`` and ``whole_buffer`` share."""
    decorate(Collector, "collect", _wrapped_collect)


def _init(original: Callable[..., None]) -> Callable[..., None]:
    def init(self: Collector, policy: BasePolicy, env: BaseVectorEnv, *args: Any, **kwargs: Any) -> None:
        if "reset_override" in applied and is_qlib_program() and hasattr(self, "_reset_env_with_ids"):
            fix = f"Upgrade to {stack.first_release('collector_reset_options')} or later."
            refuse_overrides(self, ["_reset_env_with_ids"], fix)
        if "single_env" in applied:
            env = _vectorised(env, policy)
        if _REWRITTEN and "old_collector" in applied and has_04_api(policy):
            _init_as_in_04(original, self, policy, env, *args, **kwargs)
            self.reset(False)
        else:
            original(self, policy, env, *args, **kwargs)

    return init


def _vectorised(env: Any, policy: BasePolicy) -> BaseVectorEnv:
    """A single environment in a vector env, where the collector could not do that itself. Anything else as it is."""
    if not is_qlib_program() or (hasattr(env, "__len__") and hasattr(env, "reset")):
        return env
    core = getattr(env, "unwrapped", env)
    is_qlibs = any(cls.__module__.startswith("qlib.") for cls in type(core).__mro__)
    if is_qlibs or (has_04_api(policy) and not hasattr(env, "reset")):
        return as_vector_env(env)
    return DummyVectorEnv([lambda: env]) if has_04_api(policy) else env  # from 0.5 on, it wraps only a gymnasium.Env


def _refuse_async(
    original: Callable[..., None], self: AsyncCollector, policy: BasePolicy, *args: object, **kwargs: object
) -> None:
    if has_04_api(policy):
        raise TypeError(
            "This release's AsyncCollector cannot run a policy with tianshou 0.4's API. "
            'Use Collector on a vector env without wait_num and timeout, or pip install "tianshou<1".'
        )
    original(self, policy, *args, **kwargs)


def _read_data(self: Collector) -> object:
    if "data" not in vars(self):
        raise AttributeError(f"This release's Collector has no data. Use its buffer or preprocess_fn. {_KEEP_OLD_LOOP}")
    return vars(self)["data"]


def _write_data(self: Collector, value: object) -> None:
    if "_latest_step" in vars(self):
        raise AttributeError(f"This release's Collector would ignore its data. Use preprocess_fn. {_KEEP_OLD_LOOP}")
    vars(self)["data"] = value


@contextlib.contextmanager
def _calling_as_in_04(self: Collector) -> Iterator[None]:
    """Around whatever calls the vector env, the policy or ``preprocess_fn``."""
    with contextlib.ExitStack() as changes:
        if not isinstance(self.env, VectorEnvAdapter):  # a collect ends with a reset
            changes.enter_context(running(self.policy))
            changes.enter_context(shadowing(self, "env", VectorEnvAdapter(self.env)))
            if not _REWRITTEN and self.preprocess_fn:
                changes.enter_context(shadowing(self, "preprocess_fn", with_old_arguments(self.preprocess_fn)))
        try:
            yield
        except ValueError as error:
            explain_unpacking(error)
            raise


class _NoStatistics:
    """`CollectedSteps` has them all. The native ones grow an array at every step, and refuse some distributions."""

    def update_at_step_batch(self, *args: object, **kwargs: object) -> None: ...

    def update_at_episode_done(self, *args: object, **kwargs: object) -> None: ...


class _WithoutEpisodes:
    """A buffer as the collector's loop sees it. That copies out each finished episode, for hooks and statistics."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def get_buffer_indices(self, start: int, stop: int) -> None: ...

    def __getitem__(self, rows: np.ndarray | None) -> Batch | None:
        return None if rows is None else self._buffer[rows]

    def __len__(self) -> int:
        return len(self._buffer)


def _init_as_in_04(
    original: Callable[..., None],
    self: Collector,
    policy: BasePolicy,
    env: BaseVectorEnv,
    buffer: ReplayBuffer | None = None,
    preprocess_fn: Any = None,
    exploration_noise: bool = False,
    **kwargs: Any,
) -> None:
    refuse_overrides(self, _DROPPED_METHODS, _KEEP_OLD_LOOP)
    if isinstance(preprocess_fn, bool):  # the installed release's order of arguments
        preprocess_fn, exploration_noise = None, preprocess_fn
    count = len(env) if hasattr(env, "__len__") else 1
    if buffer is None:
        buffer = VectorReplayBuffer(count, count)  # later releases would allocate 10,000 rows for each
    if count > 1 and not isinstance(buffer, ReplayBufferManager):
        raise TypeError(f"A {type(buffer).__name__} serves one environment. For {count}, use a VectorReplayBuffer.")
    original(self, policy, env, buffer, exploration_noise=exploration_noise, **kwargs)
    self.preprocess_fn = preprocess_fn
    self._latest_step = LatestStep()


def _reset(original: Callable[..., object]) -> Callable[..., object]:
    def reset(self: Collector, *args: Any, **kwargs: Any) -> object:
        if not has_04_api(self.policy):
            return original(self, *args, **kwargs)
        # The release's own would need a user's reset_env to return the observations.
        reset_buffer, gym_reset_kwargs, reset_stats = _reset_arguments(*args, **kwargs)
        start = self.reset_env(gym_reset_kwargs)
        if reset_buffer:
            self.reset_buffer()
        if reset_stats:
            self.reset_stat()
        return start

    return reset


def _reset_arguments(
    reset_buffer: bool = True, gym_reset_kwargs: object = None, *, reset_stats: bool = True
) -> tuple[bool, object, bool]:
    """Reads the arguments of ``reset`` in 0.4's order."""
    return reset_buffer, gym_reset_kwargs, reset_stats


def _reset_env(original: Callable[..., Any]) -> Callable[..., Any]:
    def reset_env(self: Collector, *args: Any, **kwargs: Any) -> Any:
        if not has_04_api(self.policy):
            return original(self, *args, **kwargs)
        with _calling_as_in_04(self):
            start = original(self, *args, **kwargs)
            if _REWRITTEN:
                self._latest_step.start(self, *start)
        return start

    return reset_env


def _reset_some(original: Callable[..., None]) -> Callable[..., None]:
    def reset_some(self: Collector, local_ids: np.ndarray, *args: object, **kwargs: object) -> None:
        with keeping_infos(self, local_ids) if isinstance(self.env, VectorEnvAdapter) else contextlib.nullcontext():
            original(self, local_ids, *args, **kwargs)

    return reset_some


def _wrapped_collect(original: Callable[..., Any]) -> Callable[..., Any]:
    def collect(
        self: Collector, n_step: int | None = None, n_episode: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        is_04 = "old_collector" in applied and has_04_api(self.policy)
        group = group_of(self.env) if "real_steps" in applied else None
        if _REWRITTEN and not is_04 and group_of(self.env) and self._pre_collect_obs_RO is None:
            kwargs["reset_before_collect"] = True  # Qlib's vessel does not know that it has to
        if not (is_04 or group):
            result = original(self, n_step, n_episode, *args, **kwargs)
            _finish_buffer(self.buffer)
            return result
        with counting_steps(self.buffer) as collected, _LeavingOutPlaceholders(collected, group, n_episode):
            result = None
            with _calling_as_in_04(self) if is_04 else contextlib.nullcontext():
                if is_04 and _REWRITTEN:
                    with _looping_as_in_04(self, n_step, n_episode, *args, **kwargs) as options:
                        self._collect(n_step=n_step, n_episode=n_episode, **options)
                else:
                    result = original(self, n_step, n_episode, *args, **kwargs)
            collected.require_used()
        _finish_buffer(self.buffer)
        if result is None or is_04:
            return collected.statistics()
        if isinstance(result, dict):
            result["n/st"] = collected.steps
        else:
            result.n_collected_steps = collected.steps
        return result

    return collect


def _finish_buffer(buffer: ReplayBuffer) -> None:
    if type(buffer) is IterationBuffer:
        buffer.finish()


class _LeavingOutPlaceholders:
    """Around a collect: only a finite vector env's real steps are stored, and running out may end it with a result.

    Not a generator: contextlib treats a StopIteration that passes through one specially.
    """

    def __init__(self, collected: CollectedSteps, group: WorkerGroup | None, n_episode: int | None) -> None:
        self._collected, self._group, self._n_episode = collected, group, n_episode

    def _episodes_wanted(self) -> int:
        return (self._n_episode or 0) - len(self._collected.episodes)

    def __enter__(self) -> None:
        if self._group is None:
            return
        if not self._group.alive:  # it ran out just as the previous collect had all its episodes
            raise exhaustion()
        self._collected.placeholders_from = self._group
        self._group.episodes_wanted = self._episodes_wanted if self._n_episode else None

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if self._group is None:
            return False
        self._group.episodes_wanted = None
        has_all = bool(self._n_episode) and self._episodes_wanted() <= 0
        # Left to the guard, running out would skip the update that follows a collect.
        return error is not None and is_exhaustion(error) and (self._group.ends_quietly or has_all)


@contextlib.contextmanager
def _looping_as_in_04(
    self: Collector,
    n_step: int | None,
    n_episode: int | None,
    random: bool = False,
    render: float | None = None,
    no_grad: bool = True,
    gym_reset_kwargs: dict[str, Any] | None = None,
    *,
    reset_before_collect: bool = False,
) -> Iterator[dict[str, object]]:
    """Around the release's own loop, which is called directly: its ``collect`` would force evaluation mode.

    Takes the arguments of 0.4's ``collect``, and yields the loop's options.
    """
    if (n_step is None) == (n_episode is None) or (n_step or n_episode or 0) <= 0:
        raise TypeError(f"Give one of n_step and n_episode, above zero; got {n_step} and {n_episode}.")
    refuse_overrides(self, _DROPPED_METHODS, _KEEP_OLD_LOOP)
    if reset_before_collect:
        self.reset(False, gym_reset_kwargs)
    began, reset_env = time.monotonic(), self.reset_env
    with contextlib.ExitStack() as changes:
        # 0.4 passes nothing to the reset that ends a collect, so a user's reset_env may take nothing.
        changes.enter_context(shadowing(self, "reset_env", lambda *_, **__: reset_env()))
        changes.enter_context(torch.no_grad() if no_grad else contextlib.nullcontext())
        changes.enter_context(self._latest_step.during_collect(self))
        if stack.has("collector_hooks"):  # these two only save time, so it does no harm if they are never used
            changes.enter_context(shadowing(self, "collect_stats_class", _NoStatistics))
            if is_library_code(self.run_on_episode_done) and not self.get_on_episode_done_hook():
                changes.enter_context(shadowing(self, "buffer", _WithoutEpisodes(self.buffer)))
        yield {"random": random, "render": render, "gym_reset_kwargs": gym_reset_kwargs}
    self.collect_time += time.monotonic() - began
    self.collect_episode = int(self.collect_episode)
