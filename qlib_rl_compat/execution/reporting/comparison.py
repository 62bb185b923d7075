"""A config's runs against TWAP on the same orders."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import folder, settings
from qlib_rl_compat.execution.project.runs import Run, find_runs

RESAMPLES = 10_000
FEWEST_DAYS = 5  # With fewer, resampling gives intervals that are far too narrow.
ORDER_KEY = ["date", "symbol", "direction", "amount"]
MEASURES = ["pa", "ffr", "twap_pa", "twap_ffr"]
COSTS = ["cost_bp", "net_pa", "twap_cost_bp", "twap_net_pa"]
"""Only a run with costs has these columns."""


@dataclass
class Seed:
    run: Run
    config: dict[str, Any]
    result: dict[str, Any]
    orders: pd.DataFrame

    @property
    def gain(self) -> float:
        return float((self.orders["pa"] - self.orders["twap_pa"]).mean())


@dataclass
class Comparison:
    """Runs with the same settings and orders, which differ only in their seeds."""

    name: str
    seeds: list[Seed]

    @property
    def median_seed(self) -> Seed:
        return sorted(self.seeds, key=lambda seed: seed.gain)[(len(self.seeds) - 1) // 2]

    def figures(self) -> dict[str, Any]:
        """Each order counts once, at its mean over the seeds."""
        names = [name for name in (*MEASURES, *COSTS) if name in self.seeds[0].orders]
        means = pd.DataFrame(np.mean([seed.orders[names].to_numpy() for seed in self.seeds], axis=0), columns=names)
        dates = self.seeds[0].orders["date"]
        row = {"config": self.name, "seeds": len(self.seeds), "orders": len(means), "days": dates.nunique()}
        for measure in ("pa", "ffr"):
            gain = (means[measure] - means[f"twap_{measure}"]).to_numpy()
            low, high = interval(gain, dates)
            row[measure], row[f"twap_{measure}"] = means[measure].mean(), means[f"twap_{measure}"].mean()
            row.update({f"{measure}_gain": gain.mean(), f"{measure}_low": low, f"{measure}_high": high})
        if "net_pa" in means:
            net_gain = (means["net_pa"] - means["twap_net_pa"]).to_numpy()
            row.update(means[COSTS].mean(), net_gain=net_gain.mean())
            row["net_low"], row["net_high"] = interval(net_gain, dates)
        gains = pd.Series([seed.gain for seed in self.seeds])
        return {**row, "seed_min": gains.min(), "seed_max": gains.max(), "seed_std": gains.std()}


def interval(values: np.ndarray, days: pd.Series) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean. Whole days are resampled, since orders on one day share its market."""
    day = pd.factorize(days, sort=True)[0]
    sums, counts = np.bincount(day, weights=values), np.bincount(day)
    if len(sums) < FEWEST_DAYS:
        return float("nan"), float("nan")
    bounds = scipy.stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=1000,
        method="percentile",
        random_state=np.random.RandomState(0),
    ).confidence_interval
    return float(bounds.low), float(bounds.high)


def read_comparisons(project: Path) -> tuple[list[Comparison], list[Run]]:
    """The finished runs in groups, and the unfinished ones."""
    runs = find_runs(project)
    groups: list[Comparison] = []
    for run in (run for run in runs if run.result.exists()):
        seed = Seed(run, folder.read_json(run.config)["config"], folder.read_json(run.result), _read_orders(run.orders))
        namesakes = [group for group in groups if group.seeds[0].run.name == run.name]
        group = next((group for group in namesakes if _alike(group.seeds[0], seed)), None)
        if group is None:
            groups.append(Comparison(f"{run.name} ({len(namesakes) + 1})" if namesakes else run.name, [seed]))
        else:
            group.seeds.append(seed)
    return groups, [run for run in runs if not run.result.exists()]


def _read_orders(path: Path) -> pd.DataFrame:
    types = {"date": str, "symbol": str, "direction": str, **dict.fromkeys(["amount", *MEASURES], float)}
    try:
        if "net_pa" in pd.read_csv(path, nrows=0):
            types.update(dict.fromkeys(COSTS, float))
        return pd.read_csv(path, usecols=list(types), dtype=types, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Write it again with train --resume.") from None


def _alike(one: Seed, other: Seed) -> bool:
    return not settings.differences(one.config, other.config) and one.orders[ORDER_KEY].equals(other.orders[ORDER_KEY])
