"""Writes tests/execution/workflows/example_orders.json: the orders from Qlib's own scripts on the reference stack.

QLIB_RL_COMPAT=off python -m scripts.example_orders_reference QLIB_CHECKOUT
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.execution.workflows import example_prices

RELEASE = "v0.9.6"  # The later gen_training_orders.py fails on pandas 1.5 too.

if __name__ == "__main__":
    names = [f"{RELEASE}:examples/rl_order_execution/scripts/{name}_orders.py" for name in ("gen_training", "merge")]
    scripts = [subprocess.check_output(["git", "-C", sys.argv[1], "show", name], text=True) for name in names]
    target, results = Path(example_prices.__file__).resolve().with_name("example_orders.json"), {}
    for stock_count in (4, 124):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "data")
            example_prices.write_prices(data, stock_count)
            if stock_count > 100:  # With fewer, the script always reaches this file, and fails.
                (data / "pickle/backtest/tmp_dataset.pkl").touch()
            subprocess.run([sys.executable, "-c", os.linesep.join(scripts)], cwd=folder, check=True)
            results[stock_count] = example_prices.summary(data)
    target.write_text(json.dumps(results) + "\n")
