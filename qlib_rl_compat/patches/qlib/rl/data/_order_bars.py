"""The bars of one order in Qlib's full backtest, whatever else the exchange holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from qlib.backtest.decision import IdxTradeRange, TradeRange, TradeRangeByTime
from qlib.data.data import Cal
from qlib.rl.data import native
from qlib.utils.index_data import SingleData

from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute

if TYPE_CHECKING:
    from qlib.backtest import Exchange, Order


def load_order_bars(
    order: Order, trade_exchange: Exchange, trade_range: TradeRange | None
) -> native.IntradayBacktestData:
    """Qlib counts a step's bars from the day's opening, so `ticks_index` starts there and follows the calendar."""
    problem = cannot_execute(order.stock_id, order.start_time)
    if isinstance(trade_range, IdxTradeRange):
        raise ValueError(f"{problem} Qlib cannot turn a range of steps into times. Use a TradeRangeByTime.")
    ticks = pd.DatetimeIndex(Cal.calendar(order.date, order.end_time, freq=trade_exchange.freq), name="datetime")
    if isinstance(trade_range, TradeRangeByTime):
        allowed = native.get_ticks_slice(ticks, trade_range.start_time, trade_range.end_time, include_end=True)
    elif trade_range is not None:
        allowed = ticks[ticks.slice_indexer(*trade_range.clip_time_range(order.start_time, order.end_time))]
    else:
        allowed = ticks
    allowed = allowed[allowed >= order.start_time]
    if not len(allowed):
        raise ValueError(
            f"{problem} the {trade_exchange.freq} calendar has no bar from {order.start_time} to {order.end_time} "
            "that is in the decision's trade range. Check the order's times and the range."
        )
    data = native.IntradayBacktestData(order=order, exchange=trade_exchange, ticks_index=ticks, ticks_for_order=allowed)
    if data.get_deal_price() is None:  # not listed on that day
        data._deal_price = data._volume = SingleData(np.nan, allowed)
    return data
