"""Output that survives a console which is not UTF-8, and a reader that stops early, as ``| head`` does."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from typing import Iterator, TextIO, cast

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows reports the second.


class _PipeWriter:
    """A stream that discards its output once its reader has gone, so that the command finishes its work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_closed():
            self._stream.flush()

    @contextlib.contextmanager
    def _discarding_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _CLOSED_PIPE:
                raise
            # The descriptor itself, since Python flushes the stream again at exit, and workers inherit it.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def surviving_closed_pipes() -> Iterator[None]:
    """Within the block, writing to a standard output or error whose reader has gone is no error."""
    with contextlib.ExitStack() as restore:
        for stream, redirect in ((sys.stdout, contextlib.redirect_stdout), (sys.stderr, contextlib.redirect_stderr)):
            if stream is not None:
                writer = _PipeWriter(stream)
                restore.enter_context(redirect(cast(TextIO, writer)))
                restore.callback(writer.flush)
        yield


def escape_unprintable_text() -> None:
    """Have standard output escape the characters that its encoding lacks, where Python would raise."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
