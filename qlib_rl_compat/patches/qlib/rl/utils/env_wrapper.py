"""An environment tells the end of its data from a user's StopIteration, and pays only finite numbers."""

from __future__ import annotations

import math
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
from qlib.rl.utils import env_wrapper as upstream
from qlib.rl.utils.env_wrapper import EnvWrapper

from qlib_rl_compat.envs.errors import describe, stray_stop_iteration
from qlib_rl_compat.patches._changes import wrap

if TYPE_CHECKING:
    from gym import Space

_is_resetting = ContextVar("is_resetting", default=False)


def stray_stop() -> None:
    wrap(EnvWrapper, "reset", _reset)
    wrap(upstream, "generate_nan_observation", _marker)


def reward_values() -> None:
    wrap(EnvWrapper, "step", _step)


def _reset(original: Callable[..., object], self: EnvWrapper, **kwargs: object) -> object:
    source = self.seed_iterator
    # Qlib catches StopIteration around the simulator and the interpreter too. So it gets an iterator that cannot end.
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


def _marker(original: Callable[..., object], obs_space: Space) -> object:
    caught = sys.exc_info()[1]
    if isinstance(caught, StopIteration) and _is_resetting.get():
        raise stray_stop_iteration() from caught
    return original(obs_space)


def _step(
    original: Callable[..., tuple[Any, ...]], self: EnvWrapper, policy_action: object, **kwargs: object
) -> object:
    try:
        observation, reward, *rest = original(self, policy_action, **kwargs)
    except (TypeError, ValueError, RuntimeError):
        paid = self.status["reward_history"] if self.status else ()
        if paid:  # Qlib may have failed to log the last
            _as_reward(paid[-1], self)
        raise
    return (observation, _as_reward(reward, self), *rest)


def _as_reward(value: Any, env: EnvWrapper) -> object:
    """A finite number as it is, and an array or tensor of one as a float. Anything else would spoil the weights."""
    try:
        number = (
            math.nan if isinstance(value, (str, bytes)) else float(value.item() if hasattr(value, "item") else value)
        )
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not math.isfinite(number):
        name = getattr(env.reward_fn, "__name__", type(env.reward_fn).__name__)
        raise ValueError(
            f"{name} returned the reward {describe(value)} for the initial state "
            f"{describe(env.status['initial_state'])}. A reward must be one finite number."
        ) from None
    return value if isinstance(value, (int, float, np.number, np.bool_)) else number
