"""Stock Qlib under ``dummy`` against this package under ``batched``. Prints a Markdown table."""

import json
import sys

from benchmarks.__main__ import Benchmark, main
from benchmarks.measure import Contender

MOST_BYTES = 2 * 2**30


class BatchedContender(Contender):
    def _start(self, name, **options):
        if name == "prepare":
            return super()._start(name, **options)
        return self.process("-m", "benchmarks.batched_jobs", name, str(self.folder), json.dumps(options))


class BatchedBenchmark(Benchmark):
    def size(self, stocks=20, **counts):
        return {**super().size(stocks, **counts), "days": 365}

    def train(self):
        size = {**self.size(episodes=2000), "repeats": 10}
        self.compare(f"OPDS iteration, {size['episodes']:,} episodes", lambda each: each.job("train", **size))

    def long(self):
        size = {**self.size(episodes=512), "repeats": 25, "long": True}
        work, baseline = f"Long iteration, {size['episodes']} episodes", None
        if self.stock:
            baseline = self.stock.job("train", **size)
            self.line(work, self.stock, baseline)
        times = baseline and {key: baseline[key] for key in ("wall", "cpu")}
        for contender in self.patched:
            self.line(work, contender, contender.job("train", **size), baseline)
            result = contender.job("train", **size, minibatches="episodes")
            self.line(f"{work}, minibatches: episodes", contender, result, times, "other minibatches")

    def large(self):
        size = self.size(max(int(300 * self.scale), 1), orders=100_000)
        for contender in self.patched:
            result = contender.job("evaluate", **size)
            self.agreed &= result["memory"] < MOST_BYTES
            note = f"{'under' if result['memory'] < MOST_BYTES else 'OVER'} 2 GB"
            self.line(
                f"Evaluate {len(result['values']):,} orders of {size['stocks']} stocks", contender, result, note=note
            )


ROWS = ("evaluate", "train", "long", "large")


if __name__ == "__main__":
    sys.exit(main("benchmarks.batched", __doc__, ROWS, BatchedBenchmark, BatchedContender))
