"""The project folder: its entries and JSON files, and replacing them all at once or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any, Iterable, Iterator, Union

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.store import migration

PathLike = Union[str, "os.PathLike[str]"]

FORMAT = 4
"""The format of the JSON files of a project and its runs. `migration` says what each format added."""
MANIFEST = "project.json"
MANIFEST_KEYS = ("synthetic", "symbols", "bar_size", "bars_per_day", "hours", "stamp", "step", "splits")
REPORT, EVALUATION = "report.html", "evaluation.html"
READING = "reading.json"
SAMPLE_BARS = "data/sample_bars.csv"
BAD_ROWS = "bad_rows.txt"
# The manifest comes last: it is the last to arrive and the first to leave, so a folder with one is whole.
ENTRIES = ("data", "configs", "left_out.csv", BAD_ROWS, READING, "runs", "outputs", REPORT, EVALUATION, MANIFEST)
KIND = "qlib-rl-compat project"
SCRATCH = ".preparing"
# The folders in the scratch folder say how far a swap has come, so that the next command can undo it after a kill.
# NEW is written, the project moves to OLD, NEW is renamed to ARRIVING, and its contents move into the project.
NEW, OLD, ARRIVING = "new", "old", "arriving"


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step."""
    files.write_bytes(path, text.encode("utf-8", "backslashreplace"))


def json_text(content: dict[str, Any]) -> str:
    """The text of a JSON file, with today's format."""
    return json.dumps({"format": FORMAT, **content}, indent=1, default=str) + "\n"


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace the JSON file in one step."""
    write_text(path, json_text(content))


def clear_drafts(folder: Path, name: str, below: bool = False) -> None:
    """Remove what `files.replacing` left when its process was killed. `name` is a glob pattern."""
    for draft in list((folder.rglob if below else folder.glob)(f".{name}.{'[0-9a-f]' * 8}.tmp")):
        with contextlib.suppress(OSError):
            draft.unlink()


def damaged(path: Path) -> InputError:
    """The error for a stored file that cannot be read."""
    return InputError(f"{path} is damaged, or was not written by qlib-rl-compat. Put back a whole copy.")


def read_json(path: Path, keys: Iterable[str] = ()) -> dict[str, Any]:
    """The contents of a JSON file of this or an earlier format, which must have those `keys`."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Put back a copy.") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(path) from None
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this release reads {FORMAT}. Upgrade qlib-rl-compat."
        )
    if any(key not in content for key in keys):
        raise damaged(path)
    return content


def read_manifest(project: Path) -> dict[str, Any]:
    """The contents of project.json, in today's format. Raises InputError if the folder is no project."""
    if not is_project(project):
        if (project / MANIFEST).is_file() and (project / "data" / "orders").is_dir():
            raise damaged(project / MANIFEST)
        raise InputError(f"{project} is not a project. Make one with: qlib-rl-compat prepare BARS --out DIR")
    return migration.manifest(read_json(project / MANIFEST, MANIFEST_KEYS))


def read_reading(project: Path) -> dict[str, Any]:
    """The contents of reading.json: how the project's bars were read. Empty for a project of format 1."""
    return {} if migration.lacks(read_manifest(project), READING) else read_json(project / READING)


def is_project(folder: Path) -> bool:
    """Whether the folder has a manifest that `prepare` wrote."""
    return (folder / MANIFEST).is_file() and KIND.encode() in (folder / MANIFEST).read_bytes()


def check_target(folder: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Raise InputError unless a new project may be written to `folder` without deleting any of the `inputs`."""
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


def undo_killed_prepare(folder: Path) -> None:
    """Undo and remove what a killed `prepare` left. The caller holds the project's lock."""
    for scratch in folder.glob(f"{SCRATCH}-*"):
        if scratch.is_dir() and set(os.listdir(scratch)) <= {NEW, OLD, ARRIVING}:
            _clear(scratch)


def _clear(scratch: Path) -> None:
    """Remove a scratch folder. If its swap is unfinished, put the old project back first."""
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
