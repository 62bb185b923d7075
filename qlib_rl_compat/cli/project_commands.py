"""The commands of the order-execution workflow. Each option is an argument of the function that the command calls."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
from pathlib import Path
from typing import Callable

from qlib_rl_compat import execution
from qlib_rl_compat.cli import process
from qlib_rl_compat.execution.market.errors import InputError


def prepare_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``prepare``."""
    add = parser.add_argument
    add("bars", nargs="*", metavar="BARS", help="files of intraday bars, folders of them, or a Qlib data folder")
    add("--out", required=True, metavar="DIR", help="the project folder")
    add("--sample", action="store_true", help="use synthetic bars with a learnable pattern")
    add("--seed", type=int, metavar="N", help="the seed of --sample (default: 0)")
    add("--orders", metavar="FILE", help="your own orders: date, symbol, amount, direction, and perhaps start and end")
    add(
        "--feature", dest="features", action="append", metavar="COLUMN", help="a signal for the policy; may be repeated"
    )
    add("--exchange", metavar="CODE", help="such as XNYS: take the time zone, hours and holidays from its calendar")
    add("--no-costs", dest="costs", action="store_false", help="trade free of charge and without limit, as Qlib does")
    add("--overwrite", action="store_true", help="replace the project's data, generated configs and runs")

    _add_reading_options(parser, "reading the files")

    add = parser.add_argument_group("overriding what is worked out").add_argument
    add("--bar-size", type=int, metavar="MINUTES", help="shorter bars are merged into this size")
    add("--hours", metavar="SESSIONS", help="such as 09:30-11:30,13:00-15:00")
    add("--stamp", choices=("start", "end"), help="the end of a bar that its time names")
    add("--step", type=int, metavar="MINUTES", help="the time between the policy's decisions")
    add("--max-missing", type=float, metavar="SHARE", help="leave out days that lack more of their bars")
    add("--valid-from", metavar="DATE", help="the first validation day")
    add("--test-from", metavar="DATE", help="the first test day")


def train_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``train``."""
    add = parser.add_argument
    add("project", metavar="DIR", help="a folder made by prepare")
    add("--config", metavar="NAME", help="a file in DIR/configs, such as direct or opds (default), or a trial")
    add(
        "--set",
        dest="changes",
        action=_SetAction,
        metavar="KEY=VALUE",
        help="change a setting for this trial, as in policy.kwargs.lr=0.001; may be repeated",
    )
    add("--name", metavar="NAME", help="of the trial (default: made from the config and the changes)")
    add("--no-test", dest="test", action="store_false", help="leave the test days untouched; --resume scores them")
    add("--seeds", type=int, nargs="+", metavar="N", help="one run for each (default: the config's seed)")
    add("--walk-forward", type=int, metavar="N", help="train on N rolling windows, whose test periods report joins")
    add("--resume", action="store_true", help="continue from the latest checkpoint")
    add("--overwrite", action="store_true", help="start these runs again")
    add("--ray", action="store_true", help="spread the seeds over the Ray cluster at RAY_ADDRESS, or a local one")


def report_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``report``."""
    parser.add_argument("project", metavar="DIR", help="a folder with trained runs")
    parser.add_argument("--out", metavar="FILE", help="the page (default: DIR/report.html)")
    parser.add_argument("--baseline", metavar="NAME", help="the baseline that the verdict is against (default: vwap)")


def evaluate_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``evaluate``."""
    add = parser.add_argument
    add("project", metavar="DIR", help="a folder with trained runs")
    add("--bars", nargs="+", required=True, metavar="FILE", help="files or folders of bars, or a Qlib data folder")
    add("--orders", metavar="FILE", help="your own orders (default: a buy and a sell for each symbol and day)")
    add("--config", metavar="NAME", help="only the runs of this config (default: all)")
    add("--out", metavar="FILE", help="the page (default: DIR/evaluation.html)")
    add("--baseline", metavar="NAME", help="the baseline that the verdict is against (default: vwap)")
    add("--bar-size", type=int, metavar="MINUTES", help="merge shorter bars into the project's size")
    add("--stamp", choices=("start", "end"), help="the end of a bar that its time names (default: as in the project)")
    _add_reading_options(parser, "reading the files, if not as prepare did")


def example_orders_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``example-orders``."""
    parser.add_argument(
        "data", metavar="DIR", nargs="?", default="data", type=Path, help="holds pickle/backtest (default: data)"
    )


def _add_reading_options(parser: argparse.ArgumentParser, title: str) -> None:
    """Add the options for reading bars, which ``prepare`` and ``evaluate`` share, as a group with this title."""
    add = parser.add_argument_group(title).add_argument
    add("--symbol", metavar="S", help="the symbol of files that have no such column; in others, the one to keep")
    add("--instruments", nargs="+", metavar="NAME", help="the symbols to keep, or a Qlib market such as csi300")
    add("--start", metavar="DATE", help="the first day to read")
    add("--end", metavar="DATE", help="the last day to read")
    add("--names", metavar="A,B,...", help="the columns, in order, of files that have no header")
    add(
        "--column",
        dest="columns",
        type=_role_and_name,
        action="append",
        metavar="ROLE=NAME",
        help="the column of the symbol, date, time, open, high, low, close, volume, turnover or factor; repeatable",
    )
    add("--timezone", metavar="ZONE", help="the exchange's time zone, for times in UTC or with an offset")
    add("--source-timezone", metavar="ZONE", help="the clock of times that name no offset")
    add("--date-order", choices=("ymd", "dmy", "mdy"), help="for dates like 01/02/2024")
    add("--decimal", choices=("point", "comma"), help="for numbers like 1,234")
    add("--encoding", metavar="NAME", help="if it is not UTF-8, UTF-16, GBK or Windows-1252")
    add(
        "--volume-kind",
        choices=("bar", "cumulative", "trade"),
        help="whether a row's volume is the bar's own, the day's running total, or a single trade's",
    )
    add("--volume-unit", type=float, metavar="SHARES", help="the shares in one unit of volume, such as 100 for lots")
    add("--trust-prices", action="store_const", const=True, help="take no jump in price for a bad tick or a split")


def _role_and_name(text: str) -> tuple[str, str]:
    role, equals, name = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {text!r} as ROLE=NAME, such as volume=count")
    return role, name


class _SetAction(argparse.Action):
    """Collects KEY=VALUE options in a mapping. A value is read as it would be in the YAML."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: object, flag: str | None = None
    ) -> None:
        from ruamel.yaml import YAML, YAMLError

        key, _, value = (part.strip() for part in str(text).partition("="))
        changes = namespace.changes or {}
        if not key or not value:
            parser.error(f"--set {text}: write KEY=VALUE, as in policy.kwargs.lr=0.001")
        if key in changes:
            parser.error(f"--set {key} is given twice")
        try:
            namespace.changes = {**changes, key: YAML(typ="safe", pure=True).load(value)}
        except YAMLError:
            parser.error(f"--set {text}: the value is not valid YAML")


def call_workflow(args: argparse.Namespace) -> int:
    """Call the function of `execution` that has the command's name, with the options that were given."""
    options = {name: value for name, value in vars(args).items() if value is not None}
    command = options.pop("command")
    if "columns" in options:
        options["columns"] = dict(options["columns"])
    return _print_outcome(command, lambda: getattr(execution, command)(**options))


def example_orders(args: argparse.Namespace) -> int:
    """Write DIR/orders, and print what is in it."""
    from qlib_rl_compat.execution.workflows.example_orders import write_example_orders

    return _print_outcome(args.command, lambda: write_example_orders(args.data))


def _print_outcome(command: str, work: Callable[[], object]) -> int:
    """Print the result of `work`, or one line on a mistake or an interruption. Returns the exit status."""
    with process.interrupting() as signals, process.quiet_writer_threads(), process.plain_warnings():
        try:
            print(work(), flush=True)
            return 0
        except BaseException as error:
            # A library may turn the interruption into an error of its own.
            if signals or isinstance(error, KeyboardInterrupt):
                cause = signals[0] if signals else signal.SIGINT
                status, message = 128 + cause, f"Interrupted by {cause.name}."
                if command == "train":
                    message += " Continue with --resume."
            elif isinstance(error, (InputError, OSError)) or _names_its_install_command(error):
                status, message = 1, _error_line(error)
            else:
                raise
    with contextlib.suppress(OSError):  # After SIGHUP there is no terminal.
        print(f"qlib-rl-compat {command}: {message}", file=sys.stderr)
    return status


def _names_its_install_command(error: BaseException) -> bool:
    return isinstance(error, ImportError) and " install " in str(error)


def _error_line(error: BaseException) -> str:
    """The error's message. For an OSError it is the file and the cause, without the error's number."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    message = f"{error.strerror}."
    if error.filename:
        message = f"{error.filename}: {message}"
    if isinstance(error, PermissionError):  # as Windows reports a file that is in use
        message += " If another program has it or a file in it open, close that and try again."
    return message
