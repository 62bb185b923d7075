"""The project folder: its entries, its manifest and its JSON files."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Any, Union

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError

PathLike = Union[str, "os.PathLike[str]"]

FORMAT = 2
"""Of project.json. Format 2 added order windows, signals, night sessions and reading.json."""
RUN_FORMAT = 2
"""Of a run's JSON files. Format 2 added valid.csv, the baselines beside TWAP, and each order's schedule."""
ADDED_IN_FORMAT_2: dict[str, object] = {"exchange": None, "clock_shift": 0, "signals": []}
MANIFEST = "project.json"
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
    """The text of a JSON file, with a run's format unless `content` names another."""
    return json.dumps({"format": RUN_FORMAT, **content}, indent=1, default=str) + "\n"


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace the JSON file in one step."""
    write_text(path, json_text(content))


def clear_drafts(folder: Path, name: str, below: bool = False) -> None:
    """Remove what `files.replacing` left when its process was killed. `name` is a glob pattern."""
    for draft in list((folder.rglob if below else folder.glob)(f".{name}.{'[0-9a-f]' * 8}.tmp")):
        with contextlib.suppress(OSError):
            draft.unlink()


def read_json(path: Path, newest: int = RUN_FORMAT) -> dict[str, Any]:
    """The contents of a JSON file of this or an earlier format."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > newest
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by qlib-rl-compat.") from None
    if newer:
        raise InputError(
            f"{path} has format {content['format']}, and this release reads {newest}. Upgrade qlib-rl-compat."
        )
    return content


def read_manifest(project: Path) -> dict[str, Any]:
    """The contents of project.json. Raises InputError if the folder is no project."""
    if not is_project(project):
        raise InputError(f"{project} is not a project. Make one with: qlib-rl-compat prepare BARS --out DIR")
    return {**ADDED_IN_FORMAT_2, **read_json(project / MANIFEST, FORMAT)}


def read_habits(project: Path) -> dict[str, Any]:
    """How the project's bars were read. Format 1 does not say."""
    return read_json(project / READING, FORMAT) if (project / READING).exists() else {}


def is_project(folder: Path) -> bool:
    """Whether the folder has a manifest that `prepare` wrote."""
    return (folder / MANIFEST).is_file() and KIND.encode() in (folder / MANIFEST).read_bytes()
