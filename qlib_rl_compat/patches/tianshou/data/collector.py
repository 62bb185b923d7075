"""tianshou's Collector, when it is given a 0.4-style policy or one of Qlib's environments."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import BaseVectorEnv

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.errors import exhaustion, is_exhaustion
from qlib_rl_compat.envs.finite import as_vector_env
from qlib_rl_compat.envs.fleet import Fleet, fleet_of
from qlib_rl_compat.envs.tianshou_workers import holds_adapted_envs
from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies.acting import State, is_classic
from qlib_rl_compat.policies.collected_steps import counting_steps
from qlib_rl_compat.policies.transitions import LatestStep, keeping_infos, with_old_arguments
from qlib_rl_compat.training.buffer import IterationBuffer

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

_REWRITTEN = stack.has("collector_needs_reset")

used_with_qlib: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
"""The modules of each policy that has had a collector on Qlib's environments, before 1.1."""
old_buffers: weakref.WeakSet[ReplayBuffer] = weakref.WeakSet()
"""The buffers that a 0.4-style policy's collector was given, from 1.1 on."""


def old_collector() -> None:
    if _REWRITTEN:
        require(Collector, "_collect")
        require(Collector, "_reset_hidden_state_based_on_type")
        require(Collector, "_compute_action_policy_hidden")
        wrap(Collector, "reset_env", _reset_env)
        wrap_init()
    wrap_collect()


def collector_data() -> None:
    wrap_init()
    wrap(Collector, "_reset_env_with_ids", _reset_some)


def single_env() -> None:
    wrap_init()


def real_steps() -> None:
    wrap_collect()


def wrap_init() -> None:
    """For each row that has a part in ``Collector.__init__``."""
    wrap(Collector, "__init__", _init)


def wrap_collect() -> None:
    """For each row that has a part in ``Collector.collect``."""
    wrap(Collector, "collect", _collect)


def _init(
    original: Callable[..., None], self: Collector, policy: BasePolicy, env: BaseVectorEnv, *args: Any, **kwargs: Any
) -> None:
    if "single_env" in applied and "qlib.rl" in sys.modules:
        is_old_call = is_classic(policy) and (stack.has("keyword_policies") or not hasattr(env, "reset"))
        if is_old_call or _is_from_qlib(policy) or _is_from_qlib(getattr(env, "unwrapped", env)):
            env = as_vector_env(env)
    if "old_collector" in applied and _REWRITTEN and is_classic(policy):
        _init_as_in_04(original, self, policy, env, *args, **kwargs)
    elif not _REWRITTEN and "qlib.rl" in sys.modules and _has_qlibs_envs(env):
        _init_for_qlib(original, self, policy, env, *args, **kwargs)
    else:
        original(self, policy, env, *args, **kwargs)


def _has_qlibs_envs(env: BaseVectorEnv) -> bool:
    while isinstance(env, BaseVectorEnv) and "venv" in vars(env):
        env = env.venv
    is_plain = "plain_vector_envs" in applied and isinstance(env, BaseVectorEnv) and "workers" in vars(env)
    return fleet_of(env) is not None or (is_plain and holds_adapted_envs(env))


def _init_for_qlib(
    original: Callable[..., None],
    self: Collector,
    policy: BasePolicy,
    env: BaseVectorEnv,
    buffer: ReplayBuffer | None = None,
    preprocess_fn: Callable[..., Batch] | None = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    if hasattr(policy, "modules"):
        used_with_qlib.update(policy.modules())
    if preprocess_fn and "collector_data" in applied:
        preprocess_fn = with_old_arguments(preprocess_fn)
    original(self, policy, env, buffer, preprocess_fn, *args, **kwargs)


def _collect(original: Callable[..., Any], self: Collector, *args: Any, **kwargs: Any) -> Any:
    fleet = fleet_of(self.env)
    collect = functools.partial(_collect_on_later_release, original) if "old_collector" in applied else original
    if fleet and "real_steps" in applied:
        result = _collect_real_steps(collect, self, fleet, *args, **kwargs)
    else:
        result = collect(self, *args, **kwargs)
    if type(self.buffer) is IterationBuffer:  # whole_buffer
        self.buffer.finish()
    return result


def _is_from_qlib(thing: object) -> bool:
    return any(cls.__module__.startswith("qlib.") for cls in type(thing).__mro__)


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

    def __getitem__(self, rows: None) -> None: ...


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
    if isinstance(preprocess_fn, bool):  # the installed release's order of arguments
        preprocess_fn, exploration_noise = None, preprocess_fn
    if buffer is None and hasattr(env, "__len__"):
        buffer = VectorReplayBuffer(len(env), len(env))  # later releases would allocate 10,000 rows for each
    original(self, policy, env, buffer, exploration_noise=exploration_noise, **kwargs)
    self.preprocess_fn = preprocess_fn
    self._latest_step = LatestStep()
    old_buffers.add(self.buffer)
    self.reset(reset_buffer=False)


def _reset_some(
    original: Callable[..., None], self: Collector, local_ids: np.ndarray, *args: object, **kwargs: object
) -> None:
    is_for_qlib = isinstance(self.policy, torch.nn.Module) and self.policy in used_with_qlib and is_classic(self.policy)
    with keeping_infos(self, local_ids) if is_for_qlib else contextlib.nullcontext():
        original(self, local_ids, *args, **kwargs)


def _reset_env(original: Callable[..., Any], self: Collector, *args: Any, **kwargs: Any) -> Any:
    start = original(self, *args, **kwargs)
    if "_latest_step" in vars(self):
        self._latest_step.start(self, *start)
    return start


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
    if reset_before_collect:
        self.reset(reset_buffer=False, gym_reset_kwargs=gym_reset_kwargs)
    with contextlib.ExitStack() as changes:
        changes.enter_context(torch.no_grad() if no_grad else contextlib.nullcontext())
        clear_state = functools.partial(_clear_state, self._reset_hidden_state_based_on_type)
        changes.enter_context(shadowing(self, "_reset_hidden_state_based_on_type", clear_state))
        if "_latest_step" in vars(self):
            changes.enter_context(self._latest_step.following(self))
        if stack.has("collector_hooks"):
            changes.enter_context(shadowing(self, "collect_stats_class", _NoStatistics))
            if type(self) is Collector and not (self.get_on_episode_done_hook() or self.get_on_step_hook()):
                changes.enter_context(shadowing(self, "buffer", _WithoutEpisodes(self.buffer)))
        self._collect(
            n_step=n_step, n_episode=n_episode, random=random, render=render, gym_reset_kwargs=gym_reset_kwargs
        )


def _collect_on_later_release(original: Callable[..., Any], self: Collector, *args: Any, **kwargs: Any) -> Any:
    if is_classic(self.policy):
        with counting_steps(self.buffer) as collected:
            (_collect_as_in_04 if _REWRITTEN else original)(self, *args, **kwargs)
        return collected.statistics()
    if _REWRITTEN and fleet_of(self.env) and self._pre_collect_obs_RO is None:
        kwargs["reset_before_collect"] = True  # Qlib's vessel does not know that it has to
    return original(self, *args, **kwargs)


def _collect_real_steps(
    collect: Callable[..., Any],
    self: Collector,
    fleet: Fleet,
    n_step: int | None = None,
    n_episode: int | None = None,
    *args: object,
    **kwargs: object,
) -> Any:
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
