"""Show the versions, the start-up hook and each patch, and say how to fix what cannot work."""

from __future__ import annotations

import argparse
import json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="show only who changes the functions with this in their name")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from qlib_rl_compat.activation.diagnosis import diagnose

    report = diagnose()
    report["changes"] = {name: rows for name, rows in report["changes"].items() if (args.name or "") in name}
    changes = "\n".join(f"{name}: changed by {', '.join(rows)}" for name, rows in report["changes"].items())
    if args.json:
        print(json.dumps(report, indent=2))
    elif args.name:
        print(changes or f"No patch changes anything with {args.name!r} in its name.")
    else:
        for name, version in report["versions"].items():
            print(f"{name:16}{version or 'not installed'}")
        by_hand = "not active: call qlib_rl_compat.install(), or use `qlib-rl-compat run`"
        print(f"\nstart-up hook   {'active' if report['hook_active'] else by_hand}")
        print(f"QLIB_RL_COMPAT  {report['switch'] or 'not set: all patches'}\n\n{changes}\n")
        for patch in report["patches"]:
            print(f"{patch['state']:9}{patch['kind']:8}{patch['name']:25}{patch['detail'] or patch['reason']}")
    if not args.json:
        for problem in report["problems"]:
            print(f"\nPROBLEM: {problem['cause']}\n    Fix: {problem['fix']}")
        if report["ok"] and not args.name:
            print("\nThis stack works.")
    return 0 if report["ok"] else 1
