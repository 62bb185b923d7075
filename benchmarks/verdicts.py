"""Whether the report flatters: how often its interval covers the truth, and its verdicts where no policy can win."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats

from benchmarks.own_orders import one_sided, orders_of
from benchmarks.random_walk import random_walk
from qlib_rl_compat import execution
from qlib_rl_compat.engine.statistics import FEWEST_DAYS, estimate

MOST_FALSE_CLAIMS = 0.1
DAY_COUNTS = (FEWEST_DAYS, 6, 7, 10, 15, 20, 30, 60, 120)
TRIALS = 4000

# Each draws the gain that all orders of a day share. Its true mean is 0.
DAYS = {
    "Normal": lambda random, count: random.normal(size=count),
    "Heavy tails: t with 3 degrees of freedom": lambda random, count: random.standard_t(3, count) / 3**0.5,
    "Skewed: exponential": lambda random, count: random.exponential(size=count) - 1,
}
EXTREME = {"Very skewed: log-normal": lambda random, count: (random.lognormal(size=count) - np.exp(0.5)) / 2.16}


def coverage(draw, days, is_unequal, trials):
    """The share of intervals that hold the true mean. Unequal days have a log-normal number of orders."""
    random, covered = np.random.default_rng(days), 0
    for _ in range(trials):
        orders = np.ceil(random.lognormal(2, 1, days)).astype(int) if is_unequal else 8
        day = np.repeat(np.arange(days), orders)
        found = estimate(draw(random, days)[day] + random.normal(0, 0.5, len(day)), day)
        covered += found.low <= 0 <= found.high
    return covered / trials


def intervals(options):
    """Fails if a figure is below 95% by more than chance. EXTREME days are shown as the method's limit."""
    least = scipy.stats.binom.ppf(0.001, options.trials, 0.95) / options.trials
    print(f"| Days' gains | Orders a day | {' | '.join(map(str, DAY_COUNTS))} |\n|{'---|' * (len(DAY_COUNTS) + 2)}")
    lowest = 1.0
    for name, draw in {**DAYS, **EXTREME}.items():
        for is_unequal in (False, True):
            shares = [coverage(draw, days, is_unequal, options.trials) for days in DAY_COUNTS]
            cells = [name, "Unequal" if is_unequal else "Equal", *(f"{100 * share:.1f}" for share in shares)]
            print(f"| {' | '.join(cells)} |", flush=True)
            if name in DAYS:
                lowest = min(lowest, *shares)
    return 0 if lowest >= least else f"An interval covers only {lowest:.1%}."


def standings(label, seed, options, **source):
    """How each config stands against VWAP, with the default settings. Prints a row for each."""
    with tempfile.TemporaryDirectory() as folder:
        project = execution.prepare(out=Path(folder, "project"), costs=options.costs, **source).path
        if options.one_sided:
            orders = one_sided(orders_of(project), seed)
            project = execution.prepare(out=Path(folder, "own"), costs=options.costs, orders=orders, **source).path
        for config in options.configs:
            execution.train(project, config, seeds=[seed])
        table = execution.report(project).table
    for config, row in table.iterrows():
        gain = f"{row['net_gain']:+.3f} ({row['net_low']:+.3f} to {row['net_high']:+.3f})"
        print(f"| {label} | {config} | {row['valid_gain']:+.3f} | {gain} | {row['standing']} |", flush=True)
    return table["standing"]


def walks(options):
    """Fails if a config is called better, or worse, on more than a tenth of the walks, or misses the sample's win."""
    print("| Bars | Config | Validation gain, bp | Test gain, bp | Against VWAP |\n|---|---|---|---|---|")
    on_walks = [standings(f"Random walk {n}", n, options, bars=random_walk(n)) for n in options.seeds]
    on_sample = standings("Sample", 1, options, sample=True)
    faults = []
    for config in options.configs:
        found = [each[config] for each in on_walks]
        print(f"\n{config}:", ", ".join(f"{kind} on {found.count(kind)}" for kind in sorted(set(found))))
        if max(found.count("better"), found.count("worse")) > MOST_FALSE_CLAIMS * len(found):
            faults.append(f"{config} is called better or worse than VWAP too often.")
        if on_sample[config] != "better":
            faults.append(f"{config} misses the sample's pattern.")
    return " ".join(faults) or 0


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    add = parts.add_parser("intervals", help="coverage on simulated days, with no training").add_argument
    add("--trials", type=int, default=TRIALS, help="for each figure")
    add = parts.add_parser("walks", help="prepare, train and report on random walks and on the sample").add_argument
    add("--configs", nargs="+", default=["direct", "opds"])
    add("--seeds", type=int, nargs="+", default=range(1, 21), help="of the market and of the training")
    add("--one-sided", action="store_true", help="a buy or a sell for each symbol and day, in place of both")
    add("--no-costs", dest="costs", action="store_false", help="Qlib's free trading and rewards")
    options = parser.parse_args()
    return {"intervals": intervals, "walks": walks}[options.part](options)


if __name__ == "__main__":
    raise SystemExit(main())
