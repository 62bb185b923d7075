"""The CPU time of a call of `next_amount`, on a day of 78 five-minute bars and 13 steps. Prints a Markdown table."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.random_walk import random_walk
from qlib_rl_compat import execution

MINUTES, BARS_PER_STEP, MOST_MILLISECONDS = np.r_[570:960:5], 6, 10


def timed(policy, view, amount, filled):
    now, bars = view
    began = time.process_time()
    wanted = policy.next_amount(bars, symbol="S1", amount=amount, direction="buy", filled=filled, now=now)
    return wanted, 1000 * (time.process_time() - began)


def step_by_step(policy, views, amounts):
    """As in trading: each order is asked about at each of its steps."""
    times = []
    for amount in amounts:
        filled = 0.0
        for view in views:
            wanted, took = timed(policy, view, amount, filled)
            filled, times = filled + wanted, [*times, took]
    return times


def show(bars, calls, times):
    print(f"| {bars} | {calls} | {np.median(times):.1f} | {np.percentile(times, 95):.1f} |", flush=True)


def main():
    bars = random_walk(0, days=60, minutes=MINUTES)
    with tempfile.TemporaryDirectory() as folder:
        project = execution.prepare(bars, out=Path(folder, "project")).path
        execution.train(project)
        policy = execution.load(project)
    stamps = bars["datetime"].unique()
    decisions = stamps[-len(MINUTES) :: BARS_PER_STEP]
    own = bars[bars["symbol"] == "S1"]
    kinds = {
        "One symbol, the last two days": own[own["datetime"] >= stamps[-2 * len(MINUTES)]],
        "One symbol, 60 days": own,
        "Eight symbols, 60 days": bars,
    }
    print("| Bars given | Calls | Median, ms | 95th percentile, ms |\n|---|---|---|---|")
    medians = []
    for number, (kind, frame) in enumerate(kinds.items()):
        views = [(now, frame[frame["datetime"] < now]) for now in decisions]
        amounts = 1000.0 + 100 * number + np.arange(20)
        times = step_by_step(policy, views, amounts)
        medians.append(np.median(times))
        show(kind, "At each step in turn", times)
        if not number:
            times = [timed(policy, view, 5000.0 + 20 * a + n, 0)[1] for a in range(20) for n, view in enumerate(views)]
            show(kind, "An order's first, at any step", times)
    return 0 if max(medians) < MOST_MILLISECONDS else f"A call takes over {MOST_MILLISECONDS} ms."


if __name__ == "__main__":
    raise SystemExit(main())
