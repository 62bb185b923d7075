"""Getting Qlib RL ready for a workflow: the patches that it needs, and quiet logs."""

from __future__ import annotations

import contextlib
import logging
from typing import Iterator

from qlib_rl_compat.activation import installation
from qlib_rl_compat.execution.market.errors import InputError

LOGGERS = ("trainer.trainer", "trainer.vessel", "trainer.callbacks", "utils.data_queue", "utils.finite_env")


def install_patches(command: str) -> None:
    """Install the patches before Qlib RL is imported. Raises InputError if one that `command` needs is left out."""
    try:
        installation.require_for_workflow(command)
    except ValueError as error:
        raise InputError(str(error)) from None


@contextlib.contextmanager
def only_warnings() -> Iterator[None]:
    """In the block, hide the twenty lines that Qlib RL logs in every iteration, and show only its warnings.

    Each of its loggers has a level of its own, so setting their parent's would not do.
    """

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    with contextlib.ExitStack() as filters:
        for name in LOGGERS:
            logger = logging.getLogger(f"qlib.rl.{name}")
            logger.addFilter(is_warning)
            filters.callback(logger.removeFilter, is_warning)
        yield
