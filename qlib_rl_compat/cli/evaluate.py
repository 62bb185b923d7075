"""Judge a project's trained policies on later bars, in a table and an HTML page."""

from __future__ import annotations

import argparse

from qlib_rl_compat.cli._projects import call
from qlib_rl_compat.cli._reading import add_reading_options


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("project", metavar="DIR", help="a folder with trained runs")
    add("--bars", nargs="+", required=True, metavar="FILE", help="files or folders of bars, or a Qlib data folder")
    add("--orders", metavar="FILE", help="your own orders (default: a buy and a sell for each symbol and day)")
    add("--config", metavar="NAME", help="only the runs of this config (default: all)")
    add("--out", metavar="FILE", help="the page (default: DIR/evaluation.html)")
    add("--baseline", metavar="NAME", help="the baseline that the verdict is against (default: vwap)")
    add("--bar-size", type=int, metavar="MINUTES", help="merge shorter bars into the project's size")
    add("--stamp", choices=("start", "end"), help="the end of a bar that its time names (default: as in the project)")
    add_reading_options(parser, "reading the files, if not as prepare did")


def run(args: argparse.Namespace) -> int:
    """Call `execution.evaluate`."""
    args.columns = dict(args.columns or ())
    return call("evaluate", args)
