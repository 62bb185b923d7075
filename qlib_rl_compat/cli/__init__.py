"""The ``qlib-rl-compat`` command. Each subcommand is a module with ``configure(parser)`` and ``run(args)``."""

from __future__ import annotations

import argparse
import importlib
import io
import pkgutil
import sys
from typing import Sequence

from qlib_rl_compat import __version__


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="qlib-rl-compat", description="Qlib RL on every tianshou release.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, dest="command")
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            subparser = commands.add_parser(
                found.name.replace("_", "-"), help=module.__doc__, description=module.__doc__
            )
            module.configure(subparser)
            subparser.set_defaults(handler=module.run)
    args = parser.parse_args(argv)
    if args.command != "run" and isinstance(sys.stdout, io.TextIOWrapper):  # `run` leaves a user's program as it is
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles and pipes that are not UTF-8
    status: int = args.handler(args)
    return status
