"""Stock Qlib against this package: time, peak memory, and whether the results agree. Prints a Markdown table."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Contender

TOLERANCE = 1e-6
COLUMNS = ("Work", "Run", "Wall s", "CPU s", "Peak MB", "Ratio, wall", "Ratio, CPU", "Results")


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


class Benchmark:
    def __init__(self, stock, patched, scale):
        self.stock, self.patched, self.scale = stock, patched, scale
        self.agreed = True

    def size(self, stocks=20, **counts):
        return {"stocks": stocks, "days": 250, **{key: max(int(n * self.scale), 1) for key, n in counts.items()}}

    def line(self, work, contender, result, baseline=None, note=""):
        ratios = [f"{baseline[key] / result[key]:.1f}x" if baseline else "" for key in ("wall", "cpu")]
        if baseline and "values" in baseline:
            ours, theirs = np.array(result["values"]), np.array(baseline["values"])
            gap = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
            agrees = bool(gap <= result.get("tolerance", TOLERANCE))
            self.agreed &= agrees
            note = "identical" if gap == 0 else f"{'within' if agrees else 'DIFFER by'} {gap:.1g}"
        times = [f"{result[key]:.2f}" for key in ("wall", "cpu")]
        show(work, contender.name, *times, f"{result['memory'] / 2**20:.0f}", *ratios, note)

    def compare(self, work, run, with_stock=True):
        baseline = None
        if self.stock and with_stock:
            baseline = run(self.stock)
            self.line(work, self.stock, baseline)
        for contender in self.patched:
            self.line(work, contender, run(contender), baseline)

    def evaluate(self):
        size = self.size(orders=2000)
        self.compare(f"Evaluate {size['orders']:,} orders", lambda each: each.job("evaluate", **size))

    def train(self):
        size = self.size(episodes=2000)
        self.compare(f"Train on {size['episodes']:,} episodes", lambda each: each.job("train", **size))

    def notebook(self):
        if "QLIB_SRC" not in os.environ:
            print("The notebook is left out: set QLIB_SRC to a checkout of Qlib.", file=sys.stderr)
            return
        text = Path(os.environ["QLIB_SRC"], "examples", "rl", "simple_example.ipynb").read_text(encoding="utf-8")
        code = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code")

        def second_run(contender):
            (contender.folder / "notebook.py").write_text(code, encoding="utf-8")
            contender.process("notebook.py")
            return contender.process("notebook.py")

        self.compare("Qlib's notebook, second run", second_run)

    def trivial(self):
        for envs, steps in ((1, 10_000), (64, 64_000)):
            size = {"envs": envs, "steps": int(steps * self.scale)}
            self.compare(f"Trivial simulator, {envs} env", lambda each, size=size: each.job("trivial", **size))

    def backtest(self):
        for name, learned in (("TWAP", False), ("policy", True)):
            size = {**self.size(orders=200), "learned": learned}
            self.compare(f"Backtest {size['orders']} orders, {name}", lambda each, s=size: each.job("backtest", **s))

    def workers(self):
        size = self.size(300, orders=2000)
        for contender in self.patched:
            one, four = (contender.job("evaluate", envs=envs, mode="subproc", **size) for envs in (1, 4))
            self.line("300 stocks, 1 worker", contender, one)
            self.line(
                "300 stocks, 4 workers", contender, four, note=f"{four['memory'] / one['memory']:.2f}x the memory"
            )

    def stocks(self):
        for contender in self.patched:
            for stocks in (20, 300):
                size = self.size(stocks, orders=5000)
                result = contender.job("evaluate", **size)
                each = f"{result['cpu'] / len(result['values']) * 1000:.2f} ms an order"
                self.line(f"Evaluate {size['orders']:,} orders of {stocks} stocks", contender, result, note=each)

    def large(self):
        for job, unit in (("evaluate", "orders"), ("train", "episodes")):
            size = self.size(200, **{unit: 20_000})
            work = f"{job.title()}, 200 stocks, {size[unit]:,} {unit}"
            self.compare(work, lambda each, job=job, size=size: each.job(job, **size), with_stock=False)

    def floor(self):
        size = self.size(episodes=2000)
        self.compare("The network alone", lambda each: each.job("network", **size), with_stock=False)

    def sb3(self):
        able = [contender for contender in self.patched if contender.has("stable_baselines3")]
        if not able:
            print("Stable-Baselines3 is left out: it is not installed.", file=sys.stderr)
        for contender in able:
            self.line(
                "Stable-Baselines3's PPO", contender, contender.job("stable_baselines", **self.size(episodes=2000))
            )


ROWS = ("evaluate", "train", "notebook", "trivial", "backtest", "workers", "stocks", "large", "floor", "sb3")


def main(module="benchmarks", description=__doc__, rows=ROWS, suite=Benchmark, contender=Contender):
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--stock", metavar="PYTHON", help="an interpreter of the reference stack, to compare with")
    parser.add_argument("--patched", metavar="PYTHON", nargs="+", default=[sys.executable], help="default: this one")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows, help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of orders and steps")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Absolute but not resolved: a virtual environment's interpreter is a link.
        stock = options.stock and contender(os.path.abspath(options.stock), True, Path(folder, "stock"))
        patched = [contender(os.path.abspath(p), False, Path(folder, str(n))) for n, p in enumerate(options.patched)]
        benchmark = suite(stock, patched, options.scale)
        show(*COLUMNS)
        show(*["---"] * len(COLUMNS))
        for row in options.rows:
            getattr(benchmark, row)()
    return 0 if benchmark.agreed else "The results differ, or a limit was passed."


if __name__ == "__main__":
    sys.exit(main())
