"""An environment tells the end of its data from a user's StopIteration, and pays only finite numbers."""

from __future__ import annotations

import math
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable

from qlib.rl.utils import env_wrapper as upstream
from qlib.rl.utils.env_wrapper import EnvWrapper

from qlib_rl_compat.envs.errors import stray_stop_iteration
from qlib_rl_compat.envs.protocols import as_reward
from qlib_rl_compat.patches._changes import decorate, wrap

if TYPE_CHECKING:
    from gym import Space

_is_resetting = ContextVar("is_resetting", default=False)


def stray_stop() -> None:
    decorate(EnvWrapper, "reset", _reset)
    wrap(upstream, "generate_nan_observation", _marker)


def reward_values() -> None:
    decorate(EnvWrapper, "step", _step)


def _reset(original: Callable[..., object]) -> Callable[..., object]:
    def reset(self: EnvWrapper, **kwargs: object) -> object:
        source = self.seed_iterator
        # Qlib catches StopIteration around the simulator and the interpreter too, so its iterator must not end.
        takes_ahead = source is not None and not isinstance(source, str)
        if takes_ahead:
            try:
                self.seed_iterator = ahead = iter([next(source)])
            except StopIteration:
                self.seed_iterator = None
            if self.seed_iterator is None:
                return upstream.generate_nan_observation(self.observation_space)
        token = _is_resetting.set(True)
        try:
            return original(self, **kwargs)
        finally:
            _is_resetting.reset(token)
            if takes_ahead and self.seed_iterator in (ahead, None):
                self.seed_iterator = source

    return reset


def _marker(original: Callable[..., object], obs_space: Space) -> object:
    caught = sys.exc_info()[1]
    if isinstance(caught, StopIteration) and _is_resetting.get():
        raise stray_stop_iteration() from caught
    return original(obs_space)


def _step(original: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    def step(self: EnvWrapper, policy_action: object, **kwargs: object) -> tuple[Any, ...]:
        try:
            result = original(self, policy_action, **kwargs)
        except (TypeError, ValueError, RuntimeError):
            paid = self.status["reward_history"] if self.status else ()
            if paid:  # Qlib may have failed to log the last
                as_reward(paid[-1], self.reward_fn, self.status["initial_state"])
            raise
        if isinstance(result[1], float) and math.isfinite(result[1]):
            return result
        observation, reward, *rest = result
        return (observation, as_reward(reward, self.reward_fn, self.status["initial_state"]), *rest)

    return step
