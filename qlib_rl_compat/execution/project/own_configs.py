"""What a user wrote in ``configs/`` outlives `prepare --overwrite`."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shutil
from pathlib import Path

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import folder

GENERATED = ".generated.json"
"""A digest of each config as `prepare` wrote it."""


def carry_over(old_project: Path, new_project: Path) -> list[str]:
    """Copy the user's files beside the configs that were just generated, and return notes on them."""
    old, new = old_project / "configs", new_project / "configs"
    digests = {path.name: _digest(path) for path in sorted(new.iterdir())}
    earlier = {}
    with contextlib.suppress(InputError):  # Without them, any config may have been edited.
        earlier = folder.read_json(old / GENERATED, ["digests"])["digests"]
    own, edited = [], []
    for path in sorted(old.iterdir()) if old.is_dir() else ():
        is_generated = path.is_file() and _digest(path) in (earlier.get(path.name), digests.get(path.name))
        if is_generated or path.name == GENERATED:
            continue
        if os.path.lexists(new / path.name):
            name = _free_name(path, new)
            edited.append(f"{path.name} as {name}")
        else:
            name = path.name
            own.append(name)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / name, symlinks=True)
        else:
            shutil.copy2(path, new / name, follow_symlinks=False)
    folder.write_json(new / GENERATED, {"digests": digests})
    notes = []
    if own:
        notes.append(f"Kept your own files in configs: {some(own)}.")
    if edited:
        notes.append(f"Wrote the configs anew, and kept {some(edited)}. Copy your changes, such as fees, from there.")
    return notes


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _free_name(path: Path, new: Path) -> str:
    names = (f"{path.stem}-kept-{number}{path.suffix}" for number in itertools.count(1))
    return next(name for name in names if not any(os.path.lexists(each / name) for each in (path.parent, new)))
