"""Train a project's policy, and evaluate its best checkpoint on the test orders."""

from __future__ import annotations

import argparse

from qlib_rl_compat.cli._projects import call


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("project", metavar="DIR", help="a folder made by prepare")
    add("--config", metavar="NAME", help="opds (default), ppo, dqn, or another file in DIR/configs")
    add("--seeds", type=int, nargs="+", metavar="N", help="one run for each (default: the config's seed)")
    add("--walk-forward", type=int, metavar="N", help="train on N rolling windows, whose test periods report joins")
    add("--resume", action="store_true", help="continue from the latest checkpoint")
    add("--overwrite", action="store_true", help="start these runs again")
    add("--ray", action="store_true", help="spread the seeds over the Ray cluster at RAY_ADDRESS, or a local one")


def run(args: argparse.Namespace) -> int:
    """Call `execution.train`."""
    return call("train", args)
