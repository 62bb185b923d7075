"""Qlib's data caches, keyed by everything that their results depend on."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Callable, Hashable

import cachetools

from qlib_rl_compat.patches._changes import assign
from qlib_rl_compat.patches._upstream import require, require_known


def file_version(folder: object, *names: str) -> Hashable:
    """Tells one file from another, and a file from its rewritten self.

    A user's own loader may read no file, and `folder` may then be anything. Whether that is an error is for the
    loader to say, so such data is known by its name alone.
    """
    path = os.path.join(folder if isinstance(folder, os.PathLike) else str(folder), *names)
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path
    return path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def rekey(module: ModuleType, name: str, key: Callable[..., Hashable], size: int = 100) -> None:
    """Give one of Qlib's cached functions a new cache, with this key."""
    require_known(module, name)
    assign(module, name, cachetools.cached(cachetools.LRUCache(size), key=key)(require(module, f"{name}.__wrapped__")))
