"""The commands that need no project: ``doctor``, ``demo`` and ``run``."""

from __future__ import annotations

import argparse
import json
import os
import runpy
import sys
from collections import Counter
from typing import TYPE_CHECKING

import qlib_rl_compat

if TYPE_CHECKING:
    from qlib_rl_compat.activation.diagnosis import Diagnosis

# What doctor can fit on one screen.
_MOST_PROBLEMS = 3
_MOST_LINES_OF_A_CAUSE = 3


def doctor_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``doctor``."""
    add = parser.add_argument
    add("name", nargs="?", help="show only who changes the functions with this in their name")
    add("-v", "--verbose", action="store_true", help="also list each patch, and each function that is changed")
    add("--json", action="store_true", help="print everything as one JSON object")


def doctor(args: argparse.Namespace) -> int:
    """Print the diagnosis. The exit status is 1 if there is a problem."""
    from qlib_rl_compat.activation.diagnosis import diagnose

    report = diagnose()
    report["changes"] = {name: rows for name, rows in report["changes"].items() if (args.name or "") in name}
    if args.json:
        sections = [json.dumps(report, indent=2)]
    elif args.name:
        changes = _changes(report) or f"No patch changes anything with {args.name!r} in its name."
        sections = [changes, *_problems(report, args.verbose)]
    else:
        listing = [_changes(report), _patches(report)] if args.verbose else []
        sections = [_summary(report), *listing, *_problems(report, args.verbose), _verdict(report)]
    print("\n\n".join(filter(None, sections)))
    return 0 if report["ok"] else 1


def _summary(report: Diagnosis) -> str:
    rows = {name: version or "not installed" for name, version in report["versions"].items()}
    by_hand = "not active: call qlib_rl_compat.install(), or use `qlib-rl-compat run`"
    rows["start-up hook"] = "active" if report["hook_active"] else by_hand
    rows["QLIB_RL_COMPAT"] = report["switch"] or "not set: all patches"
    states = Counter(patch["state"] for patch in report["patches"])
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    rows["patches"] = f"{counts}; `doctor --verbose` lists them"
    return "\n".join(f"{name:16}{text}" for name, text in rows.items())


def _changes(report: Diagnosis) -> str:
    return "\n".join(f"{name}: changed by {', '.join(rows)}" for name, rows in report["changes"].items())


def _patches(report: Diagnosis) -> str:
    return "\n".join(
        f"{patch['state']:9}{patch['kind']:8}{patch['name']:25}{patch['detail'] or patch['reason']}"
        for patch in report["patches"]
    )


def _problems(report: Diagnosis, in_full: bool) -> list[str]:
    """A paragraph for each problem, or for the first few."""
    paragraphs = []
    for problem in report["problems"][: None if in_full else _MOST_PROBLEMS]:
        cause = "\n".join(problem["cause"].splitlines()[: None if in_full else _MOST_LINES_OF_A_CAUSE])
        paragraphs.append(f"PROBLEM: {cause}\n    Fix: {problem['fix']}")
    return paragraphs


def _verdict(report: Diagnosis) -> str:
    count = len(report["problems"])
    if not count:
        return "This stack works."
    return f"This stack has {count} problem{'s' if count > 1 else ''}. `doctor --verbose` shows everything."


def demo(args: argparse.Namespace) -> int:
    """Train the demo's task, and print its score before and after."""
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


def run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``run``."""
    parser.usage = "%(prog)s SCRIPT [ARGS...]\n       %(prog)s -m MODULE [ARGS...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="the target is a module, as in python -m")
    parser.add_argument("target", help="the script or module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")


def run(args: argparse.Namespace) -> int:
    """Install the patches, and run a script or a module as ``python`` would."""
    try:
        qlib_rl_compat.install()
    except ValueError as error:
        sys.exit(f"qlib-rl-compat: {error}")
    sys.argv = [args.target, *args.arguments]
    if args.is_module:
        sys.path.insert(0, os.getcwd())
        runpy.run_module(args.target, run_name="__main__", alter_sys=True)
    elif os.path.exists(args.target):
        sys.path.insert(0, os.path.dirname(os.path.abspath(args.target)))
        runpy.run_path(args.target, run_name="__main__")
    else:
        sys.exit(f"qlib-rl-compat: there is no script {args.target}. For a module, use: run -m {args.target}")
    return 0
