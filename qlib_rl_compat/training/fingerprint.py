"""Has anything changed that a forked worker inherited? If so, or if in doubt, the worker is forked again.

Stock Qlib forks at every iteration, so a callback may change a reward, a closure or a global and count on the
workers to see it, and whatever a worker changes is forgotten.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import sysconfig
from types import CodeType, FunctionType, ModuleType
from typing import Any, Iterator

_MOST_BYTES = 32 << 20
_MOST_OBJECTS = 200_000
_LIBRARIES = ("qlib", "qlib_rl_compat")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def _package(module_name: str | None) -> str:
    return (module_name or "builtins").partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _members(cls: type) -> list[Any]:
    members = [
        getattr(value, "fget", None) or getattr(value, "__func__", value)
        for name, value in vars(cls).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    ]
    return [value for value in members if isinstance(value, FunctionType) or not hasattr(value, "__get__")]


class _Digest(pickle.Pickler):
    """Walks objects as pickle does, and follows the user's code into the globals and modules that it names."""

    def __init__(self, own_packages: set[str]) -> None:
        from qlib.rl import Interpreter, Reward

        self.hash = hashlib.sha256()
        self._components = (Interpreter, Reward)
        self._own_packages = own_packages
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

    def _is_users(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "builtins")
        if module is None or module_name == "__main__":
            return True
        place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
        if not place or _package(module_name) in _LIBRARIES:
            return False
        if "-packages" in place:
            return _package(module_name) in self._own_packages
        return not place.startswith(_STANDARD_LIBRARY)

    def _reach_of_function(self, function: FunctionType) -> list[Any]:
        reach: list[Any] = [id(function.__code__), [cell.cell_contents for cell in function.__closure__ or ()]]
        namespace = function.__globals__
        if self._is_users(namespace.get("__name__")):
            names = sorted(set(_names_in(function.__code__)))
            # What an import inside the function would find.
            imported = [
                sys.modules.get(path) for name in names for path in (name, f"{namespace.get('__package__')}.{name}")
            ]
            reach += [function.__defaults__, function.__kwdefaults__, [namespace.get(name) for name in names], imported]
        return reach

    def persistent_id(self, value: Any) -> Any:
        self._objects += 1
        if self._objects > _MOST_OBJECTS:
            raise OverflowError
        if not isinstance(value, (ModuleType, FunctionType, type, *self._components)):
            return None
        if id(value) in self._seen:
            return [0]
        self._seen.add(id(value))
        if isinstance(value, ModuleType):
            contents = vars(value) if self._is_users(value.__name__) else {}
            return [id(value), [part for name, part in contents.items() if not name.startswith("__")]]
        if isinstance(value, FunctionType):
            return self._reach_of_function(value)
        if isinstance(value, type):
            return [id(value), [value.__bases__, _members(value)] if self._is_users(value.__module__) else None]
        return [type(value), {name: part for name, part in vars(value).items() if name != "env"}]


def of(recipe: Any) -> bytes | None:
    """Comparable between a process and its forks. None if the recipe is too large or cannot be walked."""
    parts = (getattr(recipe.simulator_fn, "func", recipe.simulator_fn), *recipe.components)
    digest = _Digest({_package(getattr(part, "__module__", None)) for part in parts})
    try:
        digest.dump([recipe, sorted(os.environ.items()), os.getcwd()])
    except Exception:
        return None
    return digest.hash.digest()
