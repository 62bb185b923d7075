"""Has anything changed that a forked worker inherited? If so, or if in doubt, the worker is forked again.

Stock Qlib forks at every iteration, so a callback may change a reward, a closure or a global and count on the
workers to see it, and whatever a worker changes is forgotten.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import sysconfig
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

_MOST_BYTES = 32 << 20
_MOST_OBJECTS = 200_000
_LIBRARIES = ("qlib", "qlib_rl_compat")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _is_users(module_name: str | None) -> bool:
    name = module_name or "builtins"
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    if not file or name.partition(".")[0] in _LIBRARIES:
        return False
    return not (file.startswith(_STANDARD_LIBRARY) or "-packages" in file)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _reach_of_function(function: FunctionType) -> list[Any]:
    reach: list[Any] = [id(function.__code__), [cell.cell_contents for cell in function.__closure__ or ()]]
    if _is_users(function.__globals__.get("__name__")):
        names = sorted(set(_names_in(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [value for value in used if isinstance(value, ModuleType) and _is_users(value.__name__)]
        attributes = [vars(module).get(name) for module in modules for name in names]
        reach += [function.__defaults__, function.__kwdefaults__, used, attributes]
    return reach


def _reach_of_class(cls: type) -> list[Any]:
    if not _is_users(cls.__module__):
        return []
    members = [
        getattr(value, "fget", None) or getattr(value, "__func__", value)
        for name, value in vars(cls).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    ]
    return [
        cls.__bases__,
        [value for value in members if isinstance(value, FunctionType) or not hasattr(value, "__get__")],
    ]


class _Digest(pickle.Pickler):
    """Walks objects as pickle does, and follows the user's code into the globals that it names."""

    def __init__(self) -> None:
        from qlib.rl import Interpreter, Reward

        self.hash = hashlib.sha256()
        self._components = (Interpreter, Reward)
        self._seen: set[int] = set()
        self._bytes = self._objects = 0
        super().__init__(self, 5)
        self.fast = True  # no memo, whose contents vary with reference counts

    def write(self, data: Any) -> None:
        view = memoryview(data)
        self._bytes += view.nbytes
        if self._bytes > _MOST_BYTES:
            raise OverflowError
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else view)

    def persistent_id(self, value: Any) -> Any:
        self._objects += 1
        if self._objects > _MOST_OBJECTS:
            raise OverflowError
        if isinstance(value, ModuleType):
            return [value.__name__]
        if not isinstance(value, (FunctionType, type, *self._components)):
            return None
        if id(value) in self._seen:
            return [0]
        self._seen.add(id(value))
        if isinstance(value, FunctionType):
            return _reach_of_function(value)
        if isinstance(value, type):
            return [id(value), _reach_of_class(value)]
        return [type(value), {name: part for name, part in vars(value).items() if name != "env"}]


def of(value: Any) -> bytes | None:
    """Comparable between a process and its forks. None if `value` is too large or cannot be walked."""
    digest = _Digest()
    try:
        digest.dump(value)
    except Exception:
        return None
    return digest.hash.digest()
