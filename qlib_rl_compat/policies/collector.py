"""tianshou's Collector, when it is given a 0.4-style policy or one of Qlib's environments."""

from __future__ import annotations

import contextlib
import functools
import sys
from types import ModuleType
from typing import Any, Callable

import torch
from tianshou.data import Collector, VectorReplayBuffer

from qlib_rl_compat import stack
from qlib_rl_compat.envs.errors import describe, exhaustion, is_exhaustion
from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patching import require, shadowing, wrap
from qlib_rl_compat.policies.acting import is_classic
from qlib_rl_compat.policies.tally import tallying


def _is_from_qlib(thing: Any) -> bool:
    return any(cls.__module__.startswith("qlib.") for cls in type(thing).__mro__)


def as_vector_env(env: Any) -> Any:
    """A vector env as it is, and a single environment in a finite one."""
    if hasattr(env, "step") and hasattr(env, "reset"):
        if hasattr(env, "__len__"):
            return env
        from qlib.rl.utils.finite_env import FiniteDummyVectorEnv

        wrapped = FiniteDummyVectorEnv(None, [lambda: env])
        # The caller cannot guard a vector env that it never sees.
        wrapped._collector_guarded = wrapped._fleet.ends_quietly = True
        return wrapped
    raise TypeError(
        f"Expected a vector env or an EnvWrapper, not {describe(env)}. Make one with vectorize_env(lambda: "
        'EnvWrapper(simulator_fn, state_interpreter, action_interpreter, initial_states, reward), "dummy", 1, []).'
    )


def accept_single_env(tianshou: ModuleType) -> None:
    @wrap(require(tianshou, "data.Collector"), "__init__")
    def init(original: Callable[..., None], self: Any, policy: Any, env: Any, *args: Any, **kwargs: Any) -> None:
        if "qlib.rl" in sys.modules:
            is_old_call = is_classic(policy) and (stack.has("keyword_policies") or not hasattr(env, "reset"))
            if is_old_call or _is_from_qlib(policy) or _is_from_qlib(getattr(env, "unwrapped", env)):
                env = as_vector_env(env)
        original(self, policy, env, *args, **kwargs)


class _NoStatistics:
    """The tally has them all. The native ones grow an array at every step, and refuse some distributions."""

    def update_at_step_batch(self, *args: Any, **kwargs: Any) -> None: ...

    def update_at_episode_done(self, *args: Any, **kwargs: Any) -> None: ...


class _WithoutEpisodes:
    """A buffer as the collector's loop sees it. That copies out each finished episode, for hooks and statistics."""

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def get_buffer_indices(self, start: int, stop: int) -> None: ...

    def __getitem__(self, rows: None) -> None: ...


def _init_as_in_04(
    original: Callable[..., None],
    self: Any,
    policy: Any,
    env: Any,
    buffer: Any = None,
    preprocess_fn: Any = None,
    exploration_noise: bool = False,
    **kwargs: Any,
) -> None:
    if isinstance(preprocess_fn, bool):  # the installed release's order of arguments
        preprocess_fn, exploration_noise = None, preprocess_fn
    if preprocess_fn is not None:
        raise TypeError(
            f"Collector has no preprocess_fn from {stack.first_release('collector_needs_reset')} on. "
            "Move that code into the state interpreter or the reward."
        )
    if buffer is None and hasattr(env, "__len__"):
        buffer = VectorReplayBuffer(len(env), len(env))  # later releases would allocate 10,000 rows for each
    original(self, policy, env, buffer, exploration_noise=exploration_noise, **kwargs)
    self.reset(reset_buffer=False)


def _clear_state(native: Callable[..., None], rows: Any, state: Any) -> None:
    if isinstance(state, torch.Tensor):
        state[rows] = 0  # the native code zeroes a copy, and so carries the state into the next episode
    else:
        native(rows, state)


def _collect_as_in_04(
    self: Any,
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
        if stack.has("collector_hooks"):
            changes.enter_context(shadowing(self, "collect_stats_class", _NoStatistics))
            if type(self) is Collector and not (self.get_on_episode_done_hook() or self.get_on_step_hook()):
                changes.enter_context(shadowing(self, "buffer", _WithoutEpisodes(self.buffer)))
        self._collect(
            n_step=n_step, n_episode=n_episode, random=random, render=render, gym_reset_kwargs=gym_reset_kwargs
        )


def behave_as_in_04(tianshou: ModuleType) -> None:
    collector = require(tianshou, "data.Collector")
    rewritten = stack.has("collector_needs_reset")
    if rewritten:
        require(collector, "_collect", "self", "n_step", "n_episode", "random", "render", "gym_reset_kwargs")
        require(collector, "_reset_hidden_state_based_on_type")

        @wrap(collector, "__init__")
        def init(original: Callable[..., None], self: Any, policy: Any, *args: Any, **kwargs: Any) -> None:
            if is_classic(policy):
                _init_as_in_04(original, self, policy, *args, **kwargs)
            else:
                original(self, policy, *args, **kwargs)

    @wrap(collector, "collect")
    def collect(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_classic(self.policy):
            with tallying(self.buffer) as tally:
                (_collect_as_in_04 if rewritten else original)(self, *args, **kwargs)
            return tally.statistics()
        if rewritten and fleet_of(self.env) and self._pre_collect_obs_RO is None:
            kwargs["reset_before_collect"] = True  # Qlib's vessel does not know that it has to
        return original(self, *args, **kwargs)


def keep_real_steps_only(tianshou: ModuleType) -> None:
    @wrap(require(tianshou, "data.Collector"), "collect")
    def collect(
        original: Callable[..., Any], self: Any, n_step: Any = None, n_episode: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        fleet = fleet_of(self.env)
        if fleet is None:
            return original(self, n_step, n_episode, *args, **kwargs)
        if not fleet.alive:  # it ran out just as the previous collect had all its episodes
            raise exhaustion()
        with tallying(self.buffer) as tally:
            tally.filler_from = fleet
            wanted = (lambda: n_episode - len(tally.episodes)) if n_episode else None
            try:
                with shadowing(fleet, "episodes_wanted", wanted):
                    result = original(self, n_step, n_episode, *args, **kwargs)
            except StopIteration as stop:
                # Left to the guard, this would skip the update that follows a collect.
                if not (is_exhaustion(stop) and (fleet.ends_quietly or (wanted and wanted() <= 0))):
                    raise
                return tally.statistics()
        if isinstance(result, dict):
            result["n/st"] = tally.steps
        else:
            result.n_collected_steps = tally.steps
        return result
