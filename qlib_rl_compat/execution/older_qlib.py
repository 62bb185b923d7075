"""Backtests that fail on pyqlib 0.9.6 and run on 0.9.7."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any, Callable

import numpy as np

from qlib_rl_compat.patching import require, wrap

_SMALLEST_PRICE = 1e-8  # Qlib's own threshold


def backend_options(module: ModuleType) -> None:
    """On joblib 1.5 and later every read of features fails."""
    parallel = require(module, "ParallelExt")

    def __getattr__(self: Any, name: str) -> Any:
        if name == "_backend_args" and "_backend_kwargs" in vars(self):
            return self._backend_kwargs
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    parallel.__getattr__ = __getattr__


def priceless_periods(module: ModuleType) -> None:
    """A period without one positive price has no base price, which the caller knows how to skip."""
    names = "self", "inst", "trade_start_time", "trade_end_time", "direction", "decision", "trade_exchange", "pa_config"
    signature = inspect.signature(require(module, "Indicator._get_base_vol_pri", *names))

    @wrap(module.Indicator, "_get_base_vol_pri")
    def base_price(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _, stock, start, end, direction, decision, exchange, *_ = signature.bind(*args, **kwargs).args
        if decision.trade_range is not None:
            start, end = decision.trade_range.clip_time_range(start, end)
        prices = exchange.get_deal_price(stock, start, end, direction, method=None)
        values = prices.data if isinstance(prices, module.idd.SingleData) else prices
        if values is not None and not np.any(values > _SMALLEST_PRICE):
            return None, None
        return original(*args, **kwargs)
