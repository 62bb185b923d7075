"""Base prices as in pyqlib 0.9.7, and the benchmark as on pandas 1.5."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

import numpy as np
import pandas as pd
from qlib.backtest.report import Indicator, PortfolioMetrics
from qlib.utils.index_data import SingleData

from qlib_rl_compat.patches._changes import wrap

if TYPE_CHECKING:
    from qlib.backtest.decision import BaseTradeDecision, OrderDir
    from qlib.backtest.exchange import Exchange

_SMALLEST_PRICE = 1e-8  # Qlib's own threshold


def benchmark_type() -> None:
    def returns(
        original: Callable[..., pd.Series | None], benchmark_config: dict[str, object] | None, freq: str
    ) -> object:
        series = original(benchmark_config, freq)
        is_users_own = series is (benchmark_config or {}).get("benchmark")
        return series if series is None or is_users_own else series.astype(np.float32)

    wrap(PortfolioMetrics, "_cal_benchmark", returns)


def priceless_periods() -> None:
    # A period without one positive price has no base price.
    wrap(Indicator, "_get_base_vol_pri", _base_price)


def _base_price(
    original: Callable[..., object],
    self: Indicator,
    inst: str,
    trade_start_time: pd.Timestamp,
    trade_end_time: pd.Timestamp,
    direction: OrderDir,
    decision: BaseTradeDecision,
    trade_exchange: Exchange,
    *args: object,
    **kwargs: object,
) -> object:
    period = trade_start_time, trade_end_time
    clipped = period if decision.trade_range is None else decision.trade_range.clip_time_range(*period)
    prices = trade_exchange.get_deal_price(inst, *clipped, direction, method=None)
    values = prices.data if isinstance(prices, SingleData) else prices
    if values is not None and not np.any(values > _SMALLEST_PRICE):
        return None, None
    return original(self, inst, *period, direction, decision, trade_exchange, *args, **kwargs)
