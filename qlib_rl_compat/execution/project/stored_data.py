"""Checks that a project's data is whole, and that a config fits it."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any, Iterable

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.fills import OTHER_SYMBOLS, lot_sizes
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.project import features, migration, qlib_data
from qlib_rl_compat.execution.project.settings import Config


def check_pickles(paths: Iterable[Path]) -> None:
    """Raises InputError for the first that is missing or cannot be read."""
    fix = "Put back a whole copy, or prepare the project again."
    for path in paths:
        try:
            pd.read_pickle(path)
        except FileNotFoundError:
            raise InputError(f"{path} is missing. {fix}") from None
        except OSError:
            raise
        except Exception as error:  # Damage can make a pickle fail in any way.
            raise InputError(f"{path} is damaged. {fix}") from error


def check_for_training(config: Config, project: Path, manifest: dict[str, Any], splits: Iterable[str]) -> None:
    """The files that a `located` config trains on. What is known of the project's own data must agree with it."""
    source, own = config["data"]["source"], project / "data" / "pickle"
    orders = Path(source["order_dir"])
    for split in splits:
        listed = sorted((orders / split).glob("*")) if (orders / split).is_dir() else list(orders.glob(split))
        if not listed:
            raise InputError(f"data.source.order_dir: {orders / split / 'orders.pkl'} is missing.")
        check_pickles(listed)
    check_pickles(orders.glob("*.pkl"))
    if Path(source["feature_root_dir"]) == own:
        kinds = [kind for kind in ("backtest", "feature", "opening") if not migration.lacks(manifest, kind)]
        check_pickles(own / kind / f"{name}.pkl" for kind in kinds for name in manifest["symbols"])
        _check_simulator(config, manifest)
    elif not Path(source["feature_root_dir"]).is_dir():
        raise InputError(f"data.source.feature_root_dir: there is no folder {source['feature_root_dir']}.")
    _check_observations(config["state_interpreter"].get("kwargs", {}), own, manifest)
    start = config["policy"].get("kwargs", {}).get("weight_file")
    if start and not Path(start).is_file():
        raise InputError(f"policy.kwargs.weight_file: there is no file {start}.")
    _check_symbols(config["simulator"], manifest["symbols"])


def _check_symbols(simulator: Config, symbols: list[str]) -> None:
    """Settings by symbol must cover the project's symbols, and a misspelt one must not pass unnoticed."""
    named = {"costs.by_symbol": list((simulator.get("costs") or {}).get("by_symbol", {}))}
    if isinstance(lots := simulator.get("lot_size"), dict):
        try:
            lot_sizes(lots, np.array(symbols, object))
        except ValueError as error:
            raise InputError(f"simulator.{error}") from None
        named["lot_size"] = [name for name in lots if name != OTHER_SYMBOLS]
    for key, names in named.items():
        for name in names:
            if name not in symbols:
                warnings.warn(
                    f"simulator.{key}: the project has no symbol {name!r}, so that entry counts only on later bars "
                    f"that have it. {did_you_mean(name.upper(), symbols)}",
                    stacklevel=6,
                )


def _check_simulator(config: Config, manifest: dict[str, Any]) -> None:
    source, size = config["data"]["source"], manifest["bar_size"]
    if config["simulator"].get("data_granularity", 1) != size:
        raise InputError(f"simulator.data_granularity must be {size}, the minutes in one of the project's bars.")
    minutes = manifest["bars_per_day"] * size
    if source["default_end_time_index"] > minutes:
        raise InputError(f"data.source.default_end_time_index must be at most {minutes}, the minutes in a day.")
    if set(source["feature_columns_today"]) != set(qlib_data.QUOTES):
        raise InputError(f"data.source.feature_columns_today must be {qlib_data.QUOTES}, the price and the volume.")
    if source["feature_columns_yesterday"]:
        _check_columns(source["feature_columns_yesterday"], qlib_data.QUOTES, "data.source.feature_columns_yesterday")


def _check_observations(state: Config, own: Path, manifest: dict[str, Any]) -> None:
    """The state interpreter's kwargs, `state`, must name columns and sizes that the project's features have."""
    provider = state.get("processed_data_provider")
    if not isinstance(provider, dict) or provider.get("class") != "HandlerProcessedDataProvider":
        return
    given, where = provider["kwargs"], "state_interpreter.kwargs"
    if not Path(given["data_dir"]).is_dir():
        raise InputError(f"{where}.processed_data_provider.kwargs.data_dir: there is no folder {given['data_dir']}.")
    keys = "feature_columns_today", "feature_columns_yesterday"
    for key in keys:
        if state.get("data_dim", len(given[key])) != len(given[key]):
            raise InputError(f"{where}.data_dim is {state['data_dim']}, but {key} has {len(given[key])} columns.")
    if Path(given["data_dir"]) != own or given.get("backtest"):
        return
    today, yesterday = features.columns([features.Scale(**signal) for signal in manifest["signals"]])
    for key in keys:
        _check_columns(given[key], [*today, *yesterday], f"{where}.processed_data_provider.kwargs.{key}")
    bars = manifest["bars_per_day"]
    if state.get("data_ticks", bars) != bars:
        raise InputError(f"{where}.data_ticks is {state['data_ticks']}, but must be {bars}, the bars in a day.")


def _check_columns(columns: list[str], known: list[str], where: str) -> None:
    for column in columns:
        if column not in known:
            raise InputError(f"{where}: the project has no column {column!r}. {did_you_mean(column, known)}")


def trading_days(project: Path) -> set[int]:
    """The project's trading days, as days since 1970."""
    calendars = (path for path in project.glob("data/bin/calendars/*.txt") if not path.stem.endswith("_future"))
    dates = {date for path in calendars for date in re.findall(r"\d{4}-\d\d-\d\d", path.read_text("utf-8"))}
    return set(np.array(sorted(dates), "datetime64[D]").astype(int).tolist())
