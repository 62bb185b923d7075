"""Train a small task through Qlib's public API, and show the score before and after."""

from __future__ import annotations

import argparse
import sys

import qlib_rl_compat


def configure(parser: argparse.ArgumentParser) -> None:
    """There are no options."""


def run(args: argparse.Namespace) -> int:
    try:
        qlib_rl_compat.install()
        from qlib_rl_compat import stack
        from qlib_rl_compat.activation.demo import train_and_score
    except (ImportError, ValueError) as error:
        sys.exit(f"qlib-rl-compat: {error}\nRun `qlib-rl-compat doctor` for the fix.")

    print(f"Training Qlib's PPO on tianshou {stack.version('tianshou')} to go long, flat or short on a signal.")
    before, after = train_and_score()
    print("Share of right decisions on held-out episodes (any constant action gets about 0.33):")
    print(f"  before training  {before:.2f}\n  after training   {after:.2f}")
    return 0
