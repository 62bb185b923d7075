"""Errors that name the order, the file and the cause when the data cannot serve an order."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

NO_BARS = "has no bars on that day (a holiday, a suspension, or outside the data). Remove the order or add the bars."


def cannot_execute(stock: str, day: pd.Timestamp) -> str:
    """How each of these messages begins."""
    return f"Cannot execute the order for {stock} on {pd.Timestamp(day).date()}:"


def unknown_stock(stock: str, day: pd.Timestamp, file: str | Path) -> FileNotFoundError:
    """For a stock that has no file."""
    return FileNotFoundError(
        f"{cannot_execute(stock, day)} {file} does not exist. Check the stock's name and the data folder."
    )


def fault_in(times: pd.DatetimeIndex) -> str:
    """What is wrong with a day's bars; empty if nothing is."""
    if not len(times):
        return NO_BARS
    if not times.is_unique:
        return f"has more than one bar at {times[times.duplicated()][0]}. Remove the duplicated bars."
    return ""


def backtest_file(data_dir: object, stock: str) -> Path:
    """The file of a stock's prices, in either of Qlib's formats."""
    file = Path(str(data_dir), "backtest", f"{stock}.pkl")  # for a user's own loader, it may be no path
    legacy = file.with_name(f"{file.name}.backtest")
    return legacy if legacy.exists() and not file.exists() else file
