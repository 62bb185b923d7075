"""Qlib RL logs some twenty lines in every iteration, which would bury a notebook's output."""

from __future__ import annotations

import contextlib
import logging
from typing import Iterator

LOGGERS = ("trainer.trainer", "trainer.vessel", "trainer.callbacks", "utils.data_queue", "utils.finite_env")


@contextlib.contextmanager
def only_warnings() -> Iterator[None]:
    """Hide Qlib RL's lesser messages. Each of its loggers has a level of its own, so their parent's would not do."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    with contextlib.ExitStack() as filters:
        for name in LOGGERS:
            logger = logging.getLogger(f"qlib.rl.{name}")
            logger.addFilter(is_warning)
            filters.callback(logger.removeFilter, is_warning)
        yield
