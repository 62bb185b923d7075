"""The judge's commands. Each exits with 1 if it found an unexplained difference."""

import argparse
import ast
import sys

from tests.judge import coverage, live, recording
from tests.judge.families import FAMILIES
from tests.judge.side import Side


def pin(text):
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def parse():
    sides = argparse.ArgumentParser(add_help=False)
    sides.add_argument("--stock", required=True, metavar="PYTHON", help="has the reference stack")
    sides.add_argument("--patched", default=sys.executable, metavar="PYTHON", help="default: this interpreter")
    sides.add_argument("--pin", type=pin, action="append", default=[], metavar="CHOICE=VALUE", help="fix one choice")
    parser = argparse.ArgumentParser("python -m tests.judge", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record", help="write the recording; run this with the stock interpreter")
    record.add_argument("--family", action="append", choices=list(FAMILIES), help="default: all")
    count = commands.add_parser("coverage", help="count the lines compared; run this with the stock interpreter")
    count.add_argument("--lines", action="store_true", help="also list the lines not run in functions that ran")
    many = commands.add_parser("live", parents=[sides], help="compare new programs for a while")
    many.add_argument("--minutes", type=float, required=True)
    many.add_argument("--first-seed", type=int, default=0)
    one = commands.add_parser("show", parents=[sides], help="run programs again, and print choices and differences")
    one.add_argument("seeds", type=int, nargs="+", metavar="SEED")
    one.add_argument("--reduce", action="store_true", help="drop every choice that the difference does not need")
    return parser.parse_args()


def main():
    options = parse()
    if options.command == "record":
        with Side(sys.executable, is_stock=True) as stock:
            return recording.record(stock, options.family or FAMILIES)
    if options.command == "coverage":
        with Side(sys.executable, is_stock=True, NUMBA_DISABLE_JIT="1") as stock:  # compiled lines leave no trace
            return coverage.report(stock, options.lines)
    with Side(options.stock, is_stock=True) as stock, Side(options.patched) as patched:
        if options.command == "live":
            return live.compare_for(stock, patched, options.minutes, options.first_seed, dict(options.pin))
        return sum(live.show(stock, patched, seed, dict(options.pin), options.reduce) for seed in options.seeds)


if __name__ == "__main__":
    sys.exit(1 if main() else 0)
