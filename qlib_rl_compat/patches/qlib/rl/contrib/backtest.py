"""``contrib.backtest``: every order gets a result or a clear error, and every strategy a report."""

from __future__ import annotations

import copy
import logging
import pickle
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from qlib.backtest import get_exchange
from qlib.config import C
from qlib.data.cache import H
from qlib.data.data import Cal
from qlib.rl.contrib import backtest as upstream
from qlib.utils import code_to_fname
from qlib.utils.time import Freq

from qlib_rl_compat import files
from qlib_rl_compat.envs.workers import ray_cluster
from qlib_rl_compat.patches._changes import assign, replace, wrap
from qlib_rl_compat.patches._upstream import is_library_code, require
from qlib_rl_compat.patches.qlib.rl._order_errors import cannot_execute
from qlib_rl_compat.patches.qlib.rl.contrib._quick_start import explaining_empty_kwargs, warn_of_ignored_threshold
from qlib_rl_compat.patches.qlib.rl.order_execution import simulator_qlib

if TYPE_CHECKING:
    from qlib.backtest.report import Indicator

_BASIS_POINTS = 10000.0
_LOGGERS = ("qlib.BaseExecutor", "qlib.data")
_FALSE_ALARMS = (
    "`common_infra` is not set",  # It is, a moment later.
    "load calendar error",  # With the next: no calendar of future days, which a backtest does not need.
    "You can get future calendar",
)


def backtest_concat() -> None:
    require(upstream, "pd.concat")
    assign(upstream, "pd", _PandasWithPositionalAxis())


def checked_backtest() -> None:
    replace(upstream, "backtest", _backtest)


def cash_limit() -> None:
    wrap(upstream, "get_strategy_executor", _without_benchmark)  # only this module's name


def backtest_report() -> None:
    simulator_qlib.name_indicators()
    wrap(upstream, "_generate_report", _generate_report)


def backtest_warnings() -> None:
    wrap(upstream, "single_with_simulator", _quietly)
    wrap(upstream, "single_with_collect_data_loop", _quietly)


class _PandasWithPositionalAxis:
    """Stands in for the name ``pd`` in one Qlib module. pandas itself is untouched."""

    def __getattr__(self, name: str) -> object:
        return getattr(pd, name)

    @staticmethod
    def concat(objs: list[pd.DataFrame], axis: int = 0, **options: object) -> pd.DataFrame:
        return pd.concat(objs, axis=axis, **options)


def _backtest(backtest_config: dict[str, Any], with_simulator: bool = False) -> pd.DataFrame:
    warn_of_ignored_threshold(backtest_config)
    config = {**backtest_config, "exchange": dict(backtest_config["exchange"])}
    cash_limit, with_report = config["exchange"].pop("cash_limit"), config.pop("generate_report")
    orders = upstream.read_order_file(config["order_file"])
    H.clear()  # The files may have changed since the last backtest in this process.
    single = upstream.single_with_simulator if with_simulator else upstream.single_with_collect_data_loop
    if is_library_code(single):  # a user's own may read any data, and take any order
        upstream.init_qlib(config["qlib"])
        _check_orders(orders, config, with_simulator)
    tables = _split_into_jobs(orders, cash_limit)
    folder = Path(config["output_dir"])
    folder.mkdir(parents=True, exist_ok=True)

    shared = {"backtest_config": config, "split": "stock", "cash_limit": cash_limit, "generate_report": with_report}
    with explaining_empty_kwargs(config):
        results = _run_jobs(single, [{**shared, "orders": table} for table in tables], config)

    if with_report:
        files.write_bytes(folder / "report.pkl", pickle.dumps(_merge_reports([report for _, report in results])))
        results = [records for records, _ in results]
    records = pd.concat(results)
    if "pa" in records:
        records["pa"] *= _BASIS_POINTS
    with files.replacing(folder / "backtest_result.csv") as draft:
        records.to_csv(draft)
    return records


def _run_jobs(function: Callable[..., Any], jobs: list[dict[str, Any]], config: dict[str, Any]) -> list[Any]:
    mode = config.get("parallel_mode", "subproc")
    if mode == "ray":
        return ray_cluster.run_all(function, jobs, "backtest")
    if mode != "subproc":
        # No error, since Qlib ignores the key, and a config may share it with a training config.
        message = f"A backtest's parallel_mode is ray or subproc, so {mode!r} is taken for subproc."
        warnings.warn(message, stacklevel=2)
    torch.set_num_threads(1)  # A forked child hangs in a thread pool that its parent has used.
    parallel = Parallel(n_jobs=config["concurrency"], verbose=10, backend="multiprocessing")
    return list(parallel(delayed(function)(**job) for job in jobs))


def _merge_reports(reports: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for report in reports:
        for stock, levels in report.items():
            known = merged.setdefault(stock, {})
            for freq, tables in levels.items():
                known[freq] = tuple(map(pd.concat, zip(known[freq], tables))) if freq in known else tables
    return merged


def _without_benchmark(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Qlib reads "no benchmark" as the CSI 300, whose returns this backtest never uses."""
    if kwargs.get("pos_type") == "Position" and kwargs.get("benchmark", "") is None:
        kwargs["benchmark"] = pd.Series(dtype=float)
    return original(*args, **kwargs)


def _generate_report(original: Callable[..., object], decisions: list[object], report_indicators: list[Any]) -> object:
    # Only RL strategies attach details to their decisions, and Qlib needs at least one table of them.
    if not any(hasattr(decision, "details") for decision in decisions):
        decisions = [SimpleNamespace(details=pd.DataFrame(columns=["instrument", "datetime", "freq"]))]
    # Likewise for trades: below the day, a suspended stock has none.
    traded = {freq for levels in report_indicators for freq, (_, kept) in levels.items() if _has_orders(kept)}
    return original(decisions, [{f: levels[f] for f in levels if f in traded} for levels in report_indicators])


def _has_orders(indicator: Indicator) -> bool:
    return any(len(step.get_index_data("ffr")) for step in indicator.order_indicator_his.values())


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_FALSE_ALARMS)


def _quietly(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_news)
    try:
        return original(*args, **kwargs)
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(_is_news)


def _split_into_jobs(orders: pd.DataFrame, cash_limit: float | None) -> list[pd.DataFrame]:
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


def _check_orders(orders: pd.DataFrame, config: dict[str, Any], with_simulator: bool) -> None:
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
