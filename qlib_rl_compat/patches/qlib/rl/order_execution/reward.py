"""Qlib's two order-execution rewards, for ``array_simulator``."""

from __future__ import annotations

from typing import Callable

from qlib.rl.order_execution.reward import PAPenaltyReward, PPOReward
from qlib.rl.order_execution.state import SAOEState

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib.rl.order_execution import _array_states


def wrap_rewards() -> None:
    """Have them accept a state whose history is not built."""
    wrap(PAPenaltyReward, "reward", _penalised)
    wrap(PPOReward, "reward", _against_twap)


def _penalised(original: Callable[..., float], self: PAPenaltyReward, simulator_state: SAOEState) -> float:
    reward = _array_states.penalised_advantage(self, simulator_state)
    return original(self, _array_states.built(simulator_state)) if reward is None else reward


def _against_twap(original: Callable[..., float], self: PPOReward, simulator_state: SAOEState) -> float:
    is_unbuilt = _array_states.is_unbuilt(simulator_state)
    return original(self, _array_states.for_ppo_reward(simulator_state) if is_unbuilt else simulator_state)
