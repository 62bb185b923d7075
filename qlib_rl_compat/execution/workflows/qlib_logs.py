"""Qlib RL logs some twenty lines in every iteration, which would bury a notebook's output."""

from __future__ import annotations

import contextlib
import importlib
import logging
from typing import Iterator


@contextlib.contextmanager
def only_warnings() -> Iterator[None]:
    """Each of Qlib's loggers has a level of its own, so their parent's would change nothing."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    importlib.import_module("qlib.rl.trainer")  # which creates them
    with contextlib.ExitStack() as filters:
        for name in [name for name in logging.Logger.manager.loggerDict if name.startswith("qlib.rl.")]:
            logger = logging.getLogger(name)
            logger.addFilter(is_warning)
            filters.callback(logger.removeFilter, is_warning)
        yield
