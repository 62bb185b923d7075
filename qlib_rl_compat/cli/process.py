"""How a command's process behaves: its output streams, signals, warnings and garbage collector."""

from __future__ import annotations

import atexit
import contextlib
import errno
import gc
import io
import os
import signal
import sys
import threading
import time
import warnings
from types import FrameType
from typing import Iterator, TextIO, cast

CLEANUP_SECONDS = 5  # Schedulers often send a second signal at once, which would cut the cleanup short.
_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL)  # Windows reports the second.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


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
    """Within the block, writing to a standard output or error whose reader has gone (``| head``) is no error."""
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


@contextlib.contextmanager
def interrupting() -> Iterator[list[signal.Signals]]:
    """In the block, SIGTERM and SIGHUP raise KeyboardInterrupt, so that a command cleans up as it does after Ctrl-C.

    Yields:
        The list of the signals that came.
    """
    received: list[signal.Signals] = []
    owner, deaf_until = os.getpid(), 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if os.getpid() != owner:  # a forked worker, which has nothing to clean up
            os._exit(128 + number)
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + CLEANUP_SECONDS
            received.append(signal.Signals(number))
            raise KeyboardInterrupt

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # nohup has SIGHUP ignored, and that stays.
                if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """In the block, a warning is printed without the file and the line of source that Python adds."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


@contextlib.contextmanager
def quiet_writer_threads() -> Iterator[None]:
    """On a full disk TensorBoard's thread prints a traceback, and then hands the same error to the main thread."""
    usual = threading.excepthook

    def unless_handed_on(failure: threading.ExceptHookArgs) -> None:
        if not (issubclass(failure.exc_type, OSError) and type(failure.thread).__module__.startswith("tensorboard.")):
            usual(failure)

    threading.excepthook = unless_handed_on
    try:
        yield
    finally:
        threading.excepthook = usual


def collect_garbage_seldom(runs_user_code: bool) -> None:
    """Importing torch and Qlib makes many lasting objects, which Python would search again and again for garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # This skips the searches at exit. A file that a user's module leaves open needs them to be flushed.
    if not runs_user_code:
        atexit.register(gc.freeze)
