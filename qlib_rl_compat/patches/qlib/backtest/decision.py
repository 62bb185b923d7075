"""An order's amount is worked with as on NumPy 1."""

from __future__ import annotations

from typing import Callable

from qlib.backtest.decision import Order

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib._numbers import widen


def order_amounts() -> None:
    def post_init(original: Callable[..., None], self: Order) -> None:
        self.amount = widen(self.amount)
        original(self)

    wrap(Order, "__post_init__", post_init)
