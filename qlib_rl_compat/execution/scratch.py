"""A temporary folder that a process shares with its workers, of limited size, and removes when it exits."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path

BUDGET_VARIABLE = "QLIB_RL_COMPAT_DATA_MB"
DEFAULT_BUDGET_MB = 4096
_FOLDER_VARIABLE = "_QLIB_RL_COMPAT_SCRATCH"
_PREFIX = "qlib-rl-compat-arrays-"
_BLOCK = 1 << 14
_ABANDONED_SECONDS = 24 * 3600


def name_folder() -> None:
    """Choose the folder, unless a parent has, so that workers started from now on inherit it. Creates nothing."""
    if _FOLDER_VARIABLE in os.environ:
        return
    path = os.environ[_FOLDER_VARIABLE] = os.path.join(tempfile.gettempdir(), _PREFIX + uuid.uuid4().hex)
    atexit.register(_remove, path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits exit handlers.
        shutil.rmtree(path, ignore_errors=True)


def _is_ours(path: Path) -> bool:
    return not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()


def _remove_abandoned(parent: Path) -> None:
    """Killed processes leave their folders behind. One that is still in use is simply filled again."""
    for path in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if _is_ours(path) and time.time() - path.lstat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)


def folder() -> Path:
    name_folder()
    path = Path(os.environ[_FOLDER_VARIABLE])
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode=0o700)
        _remove_abandoned(path.parent)
    if not _is_ours(path):
        raise PermissionError(f"{path} belongs to another user")
    return path


def budget() -> int:
    """In bytes."""
    text = os.environ.get(BUDGET_VARIABLE) or str(DEFAULT_BUDGET_MB)
    if not text.isdecimal():
        raise ValueError(f"{BUDGET_VARIABLE}={text!r} is not valid. Give a whole number of megabytes.")
    return int(text) << 20


def reserve(size: int) -> bool:
    """Take `size` bytes from the budget, if they are left. The ledger holds one byte per block, for all processes."""
    blocks = -(-size // _BLOCK)
    with (folder() / "ledger").open("ab") as ledger:
        if (ledger.tell() + blocks) * _BLOCK > budget():
            return False
        ledger.write(bytes(blocks))
    return True
