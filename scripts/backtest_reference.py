"""Writes tests/patches/backtest/plain_backtests.json: what stock Qlib gives on the reference stack.

QLIB_RL_COMPAT=off python -m scripts.backtest_reference
"""

import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from scripts.execution_reference import STACK
from tests.patches.backtest.plain_backtests import PROGRAMS, REFERENCE, universe
from tests.portfolio import figures

if __name__ == "__main__":
    if os.environ.get("QLIB_RL_COMPAT") != "off" or not all(version(k).startswith(v) for k, v in STACK.items()):
        raise SystemExit(f"Run this with QLIB_RL_COMPAT=off on the reference stack: {STACK}")
    with tempfile.TemporaryDirectory() as folder:
        market = universe(Path(folder)).start()
        lines = [f'"{program.__name__}": {json.dumps(figures(program(market)))}' for program in PROGRAMS]
    REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
