"""Order execution: repairs, the fast path, and `prepare`, `train` and `report` for projects."""

# Patches import this package, so the three functions are loaded only when asked for.
from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qlib_rl_compat.execution.project.preparation import prepare
    from qlib_rl_compat.execution.project.training import train
    from qlib_rl_compat.execution.reporting.summary import report

_HOMES = {"prepare": "project.preparation", "train": "project.training", "report": "reporting.summary"}

__all__ = ["prepare", "report", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
