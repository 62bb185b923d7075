"""Qlib's training command: writers and callbacks from its YAML, and clear errors for its keys and its orders."""

from __future__ import annotations

import copy
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import pandas as pd
from qlib.rl.contrib import train_onpolicy as upstream
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset
from qlib.rl.data.pickle_styled import load_simple_intraday_backtest_data
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches._upstream import require, require_known
from qlib_rl_compat.patches.qlib.rl._order_errors import NO_BARS, backtest_file, cannot_execute, unknown_stock
from qlib_rl_compat.patches.qlib.rl.contrib import _yaml_keys
from qlib_rl_compat.patches.qlib.rl.contrib._quick_start import explaining_old_keys
from qlib_rl_compat.patches.qlib.rl.contrib._yaml_keys import editing_arguments
from qlib_rl_compat.tracking import configured

if TYPE_CHECKING:
    from qlib.backtest import Order

_feeds_qlibs_simulator = ContextVar("feeds_qlibs_simulator", default=False)
"""Whether orders go straight to Qlib's simulator, which divides by their amount. A user's code may take any amount."""


def writers_in_yaml() -> None:
    require(upstream, "train")
    wrap(upstream, "main", _with_writers)


def quick_start_training() -> None:
    wrap(upstream, "main", _with_explained_keys)
    wrap(LazyLoadDataset, "__getitem__", _in_either_format)


def execution_in_yaml() -> None:
    require_known(upstream, "train_and_test")
    wrap(upstream, "train_and_test", _yaml_keys.train_and_test)


def order_list_errors() -> None:
    wrap(LazyLoadDataset, "__getitem__", _read_order)
    wrap(upstream, "train_and_test", _with_checked_amounts)


def _with_explained_keys(
    original: Callable[..., None], config: dict[str, Any], *args: object, **kwargs: object
) -> None:
    with explaining_old_keys(config):
        original(config, *args, **kwargs)


def _with_writers(
    original: Callable[..., None], config: dict[str, Any], run_training: bool, *args: object, **kwargs: object
) -> None:
    if not (run_training and any(key in config.get("trainer", ()) for key in configured.KEYS)):
        original(config, run_training, *args, **kwargs)
        return
    written = copy.deepcopy(config)  # Qlib puts the live network and spaces into the config

    def add_writers(parts: dict[str, Any]) -> None:
        options = parts["trainer_kwargs"]
        for key in configured.KEYS:
            options[key] = [*options.get(key, ()), *configured.build(written, key, Path())]

    with editing_arguments("train", add_writers, "trainer.loggers and trainer.callbacks"):
        original(config, run_training, *args, **kwargs)


def _in_either_format(original: Callable[..., Order], self: LazyLoadDataset, index: int) -> Order:
    """The quick start's prices are pickled DataFrames, which the simulator reads but the list of orders does not."""
    try:
        return original(self, index)
    except (AttributeError, FileNotFoundError):
        row = self._order_df.iloc[index]
        file, day = backtest_file(self._data_dir, row["instrument"]), pd.Timestamp(str(row["date"]))
        if not (file.exists() and isinstance(pd.read_pickle(file), pd.DataFrame)):
            raise
    self._ticks_index = list(
        load_simple_intraday_backtest_data(file.parent, row["instrument"], day).get_time_index() - day
    )
    return original(self, index)


def _with_checked_amounts(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    token = _feeds_qlibs_simulator.set(upstream.SingleAssetOrderExecutionSimple is SingleAssetOrderExecutionSimple)
    try:
        original(*args, **kwargs)
    finally:
        _feeds_qlibs_simulator.reset(token)


def _read_order(original: Callable[..., Order], self: LazyLoadDataset, index: int) -> Order:
    try:
        order = original(self, index)
    except (FileNotFoundError, IndexError) as error:
        if not -len(self) <= index < len(self):
            raise
        # Qlib reads the hours of all orders from the first one's day.
        row = self._order_df.iloc[index]
        stock, day = row["instrument"], row["date"]
        file = backtest_file(self._data_dir, stock)
        if isinstance(error, FileNotFoundError):
            raise unknown_stock(stock, day, file) from error
        bars, self._ticks_index = len(self._ticks_index or ()), None
        too_few = f"has {bars} bars on that day, too few for default_start_time_index and default_end_time_index."
        raise ValueError(f"{cannot_execute(stock, day)} {file} {too_few if bars else NO_BARS}") from error
    if _feeds_qlibs_simulator.get() and type(self) is LazyLoadDataset and not 0 < order.amount < np.inf:
        raise ValueError(
            f"{cannot_execute(order.stock_id, order.start_time)} its amount is {order.amount}. "
            "Give it a positive amount or remove it."
        )
    return order
