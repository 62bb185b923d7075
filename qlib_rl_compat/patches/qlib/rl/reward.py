"""The parts of a RewardCombination can log."""

from __future__ import annotations

import contextlib
from typing import Callable

from qlib.rl.reward import Reward, RewardCombination

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.patches._changes import wrap


def combined_rewards() -> None:
    wrap(RewardCombination, "reward", _reward)
    wrap(Reward, "log", _log)


def _reward(original: Callable[..., float], self: RewardCombination, simulator_state: object) -> float:
    with contextlib.ExitStack() as lent:
        for part, _ in self.rewards.values():
            if isinstance(part, Reward):
                lent.enter_context(shadowing(part, "env", self.env))
        return original(self, simulator_state)


def _log(original: Callable[..., None], self: Reward, name: str, value: object) -> None:
    # Two parts of one class log the same name, which the collector refuses.
    logged = getattr(getattr(self.env, "logger", None), "_logged", {})
    if name in logged and isinstance(self.env.reward_fn, RewardCombination):
        name = next(f"{name}/{n}" for n in range(2, len(logged) + 3) if f"{name}/{n}" not in logged)
    original(self, name, value)
