"""What each ``speed`` row earns alone: ``python -m benchmarks.speed_rows``. Fails if one earns less than 10%.

The two settings take turns in one process, and the fastest run of each counts, since a machine's speed drifts.
"""

import logging
import os
import subprocess
import sys
import tempfile

import torch

from benchmarks import jobs, trivial
from qlib_rl_compat.activation.table import PATCHES
from tests.switching import switched_to

LEAST_GAIN = 1.1
TURNS = 5
FIRST_UPDATE = "from tests import task; task.fit(task.make_vessel())"


def job(work, **options):
    def run(folder, switch):
        with switched_to(switch):
            return work(folder, **options)["cpu"]

    return run


def new_process(folder, switch):
    start = sum(os.times()[2:4])  # the CPU time of children
    variables = {**os.environ, "QLIB_RL_COMPAT": switch}
    subprocess.run([sys.executable, "-c", FIRST_UPDATE], env=variables, check=True, capture_output=True)
    return sum(os.times()[2:4]) - start


DUMMY = {"envs": 32, "mode": "dummy"}
TRAIN = "Train on 500 episodes", job(jobs.train, episodes=500, repeats=10, **DUMMY)
TRIVIAL = "Trivial simulator, 64 environments", job(lambda folder: trivial.run(envs=64, steps=19_200))
WORK = {
    "numba_cache": ("A process that trains one iteration", new_process),
    "cached_spaces": TRIVIAL,
    "short_means": ("Evaluate 2,000 orders, batched", job(jobs.evaluate, orders=2000, envs=1024, mode="batched")),
    "light_collection": TRIVIAL,
    "quick_batches": TRIVIAL,
    "quick_buffers": TRIVIAL,
    "shared_trunk": TRAIN,
    "short_recurrence": TRAIN,
    "array_simulator": ("Evaluate 200 orders", job(jobs.evaluate, orders=200, **DUMMY)),
}


def gain(row, run, folder):
    # Rows that need this one go with it, so they are left out on both sides.
    others = "".join(f",-{patch.name}" for patch in PATCHES if row in patch.needs)
    turns = [(run(folder, f"all{others}"), run(folder, f"-{row}")) for _ in range(TURNS)]
    with_row, without = map(min, zip(*turns))
    return without / with_row


def main():
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    gains = {}
    print("| Row | Work | Times faster with it |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for row in sys.argv[1:] or [patch.name for patch in PATCHES if patch.kind == "speed"]:
            gains[row] = gain(row, WORK[row][1], folder)
            print(f"| `{row}` | {WORK[row][0]} | {gains[row]:.2f} |", flush=True)
    weak = [row for row, ratio in gains.items() if ratio < LEAST_GAIN]
    return f"These rows earn less than 10%: {', '.join(weak)}" if weak else 0


if __name__ == "__main__":
    sys.exit(main())
