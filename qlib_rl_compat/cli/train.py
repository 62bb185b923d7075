"""Train a project's policy, and score its best checkpoint."""

from __future__ import annotations

import argparse

from qlib_rl_compat.cli._projects import call


class _Change(argparse.Action):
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


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("project", metavar="DIR", help="a folder made by prepare")
    add("--config", metavar="NAME", help="a file in DIR/configs, such as direct or opds (default), or a trial")
    add(
        "--set",
        dest="changes",
        action=_Change,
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


def run(args: argparse.Namespace) -> int:
    """Call `execution.train`."""
    return call("train", args)
