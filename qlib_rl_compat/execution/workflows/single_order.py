"""One order on bars in memory, as the engine's arrays. They equal those that it loads from a project's files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from qlib.rl.order_execution import FullHistoryStateInterpreter

from qlib_rl_compat.engine.orders import Orders
from qlib_rl_compat.execution.market.bars import CLOSE, VOLUME
from qlib_rl_compat.execution.market.clock import DAY
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.one_order import OneOrder
from qlib_rl_compat.execution.market.trading_day import TradingDay
from qlib_rl_compat.execution.project import features

if TYPE_CHECKING:
    from qlib.rl import StateInterpreter

SECOND = 10**9


def order_arrays(
    stock: Stock,
    day: TradingDay,
    order: OneOrder,
    scales: list[features.Scale],
    state: StateInterpreter,
    volatility: float,
) -> Orders:
    """For the stock's one tradable day."""
    bars, times = stock.today(), (stock.days[stock.tradable, None] * DAY + day.starts * 60) * SECOND
    seen, names = features.features(bars, stock.yesterday(), scales), [n for ns in features.columns(scales) for n in ns]
    wanted: tuple[list[str], list[str]] = [], []
    if isinstance(state, FullHistoryStateInterpreter):
        provider = state.processed_data_provider
        wanted = provider.feature_columns_today, provider.feature_columns_yesterday
    today, yesterday = (seen[:, :, [names.index(name) for name in columns]] for columns in wanted)
    return Orders(
        symbol=np.array([stock.symbol], object),
        buying=np.array([order.buying]),
        amount=np.array([order.amount], float),
        first=np.array([order.first]),
        stop=np.array([order.stop]),
        end=times[:, order.stop - 1] + 60 * SECOND,
        bars=np.array([times.shape[1]]),
        times=times,
        price=bars[:, :, CLOSE].astype(float),
        volume=bars[:, :, VOLUME].astype(float),
        float32_price=np.ones(1, bool),
        float32_volume=np.ones(1, bool),
        volatility=np.array([volatility]),
        today=today,
        yesterday=yesterday,
        feature_times=times,
    )
