"""Writing a file whole or not at all, and the names that Windows gives no file."""

from __future__ import annotations

import contextlib
import os
import re
import time
import uuid
from pathlib import Path
from typing import Iterator

_WAITS = (0.01, 0.05, 0.2, 0.5)


def is_windows_device(name: str) -> bool:
    """Whether Windows takes this file name for a device, as it does ``AUX`` and ``nul.txt``."""
    return re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name) is not None


def _rename(draft: Path, path: Path) -> None:
    """Windows refuses while any program has either file open, which a reader or a virus scanner does for a moment."""
    for seconds in _WAITS:
        with contextlib.suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(seconds)
    os.replace(draft, path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` to write to. That file takes the place of `path` only if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        if not draft.is_symlink():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        _rename(draft, path)
    except OSError as error:
        if error.errno is None:
            raise
        # A full disk names no file, and other errors name the draft.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the file in one step. After an error, the earlier file is as it was."""
    with replacing(path) as draft:
        draft.write_bytes(content)
