"""A reward is one finite number, or an error before it can reach the weights."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.patching import require, wrap


def as_reward(value: Any, source: Any) -> float:
    """`value` as a float. `source` is the reward object or function that returned it."""
    try:
        single = value.item() if hasattr(value, "item") else value
        number = math.nan if isinstance(single, (str, bytes)) else float(single)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if math.isfinite(number):
        return number
    try:
        episode = f" for the initial state {describe(source.env.status['initial_state'])}"
    except (AttributeError, ReferenceError, TypeError):
        episode = ""
    name = getattr(source, "__name__", type(source).__name__)
    raise ValueError(f"{name} returned the reward {describe(value)}{episode}. A reward must be one finite number.")


def check_values(module: ModuleType) -> None:
    require(module, "Reward.__call__", "self", "simulator_state")

    @wrap(module.Reward, "__call__")
    def call(original: Callable[..., Any], self: Any, simulator_state: Any) -> float:
        return as_reward(original(self, simulator_state), self)


def share_env_with_parts(module: ModuleType) -> None:
    require(module, "RewardCombination.reward", "self", "simulator_state")

    @wrap(module.RewardCombination, "reward")
    def reward(original: Callable[..., Any], self: Any, simulator_state: Any) -> Any:
        for part, _ in self.rewards.values():
            if isinstance(part, module.Reward):
                part.env = self.env
        return original(self, simulator_state)

    @wrap(module.Reward, "log")
    def log(original: Callable[..., None], self: Any, name: str, value: Any) -> None:
        # Two parts of one class log the same name, which the collector refuses.
        logged = getattr(getattr(self.env, "logger", None), "_logged", {})
        if name in logged and _is_combination(self.env.reward_fn):
            name = next(f"{name}/{n}" for n in range(2, len(logged) + 3) if f"{name}/{n}" not in logged)
        original(self, name, value)

    def _is_combination(reward: Any) -> bool:
        return isinstance(reward, module.RewardCombination)
