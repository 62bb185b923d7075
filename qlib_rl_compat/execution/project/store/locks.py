"""Keeping commands on one project apart, and clearing what a killed one left.

`prepare` holds the project's lock while it works. Other commands hold it only to take locks of their own, which keep
`prepare` out: `train` one for each run, and `report`, `evaluate` and `load` one as a reader.
The system frees a lock when its process ends, however it ends.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
import uuid
from pathlib import Path
from typing import BinaryIO, Iterator

import filelock

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.store import folder, runs

PROJECT_LOCK = ".project.lock"
READER_LOCKS = ".reader-*.lock"
PATIENCE = 5.0  # seconds to wait for a lock: enough for a report, or for many commands that start together
POLL_SECONDS = 0.05

if sys.platform == "win32":

    @contextlib.contextmanager
    def _held(path: Path, timeout: float) -> Iterator[None]:
        """Hold the lock of this name, and leave no file behind. Raises filelock.Timeout."""
        try:
            with filelock.FileLock(path, timeout=timeout):
                yield
        finally:
            with contextlib.suppress(OSError):  # Windows removes no file that another holder has open.
                path.unlink()

else:
    import fcntl

    @contextlib.contextmanager
    def _held(path: Path, timeout: float) -> Iterator[None]:
        """Hold the lock of this name, and leave no file behind. Raises filelock.Timeout.

        Only the holder may remove the file, only once, and a lock on a removed file must not count. filelock cannot
        promise that: some releases lock a removed file, and others remove the file themselves when they unlock it.
        """
        deadline = time.monotonic() + timeout
        while True:
            with path.open("ab") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise filelock.Timeout(str(path)) from None
                    time.sleep(POLL_SECONDS)
                    continue
                if not _has_the_name(file, path):
                    continue
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):
                        path.unlink()
                    fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do while a forked worker has the file.
                return


def _has_the_name(file: BinaryIO, path: Path) -> bool:
    """Whether the open file is still the one at `path`."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _alone_in(project: Path) -> Iterator[list[runs.Run]]:
    """Hold the project's lock, clear leftovers, and yield the runs that other processes are training."""
    with contextlib.ExitStack() as locks:
        try:
            locks.enter_context(_held(project / PROJECT_LOCK, PATIENCE))
        except filelock.Timeout:
            raise InputError(f"Another process is preparing {project}. Wait until it ends.") from None
        folder.undo_killed_prepare(project)
        running = []
        if folder.is_project(project):
            for run in runs.find_traces(project):
                try:
                    with _held(run.lock, 0):
                        run.clear_leftovers()
                except filelock.Timeout:
                    running.append(run)
            if not _has_readers(project, 0):
                for page in (folder.REPORT, folder.EVALUATION):
                    folder.clear_drafts(project, page)
        yield running


def _has_readers(project: Path, timeout: float) -> bool:
    """Whether a command is reading the project. The locks of readers that were killed are removed."""
    found = False
    for path in list(project.glob(READER_LOCKS)):
        try:
            with _held(path, 0 if found else timeout):
                pass
        except filelock.Timeout:
            found = True
    return found


@contextlib.contextmanager
def for_preparing(project: Path) -> Iterator[None]:
    """Create the folder and keep every other command out of it. New folders that stay empty are removed."""
    if project.exists() and not project.is_dir():
        raise InputError(f"{project} is a file. Choose a folder for --out.")
    created = list(itertools.takewhile(lambda path: not path.exists(), (project, *project.parents)))
    try:
        project.mkdir(parents=True, exist_ok=True)
        with _alone_in(project) as running:
            if running:
                raise InputError(f"Another process is training {running[0].path}. Stop it, or choose another --out.")
            if _has_readers(project, PATIENCE):
                raise InputError(f"Another process is reading {project}. Wait until it ends.")
            yield
    finally:
        with contextlib.suppress(OSError):
            for path in created:
                path.rmdir()


@contextlib.contextmanager
def for_opening(project: Path) -> Iterator[None]:
    """Keep `prepare` out of an existing project, and let every other command in."""
    with contextlib.ExitStack() as locks:
        with for_starting(project), contextlib.suppress(OSError):
            if folder.is_project(project):
                locks.enter_context(_held(project / READER_LOCKS.replace("*", uuid.uuid4().hex), 0))
        yield


@contextlib.contextmanager
def for_starting(project: Path) -> Iterator[None]:
    """Have an existing project to oneself for a moment. One that cannot be written to is opened without a lock."""
    with contextlib.ExitStack() as locks:
        if folder.is_project(project) or any(project.glob(f"{folder.SCRATCH}-*")) or (project / PROJECT_LOCK).exists():
            with contextlib.suppress(OSError):
                locks.enter_context(_alone_in(project))
        yield


@contextlib.contextmanager
def for_training(run: runs.Run) -> Iterator[None]:
    """Keep other commands away from the run. Enter this inside `for_starting`."""
    with contextlib.ExitStack() as locks:
        run.lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            locks.enter_context(_held(run.lock, 0))
        except filelock.Timeout:
            raise InputError(f"Another process is training {run.path}.") from None
        locks.callback(run.clear_leftovers)
        yield
