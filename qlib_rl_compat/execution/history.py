"""The history of an order as a tuple of steps, from which Qlib's two DataFrames are built on demand."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.deferred import Deferred, unread

TABLES = ("history_exec", "history_steps")


class Step(NamedTuple):
    """A step of the simple simulator."""

    order: Any
    twap_price: float
    time: Any
    ticks_index: Any
    ticks: slice
    market_volume: Any
    market_price: Any
    amount: Any
    """What the policy asked for."""
    deal_amount: Any
    """What each tick traded."""
    position_before: Any
    position: Any

    def value(self, table: str, name: str) -> Any:
        return getattr(self, name)

    def appended_to(self, table: str, frame: Any) -> Any:
        from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple as Simulator

        if table == "history_exec":
            return Simulator._dataframe_append(frame, self._tick_rows())
        then = SimpleNamespace(order=self.order, position=self.position, twap_price=self.twap_price)
        row = Simulator._metrics_collect(
            then, self.time, self.market_volume, self.market_price, self.amount, self.deal_amount
        )
        return Simulator._dataframe_append(frame, [row])

    def _tick_rows(self) -> dict[str, Any]:
        from qlib.rl.order_execution.simulator_simple import price_advantage

        order, price, dealt = self.order, self.market_price, self.deal_amount
        return {
            "stock_id": order.stock_id,
            "datetime": self.ticks_index[self.ticks],
            "direction": order.direction,
            "market_volume": self.market_volume,
            "market_price": price,
            **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
            "trade_price": price,
            "trade_value": price * dealt,
            "position": self.position_before - dealt.cumsum(),
            "ffr": dealt / order.amount,
            "pa": price_advantage(price, self.twap_price, order.direction),
        }


class Rows(NamedTuple):
    """A step in a backtest, as Qlib's adapter has worked it out."""

    ticks: dict[str, Any]
    whole: dict[str, Any]

    def value(self, table: str, name: str) -> Any:
        return (self.ticks if table == "history_exec" else self.whole)[name]

    def appended_to(self, table: str, frame: Any) -> Any:
        from qlib.rl.order_execution.utils import dataframe_append

        return dataframe_append(frame, self.ticks if table == "history_exec" else [self.whole])


@functools.lru_cache(maxsize=None)
def _empty_frame() -> Any:
    from qlib.rl.order_execution.state import SAOEMetrics

    return pd.DataFrame(columns=list(SAOEMetrics.__annotations__)).set_index("datetime")


class Table(Deferred):
    def __init__(self, name: str, steps: tuple[Step | Rows, ...] = ()) -> None:
        self.name = name
        self.steps = steps

    def build(self) -> Any:
        frame = _empty_frame().copy()
        for step in self.steps:
            frame = step.appended_to(self.name, frame)
        return frame


def unread_steps(owner: Any, table: str) -> tuple[Step | Rows, ...] | None:
    """The steps in a simulator's or a state's table, or None once it is a DataFrame."""
    waiting: Table | None = unread(owner, table)
    return None if waiting is None else waiting.steps


def record(simulator: Any, step: Step | Rows) -> None:
    for table in TABLES:
        steps = unread_steps(simulator, table)
        if steps is None:
            setattr(simulator, table, step.appended_to(table, getattr(simulator, table)))
        else:
            setattr(simulator, table, Table(table, (*steps, step)))


def column(owner: Any, table: str, name: str) -> Any:
    """A column that is also a field of `Step`: an array where that sums and averages as the Series would."""
    parts = [step.value(table, name) for step in unread_steps(owner, table) or ()]
    if parts and table == "history_exec":
        values = np.concatenate(parts)
    elif parts and all(isinstance(part, (float, np.floating)) for part in parts):
        values = np.array(parts)
    else:
        return getattr(owner, table)[name]
    return getattr(owner, table)[name] if np.count_nonzero(np.isnan(values)) else values
