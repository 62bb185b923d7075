"""What the commands on a project share."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import threading
import warnings
from typing import Iterator

from qlib_rl_compat import execution
from qlib_rl_compat.cli._signals import interrupting
from qlib_rl_compat.execution.market.errors import InputError


def call(function: str, args: argparse.Namespace) -> int:
    """Call the API function of that name with the options that were given, and print its result or its complaint."""
    options = {name: value for name, value in vars(args).items() if name not in ("command", "handler")}
    options = {name: value for name, value in options.items() if value is not None}
    with interrupting() as signals, _quiet_writer_threads(), _plain_warnings():
        try:
            result = getattr(execution, function)(**options)
            with contextlib.suppress(BrokenPipeError):  # as under `| head -1`
                print(result, flush=True)
            return 0
        except BaseException as error:
            # A library may turn the interruption into an error of its own.
            if signals or isinstance(error, KeyboardInterrupt):
                cause = signals[0] if signals else signal.SIGINT
                status, message = 128 + cause, f"Interrupted by {cause.name}."
                message += " Continue with --resume." if function == "train" else ""
            elif isinstance(error, (InputError, OSError)) or _names_its_install_command(error):
                status, message = 1, _plain(error)
            else:
                raise
    with contextlib.suppress(OSError):  # After SIGHUP there is no terminal.
        print(f"qlib-rl-compat {function}: {message}", file=sys.stderr)
    return status


def _names_its_install_command(error: BaseException) -> bool:
    return isinstance(error, ImportError) and " install " in str(error)


def _plain(error: BaseException) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    message = f"{error.strerror}."
    if error.filename:
        message = f"{error.filename}: {message}"
    if isinstance(error, PermissionError):  # as Windows reports a file that is in use
        message += " If another program has it or a file in it open, close that and try again."
    return message


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    """Without the line of source that Python adds."""
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        yield
    finally:
        warnings.formatwarning = usual


@contextlib.contextmanager
def _quiet_writer_threads() -> Iterator[None]:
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
