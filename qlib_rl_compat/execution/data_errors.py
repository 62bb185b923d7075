"""Errors that name the order, the file and the cause when the simple simulator's data cannot serve an order."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.patching import require, wrap

_NO_BARS = "has no bars on that day (a holiday, a suspension, or outside the data). Remove the order or add the bars."


def cannot_execute(stock: Any, day: Any) -> str:
    return f"Cannot execute the order for {stock} on {pd.Timestamp(day).date()}:"


def _unknown_stock(stock: Any, day: Any, file: Any) -> FileNotFoundError:
    return FileNotFoundError(
        f"{cannot_execute(stock, day)} {file} does not exist. Check the stock's name and the data folder."
    )


def _fault_in(times: Any) -> str:
    if not len(times):
        return _NO_BARS
    if not times.is_unique:
        return f"has more than one bar at {times[times.duplicated()][0]}. Remove the duplicated bars."
    return ""


def _backtest_file(data_dir: Any, stock: Any) -> Path:
    file = Path(data_dir, "backtest", f"{stock}.pkl")
    legacy = file.with_name(f"{file.name}.backtest")
    return legacy if legacy.exists() and not file.exists() else file


def simulator_errors(module: ModuleType) -> None:
    simulator = require(module, "SingleAssetOrderExecutionSimple")
    require(simulator, "get_backtest_data", "self")

    @wrap(simulator, "get_backtest_data")
    def get_backtest_data(original: Any, self: Any) -> Any:
        stock, start, data_dir = self.order.stock_id, self.order.start_time, self.data_dir
        try:
            try:
                data = original(self)
            except TypeError:
                if not isinstance(data_dir, str):
                    raise
                self.data_dir = Path(data_dir)  # Qlib's fallback to its older file format needs a Path.
                data = original(self)
        except FileNotFoundError as error:
            raise _unknown_stock(stock, start, _backtest_file(data_dir, stock)) from error
        except KeyError as error:
            raise KeyError(
                f"{cannot_execute(stock, start)} {_backtest_file(data_dir, stock)} does not hold {error}."
            ) from error
        finally:
            self.data_dir = data_dir
        fault = _fault_in(data.get_time_index())
        if fault:
            raise ValueError(f"{cannot_execute(stock, start)} {_backtest_file(data_dir, stock)} {fault}")
        return data

    @wrap(simulator, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(self, *args, **kwargs)
        except IndexError as error:
            if len(getattr(self, "ticks_for_order", [None])):
                raise
            order = self.order
            raise ValueError(
                f"{cannot_execute(order.stock_id, order.start_time)} {_backtest_file(self.data_dir, order.stock_id)} "
                f"has no bars from {order.start_time.time()} to {order.end_time.time()}. Change the order's hours."
            ) from error


def order_list_errors(module: ModuleType) -> None:
    require(module, "LazyLoadDataset.__getitem__", "self", "index")

    @wrap(module.LazyLoadDataset, "__getitem__")
    def getitem(original: Any, self: Any, index: int) -> Any:
        try:
            order = original(self, index)
        except (FileNotFoundError, IndexError) as error:
            if not -len(self) <= index < len(self):
                raise
            # Qlib reads the hours of all orders from the first one's day.
            row = self._order_df.iloc[index]
            stock, day = row["instrument"], row["date"]
            file = _backtest_file(self._data_dir, stock)
            if isinstance(error, FileNotFoundError):
                raise _unknown_stock(stock, day, file) from error
            bars, self._ticks_index = len(self._ticks_index or ()), None
            too_few = f"has {bars} bars on that day, too few for default_start_time_index and default_end_time_index."
            raise ValueError(f"{cannot_execute(stock, day)} {file} {too_few if bars else _NO_BARS}") from error
        if not 0 < order.amount < np.inf:
            raise ValueError(
                f"{cannot_execute(order.stock_id, order.start_time)} its amount is {order.amount}. "
                "Give it a positive amount or remove it."
            )
        return order


def _feature_file(interpreter: Any, stock: str) -> str:
    provider = interpreter.processed_data_provider
    if hasattr(provider, "data_dir") and hasattr(provider, "backtest"):
        return str(Path(provider.data_dir, "backtest" if provider.backtest else "feature", f"{stock}.pkl"))
    if hasattr(provider, "_data_dir"):
        return str(Path(provider._data_dir, f"{stock}.pkl"))
    return f"the data of {type(provider).__name__}"


def _features(interpreter: Any, state: Any) -> Any:
    return interpreter.processed_data_provider.get_data(
        stock_id=state.order.stock_id,
        date=pd.Timestamp(state.order.start_time.date()),
        feature_dim=interpreter.data_dim,
        time_index=state.ticks_index,
    )


def _fault_in_features(interpreter: Any, state: Any) -> str:
    data = _features(interpreter, state)
    fault = _fault_in(data.today.index)
    if fault:
        return fault
    for frame in (data.today, data.yesterday):
        if frame.shape != (interpreter.data_ticks, interpreter.data_dim):
            return (
                f"gives {frame.shape[0]} bars of {frame.shape[1]} features on that day, but the state interpreter has "
                f"data_ticks={interpreter.data_ticks} and data_dim={interpreter.data_dim}. Fill or drop that day, "
                "or correct the configuration."
            )
        rows, columns = np.nonzero(frame.isna().to_numpy())
        if len(rows):
            return f"has no value for {frame.columns[columns[0]]} at {frame.index[rows[0]]}. Fill it or drop that day."
    return ""


def feature_errors(module: ModuleType) -> None:
    from qlib.rl.interpreter import GymSpaceValidationError

    interpreter = require(module, "FullHistoryStateInterpreter")
    require(interpreter, "interpret", "self", "state")

    def explain(self: Any, state: Any, fault: str) -> ValueError:
        stock = state.order.stock_id
        return ValueError(f"{cannot_execute(stock, state.order.start_time)} {_feature_file(self, stock)} {fault}")

    @wrap(interpreter, "interpret")
    def interpret(original: Any, self: Any, state: Any) -> Any:
        try:
            observation = original(self, state)
        except FileNotFoundError as error:
            stock = state.order.stock_id
            raise _unknown_stock(stock, state.order.start_time, error.filename or _feature_file(self, stock)) from error
        # contrib.backtest does not validate observations, so there such a day would pass unnoticed.
        if len(observation["data_processed"]) != self.data_ticks:
            fault = _fault_in(_features(self, state).today.index)
            if fault:
                raise explain(self, state, fault)
        return observation

    @wrap(interpreter, "__call__")
    def call(original: Any, self: Any, simulator_state: Any) -> Any:
        try:
            return original(self, simulator_state)
        except GymSpaceValidationError:
            fault = _fault_in_features(self, simulator_state)
            if not fault:
                raise
        raise explain(self, simulator_state, fault)  # Outside the handler: Qlib's error prints the whole observation.
