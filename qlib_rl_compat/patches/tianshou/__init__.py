"""tianshou has numba compile for about ten seconds in every process. Keep the result in the user's cache folder."""

from __future__ import annotations

import contextlib
import functools
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.patches._changes import record
from qlib_rl_compat.patches._upstream import ShapeError

if TYPE_CHECKING:
    from numba.core.caching import Cache

_LOCK_SECONDS = 5


class _SafeCache:
    """numba's cache, where trouble costs only a compilation.

    Locked, because two processes that each add a signature would give their files the same number.
    """

    def __init__(self, cache: Cache, folder: Path) -> None:
        self._cache = cache
        self._lock_file = folder / "lock"

    def __getattr__(self, name: str) -> object:
        return getattr(self._cache, name)

    def _locked(self, method: str, *args: object) -> object:
        import filelock

        with contextlib.suppress(Exception), filelock.FileLock(self._lock_file, timeout=_LOCK_SECONDS):
            try:
                return getattr(self._cache, method)(*args)
            except Exception:
                self._cache.flush()  # a damaged index would otherwise fail for ever
        return None

    def load_overload(self, signature: object, context: object) -> object:
        return self._locked("load_overload", signature, context)

    def save_overload(self, signature: object, compiled: object) -> None:
        self._locked("save_overload", signature, compiled)


def numba_cache() -> None:
    import numba
    import platformdirs

    folder = Path(numba.config.CACHE_DIR or platformdirs.user_cache_path("qlib-rl-compat") / "numba")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        # numba would fall back on writing into tianshou's installation.
        raise ShapeError(f"cannot write to {folder} ({error.strerror}); set NUMBA_CACHE_DIR") from error
    # Copies, because a finalizer or another thread may import a module or add a name at any moment.
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("tianshou.")]
    functions = {
        id(value): value
        for module in modules
        for value in vars(module).copy().values()
        if isinstance(value, numba.core.dispatcher.Dispatcher)
    }
    with shadowing(numba.config, "CACHE_DIR", str(folder)):
        for function in functions.values():
            name = f"{function.py_func.__module__}.{function.py_func.__qualname__}"
            record(name, functools.partial(setattr, function, "_cache", function._cache))
            function.enable_caching()
            if folder.resolve() not in Path(function._cache.cache_path).resolve().parents:
                raise ShapeError(f"numba would not keep its cache in {folder}")
            function._cache = _SafeCache(function._cache, folder)
