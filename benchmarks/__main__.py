"""Stock Qlib against this package, with unchanged YAML and under ``batched``. Prints the manual's table of speed."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Stack

COLUMNS = (
    "Work",
    "Stock",
    "Unchanged YAML",
    "Times faster",
    "`batched`",
    "Times faster",
    "Largest difference",
    "Peak MB",
)
UNCHANGED, BATCHED = {"envs": 32, "mode": "dummy"}, {"envs": 1024, "mode": "batched"}
STOCK_EVALUATION_ENVS = (8, 32)
"""Stock sleeps half a second for each environment at the end of an evaluation, so fewer can be faster."""
FIGURES_TOLERANCE, WEIGHTS_TOLERANCE = 1e-9, 1e-4


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


class Benchmark:
    def __init__(self, stock, patched, clock, scale):
        self.stock, self.patched, self.clock, self.scale = stock, patched, clock, scale
        self.agreed = True

    def scaled(self, count):
        return max(int(count * self.scale), 1)

    def line(self, work, stock, unchanged, batched, difference=""):
        def seconds(result):
            return f"{result[self.clock]:.3g} s" if result else ""

        def ratio(result):
            return f"{stock[self.clock] / result[self.clock]:.1f}" if stock and result else ""

        memory = " / ".join(f"{each['memory'] / 2**20:,.0f}" if each else "-" for each in (stock, unchanged, batched))
        timings = seconds(unchanged), ratio(unchanged), seconds(batched), ratio(batched)
        show(work, seconds(stock), *timings, difference, memory)

    def difference(self, stock, results, tolerance):
        gap = max(np.abs(np.subtract(result["values"], stock["values"])).max() for result in results)
        self.agreed &= bool(gap <= tolerance)
        return f"{gap:.0e}" if gap else "0"

    def evaluate(self):
        orders = self.scaled(2000)
        tried = {
            envs: self.stock.job("evaluate", orders=orders, envs=envs, mode="dummy") for envs in STOCK_EVALUATION_ENVS
        }
        for envs, result in tried.items():
            print(f"Stock evaluates with {envs} environments in {result[self.clock]:.1f} s.", file=sys.stderr)
        stock = min(tried.values(), key=lambda result: result[self.clock])
        ours = [self.patched.job("evaluate", orders=orders, **way) for way in (UNCHANGED, BATCHED)]
        self.line(f"Evaluating {orders:,} orders", stock, *ours, self.difference(stock, ours, FIGURES_TOLERANCE))

    def iteration(self, work, **schedule):
        stock = self.stock.job("train", **schedule, **UNCHANGED)
        ours = [self.patched.job("train", **schedule, **way) for way in (UNCHANGED, BATCHED)]
        # With another number of environments, a run draws other actions.
        self.line(work, stock, *ours, self.difference(stock, ours[:1], WEIGHTS_TOLERANCE))
        return stock

    def train(self):
        episodes = self.scaled(2000)
        self.iteration(f"An OPDS iteration: {episodes:,} episodes, 10 repeats", episodes=episodes, repeats=10)

    def long(self):
        schedule = {"episodes": self.scaled(512), "repeats": 25, "long": True}
        stock = self.iteration(f"A long iteration: {schedule['episodes']} episodes of 8 steps, 25 repeats", **schedule)
        by_episode = self.patched.job("train", **schedule, **BATCHED, minibatches="episodes")
        self.line("That iteration with `minibatches: episodes`", stock, None, by_episode)

    def notebook(self):
        if "QLIB_SRC" not in os.environ:
            print("The notebook is left out: set QLIB_SRC to a checkout of Qlib.", file=sys.stderr)
            return
        text = Path(os.environ["QLIB_SRC"], "examples", "rl", "simple_example.ipynb").read_text(encoding="utf-8")
        code = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")
        for stack in (self.stock, self.patched):
            (stack.folder / "notebook.py").write_text(code, encoding="utf-8")
        self.patched.process("notebook.py")  # fills numba's cache, which stock does not have
        results = [stack.process("notebook.py") for stack in (self.stock, self.patched)]
        self.line("Qlib's notebook as a whole process, run again", *results, None)

    def large(self):
        size = {"stocks": self.scaled(300), "orders": self.scaled(100_000)}
        self.patched.job("prepare", stocks=size["stocks"])
        result = self.patched.job("evaluate", **size, **BATCHED)
        self.line(f"Evaluating {len(result['values']):,} orders of {size['stocks']} stocks", None, None, result)


ROWS = ("evaluate", "train", "long", "notebook", "large")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--stock", metavar="PYTHON", required=True, help="an interpreter of the reference stack")
    parser.add_argument("--patched", metavar="PYTHON", default=sys.executable, help="default: this one")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of orders and episodes")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Absolute but not resolved: a virtual environment's interpreter is a link.
        stock = Stack(os.path.abspath(options.stock), "off", Path(folder, "stock"))
        patched = Stack(os.path.abspath(options.patched), "all", Path(folder, "patched"))
        for stack in (stock, patched):
            stack.folder.mkdir()
        print(f"Stock: {stock.describe()}.\nThis package: {patched.describe()}.\n")
        benchmark = Benchmark(stock, patched, options.clock, options.scale)
        show(*COLUMNS)
        print("|---" * len(COLUMNS) + "|")
        for row in options.rows:
            getattr(benchmark, row)()
    return 0 if benchmark.agreed else "The results differ from stock's."


if __name__ == "__main__":
    sys.exit(main())
