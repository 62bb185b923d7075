"""tianshou's Collector, when it is given a 0.4-style policy or one of Qlib's environments."""

from __future__ import annotations

import contextlib
import functools
import time
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np
import torch
from tianshou.data import AsyncCollector, Batch, Collector, ReplayBuffer, ReplayBufferManager, VectorReplayBuffer
from tianshou.env import BaseVectorEnv, DummyVectorEnv

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.collectors_env import CollectorsEnv
from qlib_rl_compat.envs.errors import exhaustion, is_exhaustion
from qlib_rl_compat.envs.finite import as_vector_env
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.envs.overrides import refuse_overrides
from qlib_rl_compat.envs.results import explain_unpacking
from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies.acting import State
from qlib_rl_compat.policies.collected_steps import counting_steps
from qlib_rl_compat.policies.generation import is_classic, is_qlib_program, running
from qlib_rl_compat.policies.transitions import LatestStep, keeping_infos, with_old_arguments
from qlib_rl_compat.provenance import is_library_code
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

_REWRITTEN = stack.has("collector_needs_reset")
_DROPPED_METHODS = ("_assign_buffer", "_reset_state", "_reset_env_with_ids")
_KEEP_OLD_LOOP = 'To keep the code as it is, pip install "tianshou<1.1".'


def old_collector() -> None:
    wrap(Collector, "collect", _collect)
    wrap(Collector, "reset_env", _reset_env)
    if stack.has("stats_objects"):
        wrap(AsyncCollector, "__init__", _refuse_async)
    if not _REWRITTEN:
        wrap(Collector, "_reset_env_with_ids", _reset_some)
        return
    require(Collector, "_collect")
    require(Collector, "_reset_hidden_state_based_on_type")
    require(Collector, "_compute_action_policy_hidden")
    wrap(Collector, "__init__", _init)
    wrap(Collector, "reset", _reset)
    assign(Collector, "data", property(_read_data, _write_data))


def reset_override() -> None:
    def init(original: Callable[..., None], self: Collector, *args: object, **kwargs: object) -> None:
        if is_qlib_program() and hasattr(self, "_reset_env_with_ids"):
            fix = f"Upgrade to {stack.first_release('collector_reset_options')} or later."
            refuse_overrides(self, ["_reset_env_with_ids"], fix)
        original(self, *args, **kwargs)

    wrap(Collector, "__init__", init)


def single_env() -> None:
    wrap(Collector, "__init__", _wrap_single_env)


def real_steps() -> None:
    wrap(Collector, "collect", _collect_real_steps)


def wrap_collect() -> None:
    """For ``whole_buffer``."""
    wrap(Collector, "collect", _finish_buffer)


def _finish_buffer(original: Callable[..., object], self: Collector, *args: object, **kwargs: object) -> object:
    result = original(self, *args, **kwargs)
    if type(self.buffer) is IterationBuffer:
        self.buffer.finish()
    return result


def _wrap_single_env(
    original: Callable[..., None], self: Collector, policy: BasePolicy, env: BaseVectorEnv, *args: Any, **kwargs: Any
) -> None:
    vector_env = env
    if is_qlib_program() and not (hasattr(env, "__len__") and hasattr(env, "reset")):
        core = getattr(env, "unwrapped", env)
        is_qlibs = any(cls.__module__.startswith("qlib.") for cls in type(core).__mro__)
        if is_qlibs or (is_classic(policy) and not hasattr(env, "reset")):
            vector_env = as_vector_env(env)
        elif is_classic(policy):  # from 0.5 on, the collector wraps only a gymnasium.Env
            vector_env = DummyVectorEnv([lambda: env])
    original(self, policy, vector_env, *args, **kwargs)


def _refuse_async(
    original: Callable[..., None], self: AsyncCollector, policy: BasePolicy, *args: object, **kwargs: object
) -> None:
    if is_classic(policy):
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
        if not isinstance(self.env, CollectorsEnv):  # a collect ends with a reset
            changes.enter_context(running(self.policy))
            changes.enter_context(shadowing(self, "env", CollectorsEnv(self.env)))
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


def _init(
    original: Callable[..., None], self: Collector, policy: BasePolicy, env: BaseVectorEnv, *args: Any, **kwargs: Any
) -> None:
    if is_classic(policy):
        _init_as_in_04(original, self, policy, env, *args, **kwargs)
    else:
        original(self, policy, env, *args, **kwargs)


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
    self.reset(False)


def _reset(original: Callable[..., object], self: Collector, *args: Any, **kwargs: Any) -> object:
    return (_reset_as_in_04 if is_classic(self.policy) else original)(self, *args, **kwargs)


def _reset_as_in_04(
    self: Collector, reset_buffer: bool = True, gym_reset_kwargs: object = None, *, reset_stats: bool = True
) -> object:
    """The release's own would need a user's ``reset_env`` to return the observations."""
    start = self.reset_env(gym_reset_kwargs)
    if reset_buffer:
        self.reset_buffer()
    if reset_stats:
        self.reset_stat()
    return start


def _reset_env(original: Callable[..., Any], self: Collector, *args: Any, **kwargs: Any) -> Any:
    if not is_classic(self.policy):
        return original(self, *args, **kwargs)
    with _calling_as_in_04(self):
        start = original(self, *args, **kwargs)
        if _REWRITTEN:
            self._latest_step.start(self, *start)
    return start


def _reset_some(
    original: Callable[..., None], self: Collector, local_ids: np.ndarray, *args: object, **kwargs: object
) -> None:
    with keeping_infos(self, local_ids) if isinstance(self.env, CollectorsEnv) else contextlib.nullcontext():
        original(self, local_ids, *args, **kwargs)


def _clear_state(native: Callable[..., None], rows: np.ndarray, state: State) -> None:
    if isinstance(state, torch.Tensor):
        state[rows] = 0  # the native code zeroes a copy, and so carries the state into the next episode
    else:
        native(rows, state)


def _collect_as_in_04(
    self: Collector,
    n_step: int | None = None,
    n_episode: int | None = None,
    random: bool = False,
    render: float | None = None,
    no_grad: bool = True,
    gym_reset_kwargs: dict[str, Any] | None = None,
    *,
    reset_before_collect: bool = False,
) -> None:
    """The release's own loop, without the evaluation mode that its `collect` forces on the policy."""
    if (n_step is None) == (n_episode is None) or (n_step or n_episode or 0) <= 0:
        raise TypeError(f"Give one of n_step and n_episode, above zero; got {n_step} and {n_episode}.")
    refuse_overrides(self, _DROPPED_METHODS, _KEEP_OLD_LOOP)
    if reset_before_collect:
        self.reset(False, gym_reset_kwargs)
    began, reset_env = time.monotonic(), self.reset_env
    with contextlib.ExitStack() as changes:
        changes.enter_context(shadowing(self, "reset_env", lambda *_: reset_env()))  # 0.4 passes no options at the end
        changes.enter_context(torch.no_grad() if no_grad else contextlib.nullcontext())
        clear_state = functools.partial(_clear_state, self._reset_hidden_state_based_on_type)
        changes.enter_context(shadowing(self, "_reset_hidden_state_based_on_type", clear_state))
        changes.enter_context(self._latest_step.following(self))
        if stack.has("collector_hooks"):
            changes.enter_context(shadowing(self, "collect_stats_class", _NoStatistics))
            if is_library_code(self.run_on_episode_done) and not self.get_on_episode_done_hook():
                changes.enter_context(shadowing(self, "buffer", _WithoutEpisodes(self.buffer)))
        self._collect(
            n_step=n_step, n_episode=n_episode, random=random, render=render, gym_reset_kwargs=gym_reset_kwargs
        )
    self.collect_time += time.monotonic() - began
    self.collect_episode = int(self.collect_episode)


def _collect(original: Callable[..., Any], self: Collector, *args: Any, **kwargs: Any) -> Any:
    if is_classic(self.policy):
        with _calling_as_in_04(self), counting_steps(self.buffer) as collected:
            (_collect_as_in_04 if _REWRITTEN else original)(self, *args, **kwargs)
        return collected.statistics()
    if _REWRITTEN and fleet_of(self.env) and self._pre_collect_obs_RO is None:
        kwargs["reset_before_collect"] = True  # Qlib's vessel does not know that it has to
    return original(self, *args, **kwargs)


def _collect_real_steps(
    collect: Callable[..., Any],
    self: Collector,
    n_step: int | None = None,
    n_episode: int | None = None,
    *args: object,
    **kwargs: object,
) -> Any:
    fleet = fleet_of(self.env)
    if fleet is None:
        return collect(self, n_step, n_episode, *args, **kwargs)
    if not fleet.alive:  # it ran out just as the previous collect had all its episodes
        raise exhaustion()
    with counting_steps(self.buffer) as collected:
        collected.filler_from = fleet
        wanted = (lambda: (n_episode or 0) - len(collected.episodes)) if n_episode else None
        try:
            with shadowing(fleet, "episodes_wanted", wanted):
                result = collect(self, n_step, n_episode, *args, **kwargs)
        except StopIteration as stop:
            # Left to the guard, this would skip the update that follows a collect.
            if not (is_exhaustion(stop) and (fleet.ends_quietly or (wanted and wanted() <= 0))):
                raise
            return collected.statistics()
    if isinstance(result, dict):
        result["n/st"] = collected.steps
    else:
        result.n_collected_steps = collected.steps
    return result
