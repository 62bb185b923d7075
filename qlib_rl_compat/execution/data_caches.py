"""Qlib's data caches, keyed by everything that their results depend on."""

from __future__ import annotations

import os
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

import cachetools

from qlib_rl_compat.patching import replace, require


def fingerprint(path: Any) -> tuple[Any, ...]:
    """Tells one file from another, and a file from its rewritten self."""
    status = os.stat(path)
    return os.fspath(path), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def pickle_path(data_dir: Any, stock_id: str, backtest: bool) -> str:
    return f"{os.fspath(data_dir) or os.curdir}{os.sep}{'backtest' if backtest else 'feature'}{os.sep}{stock_id}.pkl"


def _rekey(module: ModuleType, name: str, key: Callable[..., Any], size: int = 100) -> None:
    cache = cachetools.LRUCache(size)
    cached: Any = cachetools.cached(cache, key=key)(getattr(module, name).__wrapped__)
    controls = dict(vars(cached))  # cache_clear and the like, over which `replace` copies the old cache's.
    vars(replace(module, name)(cached)).update(controls)


def handler_caches(module: ModuleType) -> None:
    require(module, "load_backtest_data.__wrapped__", "order", "trade_exchange", "trade_range")
    require(
        module,
        "load_handler_intraday_processed_data.__wrapped__",
        *("data_dir", "stock_id", "date", "feature_columns_today", "feature_columns_yesterday"),
        *("backtest", "index_only"),
    )

    def day_key(
        data_dir: Any,
        stock_id: str,
        date: Any,
        feature_columns_today: Any,
        feature_columns_yesterday: Any,
        backtest: bool = False,
        index_only: bool = False,
    ) -> Any:
        file = fingerprint(pickle_path(data_dir, stock_id, backtest))
        return (
            file,
            date.value,
            date.tzinfo,
            index_only or (tuple(feature_columns_today), tuple(feature_columns_yesterday)),
        )

    _rekey(module, "load_handler_intraday_processed_data", day_key)
    _rekey(module, "load_backtest_data", lambda order, trade_exchange, trade_range: (order.key_by_day, trade_exchange))


def pickle_caches(module: ModuleType) -> None:
    find = require(module, "_find_pickle", "filename_without_suffix")
    require(module, "_read_pickle.__wrapped__", "filename_without_suffix")
    require(
        module,
        "load_simple_intraday_backtest_data.__wrapped__",
        *("data_dir", "stock_id", "date", "deal_price", "order_dir"),
    )
    require(
        module,
        "load_pickle_intraday_processed_data.__wrapped__",
        *("data_dir", "stock_id", "date", "feature_dim", "time_index"),
    )

    def quotes_key(data_dir: Any, stock_id: str, date: Any, deal_price: str = "close", order_dir: Any = None) -> Any:
        return fingerprint(find(Path(data_dir, stock_id))), date, deal_price, order_dir

    def features_key(data_dir: Any, stock_id: str, date: Any, feature_dim: int, time_index: Any) -> Any:
        return fingerprint(find(Path(data_dir, stock_id))), date, feature_dim, len(time_index)

    _rekey(module, "_read_pickle", lambda filename_without_suffix: fingerprint(find(filename_without_suffix)), size=10)
    _rekey(module, "load_simple_intraday_backtest_data", quotes_key)
    _rekey(module, "load_pickle_intraday_processed_data", features_key)


def provider_caches(module: ModuleType) -> None:
    from qlib.config import C
    from qlib.data.cache import H

    original = require(module, "init_qlib", "qlib_config")

    @replace(module, "init_qlib")
    def init_qlib(qlib_config: dict[str, Any]) -> None:
        before = C["provider_uri"]
        original(qlib_config)
        if C["provider_uri"] != before:
            H.clear()
