"""The end of an order: its metrics, and its last observation."""

from __future__ import annotations

import logging
from types import ModuleType
from typing import Any

from qlib_rl_compat.execution.clock import clock_of
from qlib_rl_compat.execution.history import column
from qlib_rl_compat.patching import require, wrap


def record_metrics(simulator: Any) -> None:
    """Work out the whole order's metrics and log them."""
    volume, price, dealt = (
        column(simulator, "history_exec", name) for name in ("market_volume", "market_price", "deal_amount")
    )
    intended = column(simulator, "history_steps", "amount").sum()
    clock = clock_of(simulator.ticks_index)
    opening = simulator.ticks_index[0] if clock is None else clock.stamp(0)
    simulator.metrics = simulator._metrics_collect(opening, volume, price, intended, dealt)
    if simulator.env is None:
        return
    logger = simulator.env.logger
    if getattr(logger, "_min_loglevel", 0) <= logging.DEBUG:  # LogLevel has the same numbers.
        for name in ("history_steps", "history_exec"):
            logger.add_any(name, getattr(simulator, name), loglevel=logging.DEBUG)
    for name, value in simulator.metrics.items():
        (logger.add_scalar if isinstance(value, float) else logger.add_any)(name, value)


def unfilled_metrics(module: ModuleType) -> None:
    simulator = require(module, "SingleAssetOrderExecutionSimple")
    require(simulator, "step", "self", "amount")
    require(simulator, "_metrics_collect", "self", "datetime", "market_vol", "market_price", "amount", "exec_vol")

    @wrap(simulator, "step")
    def step(original: Any, self: Any, amount: float) -> None:
        original(self, amount)
        # Qlib asks whether it is done before it moves the clock, so it only sees orders that were filled.
        if self.metrics is None and self.done():
            record_metrics(self)


def last_step_observation(module: ModuleType) -> None:
    require(module, "CurrentStepStateInterpreter.interpret", "self", "state")

    @wrap(module.CurrentStepStateInterpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any) -> Any:
        observation = original(self, state)
        # As in FullHistoryStateInterpreter. A subclass may have widened the space, and then keeps its number.
        if state.cur_step == self.max_step and _last_step_allowed(self) == self.max_step - 1:
            observation["cur_step"] = self.max_step - 1
        return observation


def _last_step_allowed(interpreter: Any) -> Any:
    space = getattr(interpreter.observation_space, "spaces", {}).get("cur_step")
    return getattr(space, "high", None)
