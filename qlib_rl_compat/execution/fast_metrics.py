"""The simple simulator's metrics, without the argument checks of np.average and np.nan_to_num."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any

import numpy as np

from qlib_rl_compat.patching import require, wrap

EPS = 1e-12
total = np.add.reduce


def mean_price(value: Any, dealt: Any) -> float:
    return 0.0 if abs(dealt) < EPS else float(value / dealt)


def quicken(module: ModuleType) -> None:
    simulator = module.SingleAssetOrderExecutionSimple
    require(module, "price_advantage", "exec_price", "baseline_price", "direction")
    require(simulator, "_metrics_collect", "self", "datetime", "market_vol", "market_price", "amount", "exec_vol")

    @wrap(module, "price_advantage")
    def price_advantage(original: Any, exec_price: Any, baseline_price: Any, direction: Any) -> Any:
        if type(exec_price) is type(baseline_price) is float and baseline_price and direction in (0, 1):
            ratio = exec_price / baseline_price
            advantage = (1 - ratio if direction else ratio - 1) * 10000
            if math.isfinite(advantage):
                return advantage
        return original(exec_price, baseline_price, direction)

    @wrap(simulator, "_metrics_collect")
    def metrics_collect(
        original: Any, self: Any, datetime: Any, market_vol: Any, market_price: Any, amount: Any, exec_vol: Any
    ) -> Any:
        if not (
            type(market_vol) is type(market_price) is type(exec_vol) is np.ndarray
            and market_vol.shape == market_price.shape == exec_vol.shape == (len(exec_vol),)
            and exec_vol.dtype == np.float64
        ):
            return original(self, datetime, market_vol, market_price, amount, exec_vol)
        order, dealt, value = self.order, total(exec_vol), total(market_price * exec_vol)
        price = mean_price(value, dealt)
        return {
            "stock_id": order.stock_id,
            "datetime": datetime,
            "direction": order.direction,
            "market_volume": total(market_vol),
            "market_price": market_price.mean(),
            "amount": amount,
            "inner_amount": dealt,
            "deal_amount": dealt,
            "trade_price": price,
            "trade_value": float(value),
            "position": self.position,
            "ffr": float(dealt / order.amount),
            "pa": module.price_advantage(price, self.twap_price, order.direction),
        }
