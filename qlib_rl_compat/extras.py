"""Libraries that only some features need."""

from __future__ import annotations

import importlib
from typing import Any


def import_extra(module: str, feature: str, requirement: str) -> Any:
    """Import `module`, or raise an ImportError that says how to install `requirement`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{feature} needs {module}, which cannot be imported ({error}). Install it: pip install "{requirement}"'
        ) from error
