"""Writes tests/execution/reference.json: what stock Qlib gives on the reference stack.

QLIB_RL_COMPAT=off python -m scripts.execution_reference
"""

import json
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

from qlib.data.cache import H
from qlib.rl.data import native

from tests.patches.scenarios import REFERENCE, SCENARIOS

STACK = {"pyqlib": "0.9.7", "tianshou": "0.4.10", "numpy": "1.23.", "pandas": "1.5.3"}


def main():
    if os.environ.get("QLIB_RL_COMPAT") != "off" or not all(version(k).startswith(v) for k, v in STACK.items()):
        raise SystemExit(f"Run this with QLIB_RL_COMPAT=off on the reference stack: {STACK}")
    results = {}
    for scenario in SCENARIOS:
        # Stock Qlib would serve each scenario the data of the one before.
        for cache in (H, native.load_handler_intraday_processed_data.cache, native.load_backtest_data.cache):
            cache.clear()
        with tempfile.TemporaryDirectory() as folder:
            results[scenario.__name__] = scenario(Path(folder))
    REFERENCE.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
