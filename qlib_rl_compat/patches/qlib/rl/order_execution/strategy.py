"""An RL strategy in Qlib's full backtest, on any trading hours and bar size, and under a portfolio."""

from __future__ import annotations

import contextlib
import copy
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import pandas as pd
from qlib.backtest.decision import BaseTradeDecision, TradeDecisionWO, TradeRange
from qlib.data.data import Cal
from qlib.rl.order_execution import strategy as upstream
from qlib.rl.order_execution.strategy import SAOEIntStrategy, SAOEStateAdapter, SAOEStrategy
from qlib.utils.index_data import SingleData
from qlib.utils.time import Freq

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.patches._changes import replace, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require_known
from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute

if TYPE_CHECKING:
    from qlib.backtest import Exchange, Order
    from qlib.backtest.utils import TradeCalendarManager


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
    wrap(SAOEStrategy, "reset", _reset)
    wrap(SAOEStrategy, "get_data_cal_avail_range", _available_bars)
    wrap(SAOEIntStrategy, "_generate_trade_decision", _decide)
    wrap(SAOEStateAdapter, "update", _update)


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


_SMALLEST_ORDER = 1e-6  # Qlib's own threshold for an empty decision


class _WholeStep(TradeRange):
    """What a decision without a trade range means to the executors."""

    def __init__(self, decision: BaseTradeDecision) -> None:
        self.start_time, self.end_time = decision.start_time, decision.end_time

    def __call__(self, trade_calendar: TradeCalendarManager) -> tuple[int, int]:
        return 0, trade_calendar.get_trade_len() - 1

    def clip_time_range(self, start_time: pd.Timestamp, end_time: pd.Timestamp) -> tuple[pd.Timestamp, pd.Timestamp]:
        return max(start_time, self.start_time), min(end_time, self.end_time)


class _QuotesOnEveryBar:
    """An exchange that has NaN for the bars before a stock is listed, and after."""

    def __init__(self, exchange: Exchange, ticks: pd.DatetimeIndex) -> None:
        self._exchange, self._ticks = exchange, ticks

    def __getattr__(self, name: str) -> object:
        return getattr(self._exchange, name)

    def get_volume(self, *args: object, **kwargs: object) -> object:
        return self._filled(self._exchange.get_volume(*args, **kwargs))

    def get_deal_price(self, *args: object, **kwargs: object) -> object:
        return self._filled(self._exchange.get_deal_price(*args, **kwargs))

    def _filled(self, values: object) -> object:
        if values is None:
            return np.full(len(self._ticks), np.nan)
        if isinstance(values, SingleData) and len(values) < len(self._ticks):
            return pd.Series(values.data, values.index.idx_list).reindex(self._ticks).to_numpy()
        return values


def _reset(
    original: Callable[..., None],
    self: SAOEStrategy,
    outer_trade_decision: BaseTradeDecision | None = None,
    **kwargs: object,
) -> None:
    """Take a decision without a trade range, and refuse the orders that Qlib would place on the wrong bars."""
    decision = outer_trade_decision
    if decision is None or decision.empty():
        original(self, decision, **kwargs)
        return
    if decision.trade_range is None:
        with shadowing(decision, "trade_range", _WholeStep(decision)):
            original(self, decision, **kwargs)
    else:
        original(self, decision, **kwargs)
    # A user's own bookkeeping may cope with any order.
    if is_library_code(self.post_exe_step) and all(map(_is_qlibs, self.adapter_dict.values())):
        _check_orders(self, decision)


def _is_qlibs(adapter: SAOEStateAdapter) -> bool:
    return isinstance(adapter, SAOEStateAdapter) and is_library_code(adapter.update)


def _check_orders(strategy: SAOEStrategy, decision: BaseTradeDecision) -> None:
    """Raise ValueError for orders whose trades Qlib's adapter would book on the wrong bars."""
    bar = Freq(strategy.trade_exchange.freq)
    if bar != f"{strategy._data_granularity}min":
        raise ValueError(
            f"{type(strategy).__name__} has data_granularity={strategy._data_granularity}, but the exchange has "
            f"freq={bar}. Set both to the length of the intraday bars, such as 5 and '5min'."
        )
    seen = set()
    bars = strategy.get_data_cal_avail_range(rtype="full")
    for order in decision.get_decision():
        fault = _fault_in_hours(strategy.adapter_dict[order.key_by_day], decision, *bars)
        if order.key_by_day in seen:
            fault = "the decision has two orders for it in one direction. Merge them."
        if fault:
            raise ValueError(f"{cannot_execute(order.stock_id, order.start_time)} {fault}")
        seen.add(order.key_by_day)


def _fault_in_hours(adapter: SAOEStateAdapter, decision: BaseTradeDecision, first: int, last: int) -> str:
    order, ticks, allowed = adapter.order, adapter.backtest_data.ticks_index, adapter.backtest_data.ticks_for_order
    if decision.trade_range is None and allowed[-1].date() != allowed[0].date():
        return "it spans several days. Put a daily level, such as TWAPStrategy, above the RL strategy."
    if last >= len(ticks) or ticks[first] < order.start_time:
        return (
            f"it runs from {order.start_time} to {order.end_time}, but Qlib's executors trade through the whole step. "
            "Give the decision a TradeRangeByTime with the order's hours."
        )
    return ""


def _available_bars(original: Callable[..., object], self: SAOEStrategy, *args: object, **kwargs: object) -> object:
    """Count in this strategy's bars, though the portfolio strategy may have a daily exchange of its own."""
    if self.outer_trade_decision is None:
        return original(self, *args, **kwargs)
    with shadowing(self.outer_trade_decision, "strategy", self):
        return original(self, *args, **kwargs)


def _decide(original: Callable[..., object], self: SAOEIntStrategy, *args: object, **kwargs: object) -> object:
    """Do not ask the policy about an order that cannot trade: it may have no features, or divide by its amount."""
    decision = self.outer_trade_decision
    orders = [order for order in decision.get_decision() if _needs_policy(self, order)]
    if not orders:
        return TradeDecisionWO([], self)
    if len(orders) == len(decision.get_decision()):
        return original(self, *args, **kwargs)
    tradable = copy.copy(decision)
    tradable.order_list = orders
    with shadowing(self, "outer_trade_decision", tradable):
        return original(self, *args, **kwargs)


def _needs_policy(strategy: SAOEIntStrategy, order: Order) -> bool:
    if order.amount <= _SMALLEST_ORDER:
        return False
    exchange = strategy.trade_exchange
    if strategy.outer_trade_decision.trade_range is not None and not _has_several_stocks(exchange):
        return True  # Qlib can run this, and reports the policy's actions for a suspended stock too.
    return not exchange.check_stock_suspended(order.stock_id, order.start_time, order.end_time)


def _update(
    original: Callable[..., None],
    self: SAOEStateAdapter,
    execute_result: list[object],
    last_step_range: tuple[int, int],
) -> None:
    """Record a step with this stock's own prices and price advantage."""
    ticks = self.backtest_data.ticks_index[last_step_range[0] : last_step_range[1] + 1]
    with contextlib.ExitStack() as changes:
        if _has_several_stocks(self.exchange):
            # Qlib reads the mean of all orders, from a table of the whole backtest that it builds for each.
            indicator = self.executor.trade_account.get_trade_indicator()
            advantages = indicator.get_order_indicator().get_index_data("pa").to_dict()
            own = pd.DataFrame({"pa": [advantages.get(self.order.stock_id, np.nan)]})
            changes.enter_context(shadowing(indicator, "generate_trade_indicators_dataframe", lambda: own))
        changes.enter_context(shadowing(self, "exchange", _QuotesOnEveryBar(self.exchange, ticks)))
        original(self, execute_result, last_step_range)


def _has_several_stocks(exchange: Exchange) -> bool:
    return len(exchange.quote.get_all_stock()) > 1
