"""The debug line that says why a stage does not run on the engine."""

import logging

_logger = logging.getLogger("qlib_rl_compat.array_simulator")


def say_why(reason: str) -> None:
    """The one debug line."""
    _logger.debug("This stage runs Qlib's own simulator, and not the array engine: %s", reason)


def cause_of(error: BaseException) -> str:
    """An error's message without the engine's advice, which is meant for ``batched``."""
    part = getattr(error, "part", "")
    return f"the engine cannot run {part}" if part else str(error)
