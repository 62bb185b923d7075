"""On joblib 1.5 and later, every read of features fails in pyqlib 0.9.6."""

from __future__ import annotations

from qlib.utils.paral import ParallelExt

from qlib_rl_compat.patches._changes import assign


def joblib_options() -> None:
    def get_missing(self: ParallelExt, name: str) -> object:
        if name == "_backend_args" and "_backend_kwargs" in vars(self):
            return self._backend_kwargs
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    assign(ParallelExt, "__getattr__", get_missing)
