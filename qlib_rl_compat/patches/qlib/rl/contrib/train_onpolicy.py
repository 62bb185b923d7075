"""Qlib's training command: further keys in its YAML, and clear errors for its keys and its orders."""

from __future__ import annotations

import contextlib
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import pandas as pd
from qlib.rl.contrib import train_onpolicy as upstream
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset
from qlib.rl.data.pickle_styled import load_simple_intraday_backtest_data
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches._upstream import require, require_known
from qlib_rl_compat.patches.qlib.rl._order_errors import NO_BARS, backtest_file, cannot_execute, unknown_stock
from qlib_rl_compat.patches.qlib.rl.contrib import _yaml_keys
from qlib_rl_compat.patches.qlib.rl.contrib._quick_start import explaining_old_keys

if TYPE_CHECKING:
    from qlib.backtest import Order

_feeds_qlibs_simulator = ContextVar("feeds_qlibs_simulator", default=False)
"""Whether orders go straight to Qlib's simulator, which divides by their amount. A user's code may take any amount."""


def writers_in_yaml() -> None:
    require(upstream, "train")
    wrap(upstream, "main", _main)


def quick_start_training() -> None:
    wrap(upstream, "main", _main)
    wrap(LazyLoadDataset, "__getitem__", _read_order)


def execution_in_yaml() -> None:
    require_known(upstream, "train_and_test")
    wrap(upstream, "train_and_test", _train_and_test)


def order_list_errors() -> None:
    wrap(LazyLoadDataset, "__getitem__", _read_order)
    wrap(upstream, "train_and_test", _train_and_test)


def _main(
    original: Callable[..., None], config: dict[str, Any], run_training: bool, *args: object, **kwargs: object
) -> None:
    with contextlib.ExitStack() as changes:
        if "quick_start_training" in applied:
            changes.enter_context(explaining_old_keys(config))
        if "writers_in_yaml" in applied and run_training:
            changes.enter_context(_yaml_keys.adding_writers(config))
        original(config, run_training, *args, **kwargs)


def _train_and_test(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    token = _feeds_qlibs_simulator.set(upstream.SingleAssetOrderExecutionSimple is SingleAssetOrderExecutionSimple)
    try:
        if "execution_in_yaml" in applied:
            _yaml_keys.train_and_test(original, *args, **kwargs)  # type: ignore[arg-type]
        else:
            original(*args, **kwargs)
    finally:
        _feeds_qlibs_simulator.reset(token)


def _read_order(original: Callable[..., Order], self: LazyLoadDataset, index: int) -> Order:
    explains = "order_list_errors" in applied
    try:
        order = _in_either_format(original, self, index) if "quick_start_training" in applied else original(self, index)
    except (FileNotFoundError, IndexError) as error:
        if not (explains and -len(self) <= index < len(self)):
            raise
        raise _unreadable_day(self, index, error) from error
    if explains and _feeds_qlibs_simulator.get() and type(self) is LazyLoadDataset and not 0 < order.amount < np.inf:
        raise ValueError(
            f"{cannot_execute(order.stock_id, order.start_time)} its amount is {order.amount}. "
            "Give it a positive amount or remove it."
        )
    return order


def _in_either_format(read: Callable[..., Order], orders: LazyLoadDataset, index: int) -> Order:
    """The quick start's prices are pickled DataFrames, which the simulator reads but the list of orders does not."""
    try:
        return read(orders, index)
    except (AttributeError, FileNotFoundError):
        row = orders._order_df.iloc[index]
        file = backtest_file(orders._data_dir, row["instrument"])
        if not (file.exists() and isinstance(pd.read_pickle(file), pd.DataFrame)):
            raise
    day = pd.Timestamp(str(row["date"]))
    quotes = load_simple_intraday_backtest_data(file.parent, row["instrument"], day)
    orders._ticks_index = list(quotes.get_time_index() - day)
    return read(orders, index)


def _unreadable_day(orders: LazyLoadDataset, index: int, error: Exception) -> Exception:
    """The error for a first order whose day Qlib could not use. It takes the hours of all orders from that day."""
    row = orders._order_df.iloc[index]
    stock, day = row["instrument"], row["date"]
    file = backtest_file(orders._data_dir, stock)
    if isinstance(error, FileNotFoundError):
        return unknown_stock(stock, day, file)
    bars = len(orders._ticks_index or ())
    orders._ticks_index = None  # so that another order's day may be tried
    too_few = f"has {bars} bars on that day, too few for default_start_time_index and default_end_time_index."
    return ValueError(f"{cannot_execute(stock, day)} {file} {too_few if bars else NO_BARS}")
