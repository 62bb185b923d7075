"""An RL strategy in Qlib's full backtest, on any trading hours and bar size, and under a portfolio."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import pandas as pd
from qlib.backtest.decision import BaseTradeDecision
from qlib.data.data import Cal
from qlib.rl.order_execution import strategy as upstream
from qlib.rl.order_execution.strategy import SAOEIntStrategy, SAOEStateAdapter, SAOEStrategy

from qlib_rl_compat.patches._changes import replace, wrap
from qlib_rl_compat.patches._upstream import require_known
from qlib_rl_compat.patches.qlib.rl.order_execution import _portfolio

if TYPE_CHECKING:
    from qlib.backtest import Order


def bar_positions() -> None:
    # Only this module's name: elsewhere the function is given times without a date.
    replace(upstream, "get_day_min_idx_range", _positions_in_day)
    wrap(SAOEStateAdapter, "_collect_multi_order_metric", _rows_of_step)


def one_bar_steps() -> None:
    require_known(SAOEStrategy, "post_exe_step")
    wrap(SAOEStrategy, "post_exe_step", _post_exe_step)


def portfolio_orders() -> None:
    # The wrappers lend these functions other values for the attributes that they are known to read.
    require_known(SAOEStrategy, "reset", "get_data_cal_avail_range")
    require_known(BaseTradeDecision, "get_data_cal_range_limit")
    require_known(SAOEIntStrategy, "_generate_trade_decision")
    require_known(SAOEStateAdapter, "update")
    wrap(SAOEStrategy, "reset", _portfolio.reset)
    wrap(SAOEStrategy, "get_data_cal_avail_range", _portfolio.available_bars)
    wrap(SAOEIntStrategy, "_generate_trade_decision", _portfolio.decide)
    wrap(SAOEStateAdapter, "update", _portfolio.update)


def _positions_in_day(start: pd.Timestamp, end: pd.Timestamp, freq: str, region: str) -> tuple[int, int]:
    _, _, first, last = Cal.locate_index(start, end, freq=freq)
    _, _, opening, _ = Cal.locate_index(start.normalize(), end, freq=freq)
    return first - opening, last - opening


def _rows_of_step(
    original: Callable[..., object],
    self: SAOEStateAdapter,
    order: Order,
    datetime: pd.DatetimeIndex,
    *args: object,
    **kwargs: object,
) -> object:
    # Qlib counts through a break as if there were bars in it.
    ticks = self.backtest_data.ticks_index
    return original(self, order, ticks[ticks.slice_indexer(datetime[0], datetime[-1])].rename(None), *args, **kwargs)


def _post_exe_step(original: Callable[..., None], self: SAOEStrategy, execute_result: list[Any] | None) -> None:
    first, last = self._last_step_range
    # Qlib takes a step of one bar for no step. That is harmless only if it is the last and nothing was traded.
    if first != last or (not execute_result and last == self.get_data_cal_avail_range(rtype="full")[1]):
        original(self, execute_result)
        return
    for key, adapter in self.adapter_dict.items():
        adapter.update([trade for trade in execute_result or () if trade[0].key_by_day == key], (first, last))
