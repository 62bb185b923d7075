"""On prices with nothing to predict and a U-shaped volume curve, what a project's default training pays in costs."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from qlib_rl_compat import execution

MINUTES = np.r_[570:690:5, 780:900:5]


def random_walk(seed, symbols=8, days=160, minutes=MINUTES):
    """A daily volatility of 2%. The first and last bars have 7 times the volume of those at noon."""
    random, shape = np.random.RandomState(seed), (symbols, days * len(minutes))
    close = 50 * np.exp(random.normal(0, 0.02 / len(minutes) ** 0.5, shape).cumsum(axis=1))
    curve = np.tile(1 + 6 * np.linspace(-1, 1, len(minutes)) ** 2, days)
    volume = (curve * random.lognormal(10, 0.4, shape)).round()
    stamps = (pd.bdate_range("2024-01-01", periods=days).values[:, None] + minutes.astype("m8[m]")).ravel()
    index = pd.MultiIndex.from_product([[f"S{n}" for n in range(symbols)], stamps], names=["symbol", "datetime"])
    prices = dict.fromkeys(("open", "high", "low", "close"), close.ravel())
    return pd.DataFrame({**prices, "volume": volume.ravel()}, index).reset_index()


def costs(project, config, seed):
    """The mean cost_bp on the test orders: of the trained policy, of VWAP by the true curve, and of TWAP."""
    from qlib_rl_compat.engine.engine import Engine
    from qlib_rl_compat.engine.rollout import run_schedule
    from qlib_rl_compat.execution.project.results import read_result
    from qlib_rl_compat.execution.project.runs import Run
    from qlib_rl_compat.execution.workflows import agent

    result = read_result(Run(project.resolve(), config, seed))
    with agent.trained(result.run, result.config) as trained:
        orders = trained.orders("test")
        book = Engine(trained.simulator).book([orders[i] for i in range(len(orders))])
    run_schedule(book, 1 + 6 * np.linspace(-1, 1, len(MINUTES)) ** 2)
    vwap = book.metrics(np.arange(len(orders)))["cost_bp"]
    return [each.mean() for each in (result.test["cost_bp"], vwap, result.test["twap_cost_bp"])]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.volume_curve", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the market and of the training")
    parser.add_argument("--config", default="opds")
    options = parser.parse_args()
    print("| Seed | Policy, bp | VWAP, bp | TWAP, bp | Policy over VWAP |\n|---|---|---|---|---|")
    worst = 0.0
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            project = Path(folder, "project")
            execution.prepare(random_walk(seed), out=project)
            execution.train(project, options.config, seeds=[seed])
            policy, vwap, twap = costs(project, options.config, seed)
        print(f"| {seed} | {policy:.3f} | {vwap:.3f} | {twap:.3f} | {policy / vwap - 1:+.1%} |", flush=True)
        worst = max(worst, policy / vwap)
    return 0 if worst <= 1.1 else "A policy pays over 10% more than VWAP."


if __name__ == "__main__":
    raise SystemExit(main())
