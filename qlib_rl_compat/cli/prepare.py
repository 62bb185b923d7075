"""Turn intraday bars into an order-execution project."""

from __future__ import annotations

import argparse

from qlib_rl_compat.cli._projects import call
from qlib_rl_compat.cli._reading import add_reading_options


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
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

    add_reading_options(parser, "reading the files")

    add = parser.add_argument_group("overriding what is worked out").add_argument
    add("--bar-size", type=int, metavar="MINUTES", help="shorter bars are merged into this size")
    add("--hours", metavar="SESSIONS", help="such as 09:30-11:30,13:00-15:00")
    add("--stamp", choices=("start", "end"), help="the end of a bar that its time names")
    add("--step", type=int, metavar="MINUTES", help="the time between the policy's decisions")
    add("--max-missing", type=float, metavar="SHARE", help="leave out days that lack more of their bars")
    add("--valid-from", metavar="DATE", help="the first validation day")
    add("--test-from", metavar="DATE", help="the first test day")


def run(args: argparse.Namespace) -> int:
    """Call `execution.prepare`."""
    args.columns = dict(args.columns or ())
    return call("prepare", args)
