"""A simulator's history as a tuple of steps, which becomes Qlib's DataFrame when someone reads it.

From then on that history is an ordinary DataFrame, so whatever its reader does to it has the usual effect.
"""

from __future__ import annotations

import copy
import functools
from types import SimpleNamespace
from typing import Any, Iterator, NamedTuple

import numpy as np
import pandas as pd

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


class Deferred:
    """One of the two tables, not built yet."""

    __slots__ = ("built", "steps", "table")

    def __init__(self, table: str, steps: tuple[Step | Rows, ...] = ()) -> None:
        self.table = table
        self.steps = steps
        self.built: Any = None

    def frame(self) -> Any:
        if self.built is None:
            frame = _empty_frame().copy()
            for step in self.steps:
                frame = step.appended_to(self.table, frame)
            self.built = frame
        return self.built

    def __reduce__(self) -> Any:
        return copy.copy, (self.frame(),)  # So a pickle holds a DataFrame and nothing of this package.

    def __repr__(self) -> str:
        return repr(self.frame())


def resolved(value: Any) -> Any:
    return value.frame() if type(value) is Deferred else value


def stored(owner: Any, table: str) -> Any:
    """What a simulator or a state holds for a table, without building it."""
    if isinstance(owner, tuple):
        fields = getattr(owner, "_fields", ())
        return tuple.__getitem__(owner, fields.index(table)) if table in fields else None
    return getattr(owner, "__dict__", {}).get(table)


def unread_steps(owner: Any, table: str) -> tuple[Step | Rows, ...] | None:
    """The table's steps, or None once there is a DataFrame, which may have been changed."""
    value = stored(owner, table)
    return value.steps if type(value) is Deferred and value.built is None else None


def record(simulator: Any, step: Step | Rows) -> None:
    for table in TABLES:
        steps = unread_steps(simulator, table)
        if steps is None:
            setattr(simulator, table, step.appended_to(table, getattr(simulator, table)))
        else:
            setattr(simulator, table, Deferred(table, (*steps, step)))


def column(owner: Any, table: str, name: str) -> Any:
    """A column that is also a field of `Step`: an array where that sums and averages as the Series would."""
    parts = [step.value(table, name) for step in unread_steps(owner, table) or ()]
    if parts and table == "history_exec":
        values = np.concatenate(parts)
    elif parts and all(isinstance(part, (float, np.floating)) for part in parts):
        values = np.array(parts)
    else:
        return getattr(owner, table)[name]
    return getattr(owner, table)[name] if np.isnan(values).any() else values


class TableAttribute:
    """``simulator.history_exec`` and ``simulator.history_steps``."""

    def __init__(self, table: str) -> None:
        self._table = table

    def __get__(self, simulator: Any, owner: Any = None) -> Any:
        if simulator is None:
            return self
        if self._table not in vars(simulator):
            raise AttributeError(self._table)
        return resolved(vars(simulator)[self._table])

    def __set__(self, simulator: Any, value: Any) -> None:
        vars(simulator)[self._table] = value


def deferring_state(state_class: Any) -> Any:
    """A subclass of SAOEState that may hold deferred tables, and shows DataFrames however it is read."""

    class SAOEState(state_class):
        __slots__ = ()

        history_exec = property(lambda self: resolved(stored(self, "history_exec")))
        history_steps = property(lambda self: resolved(stored(self, "history_steps")))

        def __iter__(self) -> Iterator[Any]:
            return map(resolved, tuple.__iter__(self))

        def __getitem__(self, key: Any) -> Any:
            return tuple(self)[key]

        def __reduce__(self) -> Any:
            return state_class, tuple(self)

    return SAOEState
