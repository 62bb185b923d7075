"""The simulator factory and the list of orders of Qlib's training command, in forms that the engine can read."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Callable

import pandas as pd
from qlib.backtest.decision import Order, OrderDir
from qlib.rl.contrib import train_onpolicy as upstream
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from qlib_rl_compat.engine import from_config
from qlib_rl_compat.patches._upstream import Untouched

if TYPE_CHECKING:
    from qlib.rl import Simulator

COMMAND = Untouched(upstream, "train_and_test")
ORDER_LIST = Untouched(upstream.LazyLoadDataset, "__getitem__")


def as_partial(simulator_fn: Callable[[Order], Simulator]) -> Callable[[Order], Simulator]:
    """The command's own closure as a ``functools.partial``. Anything else as it is."""
    if not (COMMAND() and upstream.SingleAssetOrderExecutionSimple is SingleAssetOrderExecutionSimple):
        return simulator_fn
    inner_functions = filter(inspect.iscode, inspect.unwrap(upstream.train_and_test).__code__.co_consts)
    if not any(getattr(simulator_fn, "__code__", None) is code for code in inner_functions):
        return simulator_fn
    known = inspect.getclosurevars(simulator_fn).nonlocals
    simulator = {key: known["simulator_config"][key] for key in ("time_per_step", "vol_limit")}
    simulator["data_granularity"] = known["data_granularity"]
    return from_config.simulator_fn(simulator, known["data_config"]["source"])


def order_reader(dataset: object) -> Callable[[int], Order] | None:
    """For the command's own dataset: its orders, without a row of pandas for each. Qlib makes each day's first."""
    if not (ORDER_LIST(dataset) and upstream.Order is Order):
        return None
    orders: upstream.LazyLoadDataset = dataset
    stocks, amounts, sides = (orders._order_df[name].to_numpy() for name in ("instrument", "amount", "order_type"))
    days, _ = pd.factorize(orders._order_df["date"])
    hours: dict[int, tuple[pd.Timestamp, pd.Timestamp]] = {}
    direction = functools.lru_cache(maxsize=None)(lambda side: OrderDir(int(side)))

    def read(index: int) -> Order:
        if days[index] in hours and 0 < amounts[index] < float("inf"):
            return Order(stocks[index], amounts[index], direction(sides[index]), *hours[days[index]])
        order = orders[index]
        hours[days[index]] = order.start_time, order.end_time
        return order

    return read
