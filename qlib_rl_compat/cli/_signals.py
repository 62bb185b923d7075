"""SIGTERM and SIGHUP as an exception, so that a command cleans up as it does after Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from types import FrameType
from typing import Iterator

CLEANUP_SECONDS = 5  # Schedulers often send a second signal at once, which would cut the cleanup short.


@contextlib.contextmanager
def interrupting() -> Iterator[list[signal.Signals]]:
    """In the block, the two signals raise KeyboardInterrupt. Yields the list of those that came."""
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
