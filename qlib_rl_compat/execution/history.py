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


def _rows(table: str, step: Step) -> Any:
    from qlib.rl.order_execution import simulator_simple

    order, price, dealt = step.order, step.market_price, step.deal_amount
    if table == "history_steps":
        then = SimpleNamespace(order=order, position=step.position, twap_price=step.twap_price)
        summarise = simulator_simple.SingleAssetOrderExecutionSimple._metrics_collect
        return [summarise(then, step.time, step.market_volume, price, step.amount, dealt)]
    return {
        "stock_id": order.stock_id,
        "datetime": step.ticks_index[step.ticks],
        "direction": order.direction,
        "market_volume": step.market_volume,
        "market_price": price,
        **dict.fromkeys(("amount", "inner_amount", "deal_amount"), dealt),
        "trade_price": price,
        "trade_value": price * dealt,
        "position": step.position_before - dealt.cumsum(),
        "ffr": dealt / order.amount,
        "pa": simulator_simple.price_advantage(price, step.twap_price, order.direction),
    }


def _append(table: str, frame: Any, step: Step) -> Any:
    from qlib.rl.order_execution.simulator_simple import SingleAssetOrderExecutionSimple

    return SingleAssetOrderExecutionSimple._dataframe_append(frame, _rows(table, step))


@functools.lru_cache(maxsize=None)
def _empty_frame() -> Any:
    from qlib.rl.order_execution.state import SAOEMetrics

    return pd.DataFrame(columns=list(SAOEMetrics.__annotations__)).set_index("datetime")


class Deferred:
    """One of the two tables, not built yet."""

    __slots__ = ("built", "steps", "table")

    def __init__(self, table: str, steps: tuple[Step, ...] = ()) -> None:
        self.table = table
        self.steps = steps
        self.built: Any = None

    def frame(self) -> Any:
        if self.built is None:
            self.built = functools.reduce(functools.partial(_append, self.table), self.steps, _empty_frame().copy())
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


def unread_steps(owner: Any, table: str) -> tuple[Step, ...] | None:
    """The table's steps, or None once there is a DataFrame, which may have been changed."""
    value = stored(owner, table)
    return value.steps if type(value) is Deferred and value.built is None else None


def record(simulator: Any, step: Step) -> None:
    for table in TABLES:
        steps = unread_steps(simulator, table)
        longer = _append(table, getattr(simulator, table), step) if steps is None else Deferred(table, (*steps, step))
        setattr(simulator, table, longer)


def column(owner: Any, table: str, name: str) -> Any:
    """A column that is also a field of `Step`: an array where that sums and averages as the Series would."""
    parts = [getattr(step, name) for step in unread_steps(owner, table) or ()]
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
