"""Replacing a project's contents all at once or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from typing import Iterator

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.folder import ENTRIES, is_project

SCRATCH = ".preparing"
# The folders in the scratch folder say how far a swap has come, so that the next command can undo it after a kill.
# NEW is written, the project moves to OLD, NEW is renamed to ARRIVING, and its contents move into the project.
NEW, OLD, ARRIVING = "new", "old", "arriving"


def check_target(folder: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Raise InputError unless a new project may be written to `folder`."""
    taken = [name for name in ENTRIES if os.path.lexists(folder / name)]
    if taken and not is_project(folder):
        raise InputError(f"{folder} is not a project, and its {taken[0]!r} is in the way. Choose another --out.")
    if taken and not overwrite:
        raise InputError(
            f"{folder} already holds a project. Choose another --out, or pass --overwrite to replace its data, "
            "generated configs and trained runs."
        )
    for path in inputs:
        if {(folder / name).resolve() for name in taken} & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"{path} would be deleted with the old project. Move it first.")


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """An empty folder whose contents replace the project in `folder` if the block succeeds. Other files stay."""
    # Not mkdtemp: on Windows, what is made in such a folder keeps its owner-only permissions after it moves out.
    scratch = folder / f"{SCRATCH}-{uuid.uuid4().hex[:8]}"
    try:
        (scratch / OLD).mkdir(parents=True)
        (scratch / NEW).mkdir()
        try:
            yield scratch / NEW
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, str(folder)) from error
        _move(folder, scratch / OLD, ENTRIES[::-1])
        (scratch / NEW).rename(scratch / ARRIVING)
        _move(scratch / ARRIVING, folder, ENTRIES)
    finally:
        _clear(scratch)


def clear_leftovers(folder: Path) -> None:
    """Undo and remove what a killed `prepare` left. The caller holds the project's lock."""
    for scratch in folder.glob(f"{SCRATCH}-*"):
        if scratch.is_dir() and set(os.listdir(scratch)) <= {NEW, OLD, ARRIVING}:
            _clear(scratch)


def _clear(scratch: Path) -> None:
    if any((scratch / ARRIVING).glob("*")):
        _move(scratch.parent, scratch / ARRIVING, ENTRIES[::-1])
        (scratch / ARRIVING).rename(scratch / NEW)
    if any((scratch / NEW).glob("*")):
        _move(scratch / OLD, scratch.parent, ENTRIES)
    shutil.rmtree(scratch, ignore_errors=True)


def _move(source: Path, target: Path, names: tuple[str, ...]) -> None:
    for name in names:
        if os.path.lexists(source / name) and not os.path.lexists(target / name):
            (source / name).rename(target / name)
