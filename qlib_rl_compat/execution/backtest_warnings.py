"""Two warnings that ``contrib.backtest`` repeats for every stock or order, and that no user can act on."""

from __future__ import annotations

import logging
from types import ModuleType
from typing import Any

from qlib_rl_compat.patching import require, wrap

_LOGGERS = ("qlib.BaseExecutor", "qlib.data")
_FALSE_ALARMS = (
    "`common_infra` is not set",  # It is, a moment later.
    "load calendar error",  # With the next: no calendar of future days, which a backtest does not need.
    "You can get future calendar",
)


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith(_FALSE_ALARMS)


def _quietly(original: Any, *args: Any, **kwargs: Any) -> Any:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_news)
    try:
        return original(*args, **kwargs)
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(_is_news)


def drop_false_alarms(module: ModuleType) -> None:
    names = ("single_with_simulator", "single_with_collect_data_loop")
    for name in names:
        require(module, name)
    for name in names:
        wrap(module, name)(_quietly)
