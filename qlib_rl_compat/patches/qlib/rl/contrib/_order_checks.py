"""The orders of ``contrib.backtest``, checked against the data before any work starts."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from qlib.backtest import get_exchange
from qlib.config import C
from qlib.data.data import Cal
from qlib.utils import code_to_fname
from qlib.utils.time import Freq

from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute


def split_into_jobs(orders: pd.DataFrame, cash_limit: float | None) -> list[pd.DataFrame]:
    """One table per stock. Qlib keeps one result per stock and day, so a day's second order starts another table."""
    days = [pd.Timestamp(when).normalize() for when in orders["datetime"]]
    stocks = orders["instrument"].to_numpy()
    turn = pd.DataFrame({"stock": stocks, "day": days}).groupby(["stock", "day"]).cumcount().to_numpy()
    if cash_limit is not None and turn.any():
        second = turn.argmax()
        raise ValueError(
            f"{cannot_execute(stocks[second], days[second])} under a cash_limit, a stock can have only one order "
            "a day. Merge that day's orders or remove the limit."
        )
    return [table.copy() for _, table in orders.groupby([stocks, turn], sort=True)]


def check_orders(orders: pd.DataFrame, config: dict[str, Any], with_simulator: bool) -> None:
    """Raise for the first order that Qlib would drop or stumble over. Qlib must be initialised."""
    source = "the order table" if isinstance(config["order_file"], pd.DataFrame) else config["order_file"]
    if not len(orders):
        raise ValueError(f"There are no orders in {source}.")

    calendar = pd.DatetimeIndex(Cal.calendar(freq=config["data_granularity"]))
    root, freq = _data_folder(config["data_granularity"])
    calendar_file = root / "calendars" / f"{freq}.txt"
    days = set(calendar.normalize().unique())
    repeated = {stamp.normalize(): stamp for stamp in calendar[calendar.duplicated()]}
    folders = {stock: root / "features" / code_to_fname(str(stock)).lower() for stock in orders["instrument"].unique()}
    unknown = [stock for stock, folder in folders.items() if not folder.is_dir()]
    if any(_exchange_may_quote(stock, config) for stock in unknown):
        unknown = []  # the quotes do not come from these folders

    for stock, when, amount in zip(orders["instrument"], map(pd.Timestamp, orders["datetime"]), orders["amount"]):
        day = when.normalize()
        if stock in unknown:
            raise FileNotFoundError(
                f"{cannot_execute(stock, day)} {folders[stock]} does not exist. Check the stock's name in {source}."
            )
        if day not in days:
            fault = (
                f"{calendar_file} has no bars on that day (a holiday, or outside the data). Remove it from {source}."
            )
        elif day in repeated:
            fault = f"{calendar_file} has more than one bar at {repeated[day]}. Remove the duplicated bars."
        elif not 0 < amount < np.inf:
            fault = f"its amount is {amount}. Give it a positive amount or remove it from {source}."
        elif when != day and not with_simulator:
            fault = f"{source} gives it the time {when.time()}. Give the date alone; start_time sets the hour."
        else:
            continue
        raise ValueError(f"{cannot_execute(stock, day)} {fault}")


def _data_folder(granularity: str) -> tuple[Path, str]:
    """Where Qlib's own storage would look for bars of this size, and the size of the bars that are stored there."""
    folders = C["provider_uri"]
    freq = str(Freq.get_recent_freq(granularity, [key for key in folders if key != C.DEFAULT_FREQ]) or granularity)
    return Path(folders.get(freq) or folders.get(C.DEFAULT_FREQ) or ""), freq


def _exchange_may_quote(stock: str, config: dict[str, Any]) -> bool:
    """For a stock with no folder: quotes may also come from ``extra_quote``, or a user's own storage or exchange."""
    settings = {**config["exchange"], "codes": [stock], "freq": config["data_granularity"]}
    if settings.get("exchange") is not None:
        return True
    return stock in get_exchange(**copy.deepcopy(settings)).quote.get_all_stock()
