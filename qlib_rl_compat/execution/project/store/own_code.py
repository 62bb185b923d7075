"""A user's own modules: finding them, keeping a copy in each run, and importing that copy later."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import importlib
import importlib.abc
import importlib.util
import os
import sys
import sysconfig
import threading
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Container, Iterator, Mapping, Sequence

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.config.checks import LIBRARIES
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.runs import Run

NEVER_OWN = ("__main__", "__mp_main__", *LIBRARIES)
ORIGINS = "origins.json"
"""The file in a run's ``code`` folder that says where each copy came from."""
_LATE_IMPORTS = threading.RLock()


@contextlib.contextmanager
def importable(config: Config, project: Path) -> Iterator[None]:
    """In the block, modules are found in the project's folder first, and in ``env.extra_module_paths`` last.

    They are imported anew and forgotten afterwards, since they may be edited, and the next project may have others
    of the same names. Spawned and Ray workers are given this process's path.
    `config` has been through `settings.located`.
    """
    extra = config["env"].get("extra_module_paths", [])
    sys.path.extend(path for path in extra if path not in sys.path)
    sys.path.insert(0, str(project))
    importlib.invalidate_caches()
    folders = [project, *map(Path, extra)]
    earlier = _forget(_imported_from(folders))
    try:
        yield
    finally:
        _forget(_imported_from(folders))
        sys.modules.update(earlier)
        sys.path.remove(str(project))


def keep(run: Run, config: Config) -> None:
    """Copy the user's modules into the run, unless it has them. Call this in `importable`, with the parts built."""
    origins = _origins(run)
    found: dict[str, Path] = {}
    for name, place in _own_modules(config, run.project).items():
        entry = place.name
        if name != place.stem:  # Qlib loaded it by its path, so its copy must hide no other module.
            entry = f"file_{len(origins) + len(found)}.py" if place not in origins.values() else ""
        if entry and entry not in origins:
            found[entry] = place
    for entry, place in found.items():
        for source in _own_sources(place, run.project):
            copy = run.code / entry / source.relative_to(place)
            copy.parent.mkdir(parents=True, exist_ok=True)
            files.write_bytes(copy, source.read_bytes())
    if found:
        places = {entry: _portable(place, run.project) for entry, place in {**origins, **found}.items()}
        run.code.mkdir(parents=True, exist_ok=True)
        folder.write_json(run.code / ORIGINS, {"origins": places})


def edited(run: Run) -> list[Path]:
    """The files that have changed or gone since the run copied them."""
    found = []
    for entry, place in _origins(run).items():
        kept = run.code / entry
        if kept.suffix == ".py" and not kept.exists():
            raise InputError(f"{kept} is missing. It was the run's copy of {place}. Put it back, or train again.")
        for copy in _sources_in(kept):
            original = place / copy.relative_to(kept)
            if not original.is_file() or original.read_bytes() != copy.read_bytes():
                found.append(original)
    return found


@contextlib.contextmanager
def as_trained(run: Run, config: Config) -> Iterator[Config]:
    """As `importable`, with the run's copies in place of the user's modules. Yields the config to build from.

    What is built in the block goes on importing the copies afterwards, and needs no file for that.
    """
    with importable(config, run.project):
        origins, is_edited = _origins(run), bool(edited(run))
        if not is_edited:  # The caller may have set up a module that it has imported itself.
            origins = {entry: place for entry, place in origins.items() if _path_of_module(Path(entry).stem) != place}
        names = {Path(entry).stem: place for entry, place in origins.items()}
        # For workers. They get the originals while those are unchanged, and so find the files beside them.
        sys.path.insert(0 if is_edited else len(sys.path), str(run.code))
        try:
            with _KeptModules(run.code, origins).in_force():
                yield settings.mapped(config, functools.partial(_kept_name, names, run.project))
        finally:
            sys.path.remove(str(run.code))


def _kept_name(kept: dict[str, Path], project: Path, key: str, text: str) -> str:
    """The copy's name in place of a module_path that names a file."""
    if key == "module_path" and text.endswith(".py"):
        for path in (project / text, Path(text)):
            for name, place in kept.items():
                if _resolved(path) == place:
                    return name
    return text


def _origins(run: Run) -> dict[str, Path]:
    """Where each file or package in the run's copy came from."""
    if not (run.code / ORIGINS).exists():
        return {}
    stored = folder.read_json(run.code / ORIGINS, ["origins"])["origins"]
    return {entry: run.project / place for entry, place in stored.items()}


def _portable(place: Path, project: Path) -> str:
    """The path as it is stored: relative if it lies in the project, which may be moved."""
    return place.relative_to(project).as_posix() if project in place.parents else str(place)


def _own_modules(config: Config, project: Path) -> dict[str, Path]:
    """The file or the folder of each module that the config's classes use, by its name.

    Those are the modules in the project, or beside one that the config names, that have been imported or that an
    import statement in one of them names. A statement within a method may not have run yet.
    """
    named = []
    for name in settings.module_names(config):
        if name.endswith(".py"):
            named.append(_resolved(Path(name)))
        elif name.partition(".")[0] not in NEVER_OWN and (place := _path_of_module(name.partition(".")[0])):
            named.append(place)
    folders = [project, *map(Path, config["env"].get("extra_module_paths", [])), *(place.parent for place in named)]
    found, own = _imported_from(folders), _own_folders(folders)
    unread = list(found.values())
    while unread:
        for name in _imports_in(_own_sources(unread.pop(), project)) - {*found, *NEVER_OWN}:
            place = None if name in sys.modules else _path_of_spec(importlib.util.find_spec(name))
            if place and place.parent.resolve() in own:
                found[name] = _resolved(place)
                unread.append(found[name])
    return found


def _own_sources(place: Path, project: Path) -> list[Path]:
    """The Python files of a module or a package, less the copies in runs, since the project may lie within it."""
    return [source for source in _sources_in(place) if project / "runs" not in source.parents]


def _imports_in(sources: list[Path]) -> set[str]:
    """The top-level modules that the import statements of these files name."""
    names = []
    for source in sources:
        with contextlib.suppress(SyntaxError, ValueError):  # A package may hold a file that is never imported.
            for node in ast.walk(ast.parse(source.read_bytes())):
                if isinstance(node, ast.Import):
                    names += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _imported_from(folders: list[Path]) -> dict[str, Path]:
    """The file or the folder of each top-level module that was imported from these folders."""
    names = [name for name in list(sys.modules) if "." not in name and name not in NEVER_OWN]
    specs = {name: getattr(sys.modules.get(name), "__spec__", None) for name in names}
    places = {name: place for name, spec in specs.items() if (place := _path_of_spec(spec))}
    # Resolving is slow, and hundreds of modules lie in a few folders.
    own = _own_folders(folders)
    own_parents = {parent for parent in {place.parent for place in places.values()} if parent.resolve() in own}
    return {name: _resolved(place) for name, place in places.items() if place.parent in own_parents}


def _own_folders(folders: list[Path]) -> set[Path]:
    return {each.resolve() for each in folders if not _holds_installed_packages(each)}


def _holds_installed_packages(place: Path) -> bool:
    return place == Path(sysconfig.get_path("stdlib")) or any(place.glob("*.dist-info"))


def _path_of_module(name: str) -> Path | None:
    """The file or the folder of a module that has been imported."""
    place = _path_of_spec(getattr(sys.modules.get(name), "__spec__", None))
    return None if place is None else _resolved(place)


def _path_of_spec(spec: ModuleSpec | None) -> Path | None:
    """The file of a Python module, or the folder of a package, not yet `_resolved`."""
    if spec is None:
        return None
    if spec.origin is None:  # a folder without __init__.py
        place = next(iter(spec.submodule_search_locations or ()), None)
    elif spec.origin.endswith(".py"):
        place = spec.origin if spec.submodule_search_locations is None else os.path.dirname(spec.origin)
    else:
        return None
    return None if place is None else Path(place)


def _resolved(path: Path) -> Path:
    """The path with its folder resolved. A module that is itself a link still lies in the link's folder."""
    return path.parent.resolve() / path.name


class _KeptModules(importlib.abc.MetaPathFinder):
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
            for copy in _sources_in(code / entry):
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
        earlier = _forget(self._names)
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._imported = _forget(self._names)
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


def _sources_in(place: Path) -> list[Path]:
    """The Python files of a package's folder, or the one file of a module. Empty if there is no such place."""
    if place.is_dir():
        return sorted(place.rglob("*.py"))
    return [place] if place.exists() else []


def _forget(names: Container[str]) -> dict[str, ModuleType]:
    """Take these top-level modules and their submodules out of ``sys.modules``, and return them."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}
