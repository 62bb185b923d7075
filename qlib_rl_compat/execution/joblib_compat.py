"""pyqlib 0.9.6 on joblib 1.5 and later, where every read of features fails, and so every backtest."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from qlib_rl_compat.patching import require


def backend_options(module: ModuleType) -> None:
    parallel = require(module, "ParallelExt")

    def __getattr__(self: Any, name: str) -> Any:
        if name == "_backend_args" and "_backend_kwargs" in vars(self):
            return self._backend_kwargs
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    parallel.__getattr__ = __getattr__
