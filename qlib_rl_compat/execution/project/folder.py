"""The project folder: its manifest, and replacing its contents all at once or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterator, Union

from qlib_rl_compat.execution.market.errors import InputError

PathLike = Union[str, "os.PathLike[str]"]

FORMAT = 1
MANIFEST = "project.json"
# The manifest comes last: it is the last to arrive and the first to leave, so a folder with one is whole.
ENTRIES = ("data", "configs", "left_out.csv", "runs", "outputs", "report.html", MANIFEST)
KIND = "qlib-rl-compat project"


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(text.encode("utf-8", "backslashreplace"))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=1, default=str) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by qlib-rl-compat.") from None
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this release reads {FORMAT}. Upgrade qlib-rl-compat."
        )
    return content


def read_manifest(project: Path) -> dict[str, Any]:
    if not _is_project(project):
        raise InputError(f"{project} is not a project. Make one with: qlib-rl-compat prepare BARS --out DIR")
    return read_json(project / MANIFEST)


def _is_project(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and KIND.encode() in (folder / MANIFEST).read_bytes()


def check_target(folder: Path, overwrite: bool, inputs: list[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a folder for --out.")
    taken = [name for name in ENTRIES if os.path.lexists(folder / name)]
    if taken and not _is_project(folder):
        raise InputError(f"{folder} is not a project, and its {taken[0]!r} is in the way. Choose another --out.")
    if taken and not overwrite:
        raise InputError(
            f"{folder} already holds a project. Choose another --out, or pass --overwrite to replace its data, "
            "configs and trained runs."
        )
    for path in inputs:
        if {(folder / name).resolve() for name in taken} & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"{path} would be deleted with the old project. Move it first.")


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder whose contents replace the project in `folder` if the block succeeds. Other files stay."""
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".preparing-", dir=folder))
    new, old = scratch / "new", scratch / "old"
    moved = []
    try:
        new.mkdir()
        old.mkdir()
        yield new
        moves = [(folder / name, old / name) for name in reversed(ENTRIES)]
        moves += [(new / name, folder / name) for name in ENTRIES]
        for source, target in moves:
            if os.path.lexists(source):
                source.rename(target)
                moved.append((source, target))
    except BaseException:
        for source, target in reversed(moved):
            target.rename(source)
        shutil.rmtree(scratch, ignore_errors=True)
        if created:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
    shutil.rmtree(scratch, ignore_errors=True)
