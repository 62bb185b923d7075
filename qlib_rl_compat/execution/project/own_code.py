"""A user's own modules: where they are found, and the copy of them that a run keeps."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.abc
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Iterator, Sequence

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import folder, settings
from qlib_rl_compat.execution.project.components import LIBRARIES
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
    earlier = _forget(_imported_from(folders))
    try:
        yield
    finally:
        _forget(_imported_from(folders))
        sys.modules.update(earlier)
        sys.path.remove(str(project))


def keep(run: Run, config: Config) -> None:
    """Copy the own modules that have been imported into the run, unless it has them. Call this in `importable`."""
    origins = _origins(run)
    found: dict[str, Path] = {}
    for name, place in _own_modules(config, run.project).items():
        entry = place.name
        if name != place.stem:  # Qlib loaded it by its path, so its copy must hide no other module.
            entry = f"file_{len(origins) + len(found)}.py" if place not in origins.values() else ""
        if entry and entry not in origins:
            found[entry] = place
    for entry, place in found.items():
        for source in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
            if run.project / "runs" not in source.parents:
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
        for copy in sorted(kept.rglob("*.py")) if kept.is_dir() else [kept] if kept.exists() else []:
            original = place / copy.relative_to(kept)
            if not original.is_file() or original.read_bytes() != copy.read_bytes():
                found.append(original)
    return found


@contextlib.contextmanager
def as_trained(run: Run, config: Config) -> Iterator[Config]:
    """As `importable`, with the run's copies in place of modules that were edited. Yields the config to build from."""
    with importable(config, run.project):
        if not edited(run):
            yield config
            return
        origins = _origins(run)
        names = {Path(entry).stem: place for entry, place in origins.items()}
        finder, earlier = _KeptModules(run.code, origins), _forget(names)
        sys.meta_path.insert(0, finder)
        sys.path.insert(0, str(run.code))  # for workers
        try:
            yield settings.mapped(config, functools.partial(_kept_name, names, run.project))
        finally:
            sys.path.remove(str(run.code))
            sys.meta_path.remove(finder)
            _forget(names)
            sys.modules.update(earlier)


class _KeptModules(importlib.abc.MetaPathFinder):
    """Runs a kept copy under its original's ``__file__``, so that it still finds the files beside that."""

    def __init__(self, kept: Path, origins: dict[str, Path]) -> None:
        self._kept, self._origins = kept, origins

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path or [str(self._kept)])
        if spec is None or spec.origin is None or self._kept not in Path(spec.origin).parents:
            return None
        entry, *below = Path(spec.origin).relative_to(self._kept).parts
        spec.origin = str(self._origins.get(entry, self._kept / entry).joinpath(*below))
        return spec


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
    """Each imported module that lies in the project or beside one that the config names."""
    named = []
    for name in settings.module_names(config):
        if name.endswith(".py"):
            named.append(_real(Path(name)))
        elif name.partition(".")[0] not in NEVER_OWN and (place := _place(name.partition(".")[0])):
            named.append(place)
    folders = [project, *map(Path, config["env"].get("extra_module_paths", [])), *(place.parent for place in named)]
    return _imported_from(folders)


def _imported_from(folders: list[Path]) -> dict[str, Path]:
    """The file or the folder of each top-level Python module that lies there, and was not installed there."""
    own = {each.resolve() for each in folders if not _holds_installed_packages(each)}
    places = {name: _place(name) for name in list(sys.modules) if "." not in name and name not in NEVER_OWN}
    return {name: place for name, place in places.items() if place and place.parent in own}


def _holds_installed_packages(place: Path) -> bool:
    return place == Path(sysconfig.get_path("stdlib")) or any(place.glob("*.dist-info"))


def _place(name: str) -> Path | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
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


def _forget(names: dict[str, Path]) -> dict[str, ModuleType]:
    """Take these modules and their submodules out of ``sys.modules``."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}
