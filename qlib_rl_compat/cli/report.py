"""Say whether a project's trained policies beat the baselines, in a table and an HTML page."""

from __future__ import annotations

import argparse

from qlib_rl_compat.cli._projects import call


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("project", metavar="DIR", help="a folder with trained runs")
    parser.add_argument("--out", metavar="FILE", help="the page (default: DIR/report.html)")
    parser.add_argument("--baseline", metavar="NAME", help="the baseline that the verdict is against (default: vwap)")


def run(args: argparse.Namespace) -> int:
    """Call `execution.report`."""
    return call("report", args)
