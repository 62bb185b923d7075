"""A temporary file of arrays, which a process shares with its forks.

It has no name, so the system removes it however they end. Entries are only ever appended, each in one write.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import mmap
import os
import struct
import tempfile
from typing import IO

BUDGET_VARIABLE = "QLIB_RL_COMPAT_DATA_MB"
_DEFAULT_MEGABYTES = 4096
_MARK = struct.Struct("32sQ")
"""An entry's key and length. It stands before and after the entry, so that one written in part is never read."""


def budget() -> int:
    """The file's largest size, in bytes."""
    text = os.environ.get(BUDGET_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"{BUDGET_VARIABLE}={text!r} is not valid. Give a whole number of megabytes.")
    return int(text) << 20


class SharedFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: dict[bytes, tuple[int, int]] = {}
        self._scanned = 0

    def size(self) -> int:
        """With what other processes have added."""
        return os.fstat(self._file.fileno()).st_size

    def read(self, start: int, length: int) -> bytes:
        """Through a map, since forks share the file's position."""
        skip = start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._file.fileno(), skip + length, access=mmap.ACCESS_READ, offset=start - skip) as view:
            return view[skip:]

    def find(self, key: bytes) -> tuple[int, int] | None:
        """The start and length of an entry."""
        size = self.size()
        while self._scanned + _MARK.size <= size:
            mark, start = self.read(self._scanned, _MARK.size), self._scanned + _MARK.size
            found, length = _MARK.unpack(mark)
            if start + length + _MARK.size > size or self.read(start + length, _MARK.size) != mark:
                break
            self._entries[found], self._scanned = (start, length), start + length + _MARK.size
        return self._entries.get(key)

    def add(self, key: bytes, content: bytes) -> None:
        """Raises OSError if the disk is full."""
        mark = _MARK.pack(key, len(content))
        entry = b"".join((mark, content, mark))
        self._file.seek(0, os.SEEK_END)  # on Windows, making a map moves the position to the start
        if self._file.write(entry) != len(entry):
            raise OSError(f"there is no room in {tempfile.gettempdir()}")


@functools.lru_cache(maxsize=None)
def shared_file() -> SharedFile:
    """This process's, or the one that it inherited."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (open until the process ends)
    atexit.register(file.close)
    return SharedFile(file)


def _open_before_fork() -> None:
    with contextlib.suppress(OSError):
        shared_file()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_open_before_fork)
