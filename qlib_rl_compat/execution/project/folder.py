"""The project folder: its entries, its manifest and its JSON files."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Iterable, Union

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import migration

PathLike = Union[str, "os.PathLike[str]"]

FORMAT = 4
"""Of the JSON files of a project and its runs. `migration` says what each format added."""
MANIFEST = "project.json"
MANIFEST_KEYS = ("synthetic", "symbols", "bar_size", "bars_per_day", "hours", "stamp", "step", "splits")
REPORT, EVALUATION = "report.html", "evaluation.html"
READING = "reading.json"
SAMPLE_BARS = "data/sample_bars.csv"
BAD_ROWS = "bad_rows.txt"
# The manifest comes last: it is the last to arrive and the first to leave, so a folder with one is whole.
ENTRIES = ("data", "configs", "left_out.csv", BAD_ROWS, READING, "runs", "outputs", REPORT, EVALUATION, MANIFEST)
KIND = "qlib-rl-compat project"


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
    """How the project's bars were read, as far as it says."""
    return {} if migration.lacks(read_manifest(project), READING) else read_json(project / READING)


def is_project(folder: Path) -> bool:
    """Whether the folder has a manifest that `prepare` wrote."""
    return (folder / MANIFEST).is_file() and KIND.encode() in (folder / MANIFEST).read_bytes()
