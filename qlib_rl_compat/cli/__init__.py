"""The ``qlib-rl-compat`` command. Each subcommand is a module with ``configure(parser)`` and ``run(args)``."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import pkgutil
from typing import Sequence

from qlib_rl_compat import __version__
from qlib_rl_compat.cli._streams import escape_unprintable_text, surviving_closed_pipes

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_WITHOUT_USER_CODE = ("demo", "doctor", "example-orders", "prepare")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The command and its options. By default, this process's own.

    Returns:
        The exit status.
    """
    with surviving_closed_pipes():  # for --help
        args = _parser().parse_args(argv)
    if args.command == "run":  # a user's program gets Python as it is
        return int(args.handler(args))
    if argv is None:
        _collect_garbage_seldom(args.command)
    escape_unprintable_text()
    with surviving_closed_pipes():
        return int(args.handler(args))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="qlib-rl-compat", description="Qlib RL on every tianshou release.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, dest="command")
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            name = found.name.replace("_", "-")
            subparser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
            module.configure(subparser)
            subparser.set_defaults(handler=module.run)
    return parser


def _collect_garbage_seldom(command: str) -> None:
    """Importing torch and Qlib makes many lasting objects, which Python would search again and again for garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # This skips the searches at exit. A file that a user's module leaves open needs them to be flushed.
    if command in _WITHOUT_USER_CODE:
        atexit.register(gc.freeze)
