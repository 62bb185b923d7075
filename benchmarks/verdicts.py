"""Whether the report flatters: its verdicts on random walks, where no policy can win, and on the sample."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.volume_curve import random_walk
from qlib_rl_compat import execution

MOST_FALSE_WINS = 0.1


def verdict(label, seed, **source):
    """With the default settings. Prints a row, and returns whether a win is claimed."""
    with tempfile.TemporaryDirectory() as folder:
        project = execution.prepare(out=Path(folder, "project"), **source).path
        execution.train(project, seeds=[seed])
        found = execution.report(project)
    print(f"| {label} | {found.table['valid_gain'].item():+.2f} | {found.verdict} |", flush=True)
    return " is better than " in found.verdict


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 21), help="of the market and of the training")
    parser.add_argument("--no-costs", dest="costs", action="store_false", help="Qlib's free trading and rewards")
    options = parser.parse_args()
    print("| Bars | Validation gain, bp | Verdict |\n|---|---|---|")
    wins = sum(verdict(f"Random walk {n}", n, bars=random_walk(n), costs=options.costs) for n in options.seeds)
    is_found = verdict("Sample", 1, sample=True, costs=options.costs)
    print(f"\nWins claimed on {len(options.seeds)} random walks: {wins}")
    if wins > MOST_FALSE_WINS * len(options.seeds):
        return "The report claims too many wins."
    return 0 if is_found else "The report misses the sample's pattern."


if __name__ == "__main__":
    raise SystemExit(main())
