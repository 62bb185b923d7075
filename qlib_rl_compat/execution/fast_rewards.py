"""Qlib's two order-execution rewards, from a history that nobody has had built."""

from __future__ import annotations

import math
import sys
from types import ModuleType
from typing import Any

from qlib_rl_compat.execution import history
from qlib_rl_compat.execution.fast_metrics import mean_price, total
from qlib_rl_compat.patching import require, wrap


def array_rewards(module: ModuleType) -> None:
    for name in ("PAPenaltyReward", "PPOReward"):
        require(module, f"{name}.reward", "self", "simulator_state")
    state_class = require(module, "SAOEState")

    @wrap(module.PAPenaltyReward, "reward")
    def penalised(original: Any, self: Any, simulator_state: Any) -> Any:
        steps = history.unread_steps(simulator_state, "history_steps")
        last, whole = steps[-1] if steps else None, simulator_state.order.amount
        if not (isinstance(last, history.Step) and history.unread_steps(simulator_state, "history_exec") and whole > 0):
            return original(self, simulator_state)
        simulator = sys.modules["qlib.rl.order_execution.simulator_simple"]
        price = mean_price(total(last.market_price * last.deal_amount), total(last.deal_amount))
        per_share = simulator.price_advantage(price, last.twap_price, last.order.direction)
        advantage = per_share * float(last.amount) / whole
        penalty = -self.penalty * total((last.deal_amount / whole) ** 2)
        if not math.isfinite(advantage + penalty):
            return original(self, simulator_state)
        self.log("reward/pa", advantage)
        self.log("reward/penalty", penalty)
        return (advantage + penalty) * self.scale

    @wrap(module.PPOReward, "reward")
    def against_twap(original: Any, self: Any, simulator_state: Any) -> Any:
        if history.unread_steps(simulator_state, "history_exec"):
            # Qlib's own code does the rest: all it wants of the table is whole columns.
            fields = dict(zip(state_class._fields, tuple.__iter__(simulator_state)))
            simulator_state = state_class(**{**fields, "history_exec": _Columns(simulator_state)})
        return original(self, simulator_state)


class _Columns:
    def __init__(self, state: Any) -> None:
        self._state = state

    def __getitem__(self, name: str) -> Any:
        return history.column(self._state, "history_exec", name)
