"""A user's own modules: where they are found, and the copy of them that a run keeps."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Iterator

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import folder, settings
from qlib_rl_compat.execution.project.components import LIBRARIES
from qlib_rl_compat.execution.project.kept_modules import KeptModules, forget, sources_in
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.project.settings import Config

NEVER_OWN = ("__main__", "__mp_main__", *LIBRARIES)
ORIGINS = "origins.json"


@contextlib.contextmanager
def importable(config: Config, project: Path) -> Iterator[None]:
    """In the block, modules are found in the project's folder first, and in ``env.extra_module_paths`` last.

    They are imported anew and forgotten afterwards, since they may be edited, and the next project may have others
    of the same names. Spawned and Ray workers are given this process's path. `config` is `located`.
    """
    extra = config["env"].get("extra_module_paths", [])
    sys.path.extend(path for path in extra if path not in sys.path)
    sys.path.insert(0, str(project))
    importlib.invalidate_caches()
    folders = [project, *map(Path, extra)]
    earlier = forget(_imported_from(folders))
    try:
        yield
    finally:
        forget(_imported_from(folders))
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
        for copy in sources_in(kept):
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
            origins = {entry: place for entry, place in origins.items() if _place(Path(entry).stem) != place}
        names = {Path(entry).stem: place for entry, place in origins.items()}
        # For workers. They get the originals while those are unchanged, and so find the files beside them.
        sys.path.insert(0 if is_edited else len(sys.path), str(run.code))
        try:
            with KeptModules(run.code, origins).in_force():
                yield settings.mapped(config, functools.partial(_kept_name, names, run.project))
        finally:
            sys.path.remove(str(run.code))


def _kept_name(kept: dict[str, Path], project: Path, key: str, text: str) -> str:
    """The copy's name in place of a module_path that names a file."""
    if key == "module_path" and text.endswith(".py"):
        for path in (project / text, Path(text)):
            for name, place in kept.items():
                if _real(path) == place:
                    return name
    return text


def _origins(run: Run) -> dict[str, Path]:
    """Where each file or package in the run's copy came from."""
    if not (run.code / ORIGINS).exists():
        return {}
    stored = folder.read_json(run.code / ORIGINS, ["origins"])["origins"]
    return {entry: run.project / place for entry, place in stored.items()}


def _portable(place: Path, project: Path) -> str:
    return place.relative_to(project).as_posix() if project in place.parents else str(place)


def _own_modules(config: Config, project: Path) -> dict[str, Path]:
    """The file or the folder of each module that the config's classes use, by its name.

    Those are the modules in the project, or beside one that the config names, that have been imported or that an
    import statement in one of them names. A statement within a method may not have run yet.
    """
    named = []
    for name in settings.module_names(config):
        if name.endswith(".py"):
            named.append(_real(Path(name)))
        elif name.partition(".")[0] not in NEVER_OWN and (place := _place(name.partition(".")[0])):
            named.append(place)
    folders = [project, *map(Path, config["env"].get("extra_module_paths", [])), *(place.parent for place in named)]
    found, own = _imported_from(folders), _own_folders(folders)
    unread = list(found.values())
    while unread:
        for name in _imports_in(_own_sources(unread.pop(), project)) - {*found, *NEVER_OWN}:
            place = None if name in sys.modules else _place_of(importlib.util.find_spec(name))
            if place and place.parent in own:
                found[name] = place
                unread.append(place)
    return found


def _own_sources(place: Path, project: Path) -> list[Path]:
    """The Python files of a module or a package, less the copies in runs, since the project may lie within it."""
    return [source for source in sources_in(place) if project / "runs" not in source.parents]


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
    own = _own_folders(folders)
    places = {name: _place(name) for name in list(sys.modules) if "." not in name and name not in NEVER_OWN}
    return {name: place for name, place in places.items() if place and place.parent in own}


def _own_folders(folders: list[Path]) -> set[Path]:
    return {each.resolve() for each in folders if not _holds_installed_packages(each)}


def _holds_installed_packages(place: Path) -> bool:
    return place == Path(sysconfig.get_path("stdlib")) or any(place.glob("*.dist-info"))


def _place(name: str) -> Path | None:
    """Of a module that has been imported."""
    return _place_of(getattr(sys.modules.get(name), "__spec__", None))


def _place_of(spec: ModuleSpec | None) -> Path | None:
    """The file of a Python module, or the folder of a package."""
    if spec is None:
        return None
    if spec.origin is None:  # a folder without __init__.py
        place = next(iter(spec.submodule_search_locations or ()), None)
    elif spec.origin.endswith(".py"):
        place = spec.origin if spec.submodule_search_locations is None else os.path.dirname(spec.origin)
    else:
        return None
    return None if place is None else _real(Path(place))


def _real(path: Path) -> Path:
    """A module that is itself a link still lies in the link's folder."""
    return path.parent.resolve() / path.name
