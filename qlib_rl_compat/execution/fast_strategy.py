"""The state that an RL strategy sees in a backtest, with its history frames built only when they are read."""

from __future__ import annotations

from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import deferred, history
from qlib_rl_compat.patching import require, wrap

_MINUTE = pd.Timedelta(minutes=1)


def _complete(quotes: Any, count: int) -> Any:
    """The numbers in a vector of quotes, if there are `count` and none is missing."""
    values = getattr(quotes, "data", None)
    is_complete = type(values) is np.ndarray and values.shape == (count,) and np.isfinite(values).all()
    return np.array(values, float) if is_complete else None


def deferred_history(module: ModuleType) -> None:
    adapter = require(module, "SAOEStateAdapter")
    require(adapter, "update", "self", "execute_result", "last_step_range")
    require(adapter, "generate_metrics_after_done", "self")
    build_state = require(adapter, "saoe_state.fget")
    state_class = deferred.deferring_state(require(module, "SAOEState"))

    for table in history.TABLES:
        setattr(adapter, table, deferred.FrameAttribute(table))

    @wrap(adapter, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if type(self) is adapter:
            for table in history.TABLES:
                setattr(self, table, history.Table(table))

    @wrap(adapter, "update")
    def update(original: Any, self: Any, execute_result: list[Any], last_step_range: tuple[int, int]) -> None:
        order, (first, last) = self.order, last_step_range
        start, end = self.backtest_data.ticks_index[first], self.backtest_data.ticks_index[last]
        dealt = np.zeros(last - first + 1)
        for trade, *_ in execute_result:
            bar, _ = module.get_day_min_idx_range(trade.start_time, trade.end_time, f"{self.data_granularity}min", "cn")
            dealt[bar - first] = trade.deal_amount
        volume = _complete(self.exchange.get_volume(order.stock_id, start, end, method=None), len(dealt))
        price = self.exchange.get_deal_price(order.stock_id, start, end, method=None, direction=order.direction)
        price, total = _complete(price, len(dealt)), dealt.sum()
        if type(self) is not adapter or volume is None or price is None or total > self.position + 1:
            original(self, execute_result, last_step_range)
            return
        if total > max(self.position, 0):
            dealt *= self.position / total

        indicators = self.executor.trade_account.get_trade_indicator().trade_indicator_his
        advantage = indicators[next(reversed(indicators))]["pa"]
        times = module._get_all_timestamps(start, end, granularity=_MINUTE * self.data_granularity)
        ticks = self._collect_multi_order_metric(order, times, volume, price, dealt, advantage)
        whole = self._collect_single_order_metric(order, self.cur_time, volume, price, dealt.sum(), dealt)
        history.record(self, history.Rows(ticks, whole))
        self.position -= dealt.sum()
        self.cur_time = self._next_time()

    @wrap(adapter, "generate_metrics_after_done")
    def generate_metrics(original: Any, self: Any) -> None:
        ticks, steps = (history.unread_steps(self, table) for table in history.TABLES)
        if not (ticks and steps):
            original(self)
            return
        volume, price, dealt = (
            history.column(self, "history_exec", name) for name in ("market_volume", "market_price", "deal_amount")
        )
        amount, opening = history.column(self, "history_steps", "amount").sum(), self.backtest_data.ticks_index[0]
        self.metrics = self._collect_single_order_metric(self.order, opening, volume, price, amount, dealt)

    def saoe_state(self: Any) -> Any:
        if type(self) is not adapter:
            return build_state(self)
        # A plain copy of the attributes, from which Qlib's own property takes the tables as they are stored.
        return state_class._make(build_state(SimpleNamespace(**vars(self))))

    adapter.saoe_state = property(saoe_state)
