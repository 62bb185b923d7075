"""A user's own task: stock Qlib against this package, plain tianshou 2 and Stable-Baselines3.

Each cell is the speed of collection / of the whole iteration, in CPU time, as a multiple of stock's.
"""

import argparse
import gc
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Stack

ROWS = [
    *(("notebook", envs, False) for envs in (1, 16)),
    *(("trading", envs, False) for envs in (1, 16, 256)),
    ("trading", 256, True),
]
"""The task, the number of environments, and whether it is written on arrays."""
LIBRARIES = ("stock", "patched", "tianshou", "sb3")
ITERATIONS = 3


def measure(library):
    """In a process of its own: for each row, the times of the fastest iteration and the digest of the weights."""
    import torch

    if library in ("stock", "patched"):
        from benchmarks.own_task import train
    else:
        from benchmarks import other_libraries

        train = getattr(other_libraries, library)
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    for task in ("notebook", "trading"):  # lazy imports, and numba's compiling
        train(task, 2, 1)
    gc.freeze()  # or a collection of the libraries' objects lands on one row by chance
    results = []
    for task, envs, on_arrays in ROWS:
        if on_arrays and library in ("stock", "tianshou"):  # they have no such form
            results.append(results[-1])
            continue
        times, digest = train(task, envs, ITERATIONS, **({"on_arrays": True} if on_arrays else {}))
        results.append({"times": np.min(times, axis=0).tolist(), "digest": digest})
    Path("report.json").write_text(json.dumps(results))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.own_tasks", description=__doc__)
    parser.add_argument("--stock", metavar="PYTHON", required=True, help="an interpreter of the reference stack")
    parser.add_argument("--rounds", type=int, default=3, help="the libraries take turns, and the best time counts")
    options = parser.parse_args()
    rounds = {library: [] for library in LIBRARIES}
    with tempfile.TemporaryDirectory() as folder:
        for library in LIBRARIES * options.rounds:
            python = os.path.abspath(options.stock) if library == "stock" else sys.executable
            stack = Stack(python, "all" if library == "patched" else "off", Path(folder))
            stack.process("-c", f"from benchmarks.own_tasks import measure; measure({library!r})")
            rounds[library].append(json.loads(Path(folder, "report.json").read_text()))
    best = {name: np.min([[row["times"] for row in each] for each in runs], axis=0) for name, runs in rounds.items()}
    speeds = {name: best["stock"].cumsum(axis=1) / times.cumsum(axis=1) for name, times in best.items()}
    print("| Task | Environments | This package | Plain tianshou | Stable-Baselines3 |\n|---|---|---|---|---|")
    for row, (task, envs, on_arrays) in enumerate(ROWS):
        cells = ["{:.1f} / {:.1f}".format(*speeds[name][row]) for name in LIBRARIES[1:]]
        cells[1] = "" if on_arrays else cells[1]
        print(f"| `{task}`{' on arrays' * on_arrays} | {envs} | {' | '.join(cells)} |")
    digests = [[row["digest"] for row in rounds[library][0]] for library in ("stock", "patched")]
    return 0 if digests[0] == digests[1] else "The weights differ from stock's."


if __name__ == "__main__":
    sys.exit(main())
