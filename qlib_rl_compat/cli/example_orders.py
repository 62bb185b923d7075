"""Make the orders for Qlib's order-execution example, in place of its gen_training_orders.py and merge_orders.py."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from qlib_rl_compat.execution.market.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument(
        "data", metavar="DIR", nargs="?", default="data", type=Path, help="holds pickle/backtest (default: data)"
    )


def run(args: argparse.Namespace) -> int:
    """Write DIR/orders, and print what is in it."""
    from qlib_rl_compat.execution.workflows.example_orders import write_orders

    try:
        print(write_orders(args.data))
    except (InputError, OSError) as error:
        print(f"qlib-rl-compat example-orders: {error}", file=sys.stderr)
        return 1
    return 0
