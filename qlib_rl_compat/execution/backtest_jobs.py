"""``contrib.backtest.backtest``: split the orders into jobs, run them, and save what they return."""

from __future__ import annotations

import pickle
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import pandas as pd

from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.backtest_orders import check_orders
from qlib_rl_compat.execution.data_errors import cannot_execute
from qlib_rl_compat.patching import replace, require, wrap

_BASIS_POINTS = 10000.0


def run_jobs(function: Callable[..., Any], jobs: list[dict[str, Any]], config: dict[str, Any]) -> list[Any]:
    """``function(**job)`` for each job, in order. The only place where work leaves this process."""
    import torch
    from joblib import Parallel, delayed

    mode = config.get("parallel_mode", "subproc")
    if mode == "ray":
        return ray_cluster.run_all(function, jobs, "backtest")
    if mode != "subproc":
        raise ValueError(f"A backtest's parallel_mode is ray or subproc, the default; got {mode!r}.")
    torch.set_num_threads(1)  # A forked child hangs in a thread pool that its parent has used.
    parallel = Parallel(n_jobs=config["concurrency"], verbose=10, backend="multiprocessing")
    return list(parallel(delayed(function)(**job) for job in jobs))


def _split(orders: Any, cash_limit: float | None) -> list[Any]:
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


def _merge_reports(reports: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for report in reports:
        for stock, levels in report.items():
            known = merged.setdefault(stock, {})
            for freq, tables in levels.items():
                known[freq] = tuple(map(pd.concat, zip(known[freq], tables))) if freq in known else tables
    return merged


def checked_backtest(module: ModuleType) -> None:
    from qlib.data.cache import H

    require(module, "backtest", "backtest_config", "with_simulator")
    for name in ("single_with_simulator", "single_with_collect_data_loop"):
        require(module, name, "backtest_config", "orders", "split", "cash_limit", "generate_report")

    @replace(module, "backtest")
    def backtest(backtest_config: dict[str, Any], with_simulator: bool = False) -> Any:
        config = {**backtest_config, "exchange": dict(backtest_config["exchange"])}
        cash_limit, with_report = config["exchange"].pop("cash_limit"), config.pop("generate_report")
        orders = module.read_order_file(config["order_file"])
        H.clear()  # The files may have changed since the last backtest in this process.
        module.init_qlib(config["qlib"])
        check_orders(orders, config, with_simulator)
        tables = _split(orders, cash_limit)
        folder = Path(config["output_dir"])
        folder.mkdir(parents=True, exist_ok=True)

        shared = {"backtest_config": config, "split": "stock", "cash_limit": cash_limit, "generate_report": with_report}
        single = module.single_with_simulator if with_simulator else module.single_with_collect_data_loop
        results = run_jobs(single, [{**shared, "orders": table} for table in tables], config)

        if with_report:
            (folder / "report.pkl").write_bytes(pickle.dumps(_merge_reports([report for _, report in results])))
            results = [records for records, _ in results]
        records = pd.concat(results)
        if "pa" in records:
            records["pa"] *= _BASIS_POINTS
        records.to_csv(folder / "backtest_result.csv")
        return records


def cash_limit_without_index(module: ModuleType) -> None:
    require(module, "get_strategy_executor")

    # Only this module's name. Qlib reads "no benchmark" as the CSI 300, whose returns this backtest never uses.
    @wrap(module, "get_strategy_executor")
    def get_strategy_executor(original: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("pos_type") == "Position" and kwargs.get("benchmark", "") is None:
            kwargs["benchmark"] = pd.Series(dtype=float)
        return original(*args, **kwargs)
