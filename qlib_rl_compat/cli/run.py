"""Run a script or module with the patches on, where the start-up hook cannot run."""

from __future__ import annotations

import argparse
import os
import runpy
import sys

import qlib_rl_compat


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT [ARGS...]\n       %(prog)s -m MODULE [ARGS...]"
    parser.add_argument("-m", dest="is_module", action="store_true", help="the target is a module, as in python -m")
    parser.add_argument("target", help="the script or module")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")


def run(args: argparse.Namespace) -> int:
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
