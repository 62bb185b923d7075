"""Libraries that only some features need, or need in a later release than Qlib does."""

from __future__ import annotations

import importlib
from typing import Any

from qlib_rl_compat import stack


def import_extra(module: str, feature: str, requirement: str) -> Any:
    """Import `module`, or raise an ImportError with a command that installs `requirement` and breaks nothing."""
    cause = stack.unmet(requirement)
    if not cause:
        try:
            return importlib.import_module(module)
        except ImportError as error:
            cause = f"it cannot be imported ({error})"
    raise ImportError(f"{feature} needs {requirement}, but {cause}. Run: {stack.install_command(requirement)}")
