"""NumPy 1's arithmetic on single numbers: a float32 that met a Python number became a float64.

NumPy 2 stays in float32, whose rounding is larger than the simulator's tolerance. Widening each such number
where it enters gives NumPy 1's results.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from qlib_rl_compat.patching import require, wrap


def widen(number: Any) -> Any:
    if isinstance(number, (np.floating, np.ndarray)) and number.ndim == 0 and number.dtype in (np.float32, np.float16):
        return np.float64(number)
    return number


def order_amounts(module: ModuleType) -> None:
    require(module, "Order.__post_init__", "self")

    @wrap(module.Order, "__post_init__")
    def post_init(original: Any, self: Any) -> None:
        self.amount = widen(self.amount)
        original(self)


def simulator_amounts(module: ModuleType) -> None:
    simulator = require(module, "SingleAssetOrderExecutionSimple")
    require(simulator, "step", "self", "amount")

    @wrap(simulator, "__init__")
    def init(original: Any, self: Any, order: Any, *args: Any, **kwargs: Any) -> None:
        order.amount = widen(order.amount)  # An unpickled order has not been through __post_init__.
        original(self, order, *args, **kwargs)
        # The opposite case: on NumPy 1 a float64 number did not widen the float32 volumes it multiplied.
        if isinstance(self.vol_threshold, np.floating):
            self.vol_threshold = float(self.vol_threshold)

    @wrap(simulator, "step")
    def step(original: Any, self: Any, amount: Any) -> None:
        original(self, widen(amount))


def action_amounts(module: ModuleType) -> None:
    require(module, "TwapRelativeActionInterpreter.interpret", "self", "state", "action")
    require(module, "CategoricalActionInterpreter.__init__", "self", "values", "max_step")

    @wrap(module.TwapRelativeActionInterpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any, action: Any) -> Any:
        return original(self, state, widen(action))

    @wrap(module.CategoricalActionInterpreter, "__init__")
    def init(original: Any, self: Any, values: Any, max_step: int | None = None) -> None:
        original(self, values, max_step)
        if any(widen(value) is not value for value in self.action_values):
            self.action_values = [widen(value) for value in self.action_values]
