"""The ``qlib-rl-compat`` command. It starts without pandas, torch or Qlib: each subcommand imports what it needs."""

from __future__ import annotations

import argparse
from typing import Callable, NamedTuple, Sequence

from qlib_rl_compat import __version__
from qlib_rl_compat.cli import process, project_commands, stack_commands


class _Command(NamedTuple):
    help: str
    add_options: Callable[[argparse.ArgumentParser], None] | None
    run: Callable[[argparse.Namespace], int]
    runs_user_code: bool = False


_COMMANDS = {
    "doctor": _Command(
        "Say whether this stack works, and how to fix what cannot.",
        stack_commands.doctor_options,
        stack_commands.doctor,
    ),
    "demo": _Command(
        "Train a small task through Qlib's public API, and show the score before and after.",
        None,
        stack_commands.demo,
    ),
    "run": _Command(
        "Run a script or module with the patches on, where the start-up hook cannot run.",
        stack_commands.run_options,
        stack_commands.run,
        runs_user_code=True,
    ),
    "prepare": _Command(
        "Turn intraday bars into an order-execution project.",
        project_commands.prepare_options,
        project_commands.call_workflow,
    ),
    "train": _Command(
        "Train a project's policy, and score its best checkpoint.",
        project_commands.train_options,
        project_commands.call_workflow,
        runs_user_code=True,
    ),
    "report": _Command(
        "Say whether a project's trained policies beat the baselines, in a table and an HTML page.",
        project_commands.report_options,
        project_commands.call_workflow,
    ),
    "evaluate": _Command(
        "Judge a project's trained policies on later bars, in a table and an HTML page.",
        project_commands.evaluate_options,
        project_commands.call_workflow,
        runs_user_code=True,
    ),
    "example-orders": _Command(
        "Make the orders for Qlib's order-execution example, in place of its gen_training_orders.py and "
        "merge_orders.py.",
        project_commands.example_orders_options,
        project_commands.example_orders,
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The command and its options. By default, this process's own.

    Returns:
        The exit status.
    """
    with process.surviving_closed_pipes():  # for --help
        args = _parser().parse_args(argv)
    command = _COMMANDS[args.command]
    if args.command == "run":  # A user's program gets Python as it is.
        return command.run(args)
    if argv is None:  # The process is ours, and not a caller's.
        process.collect_garbage_seldom(command.runs_user_code)
    process.escape_unprintable_text()
    with process.surviving_closed_pipes():
        return command.run(args)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="qlib-rl-compat", description="Qlib RL on every tianshou release.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, dest="command")
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.help, description=command.help)
        if command.add_options:
            command.add_options(subparser)
    return parser
