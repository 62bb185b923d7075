"""Importing a run's copies of a user's modules, in place of the originals."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.abc
import importlib.util
import sys
import threading
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Container, Iterator, Mapping, Sequence

_LATE_IMPORTS = threading.RLock()


class KeptModules(importlib.abc.MetaPathFinder):
    """The copies, read into memory. Each runs under its original's ``__file__``, so it finds the files beside that.

    Several runs may be loaded at once, with other modules of the same names. So a run's modules are in
    ``sys.modules`` only while they are `in_force`, and an import in one of their methods puts them in
    force for its own length.

    Args:
        code: The run's folder of copies.
        origins: For each file or package in that folder that is to be served, the place of its original.
    """

    def __init__(self, code: Path, origins: Mapping[str, Path]) -> None:
        self._names = {Path(entry).stem for entry in origins}
        self._imported: dict[str, ModuleType] = {}
        self._loaders: dict[str, _Loader] = {}
        self._packages: dict[str, Path] = {}
        """The original folders, by their dotted names."""
        self._importlib = ModuleType("importlib")
        """What the copies get for importlib, whose import_module would pass their ``__import__`` by."""
        vars(self._importlib).update(
            __getattr__=functools.partial(getattr, importlib), import_module=self._import_module
        )
        with_own_import = {**vars(builtins), "__import__": self._import}
        for entry, place in origins.items():
            for copy in sources_in(code / entry):
                original = place / copy.relative_to(code / entry)
                parts = copy.relative_to(code).with_suffix("").parts
                name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
                self._loaders[name] = _Loader(name, original, copy, with_own_import)
                for depth in range(1, len(parts)):
                    self._packages[".".join(parts[:depth])] = place.joinpath(*parts[1:depth])

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        loader = self._loaders.get(name)
        if loader is not None:
            return importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        if name not in self._packages:
            return None
        spec = ModuleSpec(name, None)  # a folder without __init__.py
        spec.submodule_search_locations = [str(self._packages[name])]
        return spec

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """In the block, any import of these names gets the copies."""
        if self in sys.meta_path or not self._names:
            yield
            return
        earlier = forget(self._names)
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._imported = forget(self._names)
            sys.modules.update(earlier)

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """Python's ``__import__``, for the import statements in the copies."""
        if not level and name.partition(".")[0] not in self._names:
            module = builtins.__import__(name, globals, locals, fromlist, level)
            return self._importlib if module is importlib else module
        with _LATE_IMPORTS, self.in_force():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        with _LATE_IMPORTS, self.in_force():
            return importlib.import_module(name, package)


class _Loader(SourceFileLoader):
    """Gives a module the path of its original, the code of its copy, and builtins of its own."""

    def __init__(self, name: str, original: Path, copy: Path, own_builtins: dict[str, object]) -> None:
        super().__init__(name, str(original))
        self._copy, self._source, self._builtins = copy, copy.read_bytes(), own_builtins

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, str(self._copy), "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        super().exec_module(module)


def sources_in(place: Path) -> list[Path]:
    """The Python files of a package's folder, or the one file of a module. Empty if there is no such place."""
    if place.is_dir():
        return sorted(place.rglob("*.py"))
    return [place] if place.exists() else []


def forget(names: Container[str]) -> dict[str, ModuleType]:
    """Take these top-level modules and their submodules out of ``sys.modules``, and return them."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}
