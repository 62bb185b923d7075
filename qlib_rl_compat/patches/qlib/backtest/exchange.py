"""The exchange works with a user's float32 weights, amounts and costs as on NumPy 1."""

from __future__ import annotations

from typing import Callable

import numpy as np
from qlib.backtest.exchange import Exchange

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib._numbers import with_wide_arguments


def exchange_numbers() -> None:
    for name in ("__init__", "generate_amount_position_from_weight_position", "get_real_deal_amount"):
        wrap(Exchange, name, with_wide_arguments)
    wrap(Exchange, "_update_limit", _update_limit)


def _update_limit(original: Callable[..., None], self: Exchange, limit_threshold: object) -> None:
    # NumPy 1 compared a float64 with the float32 changes in float32, so a change of exactly the limit reached it.
    original(self, float(limit_threshold) if isinstance(limit_threshold, np.float64) else limit_threshold)
