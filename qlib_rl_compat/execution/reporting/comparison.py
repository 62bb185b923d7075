"""A config's runs against the baselines on the same orders. Every choice is made on validation days."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.project import settings
from qlib_rl_compat.execution.project.results import ORDER_KEY, Result
from qlib_rl_compat.execution.reporting.intervals import Estimate, estimate

BASELINES = ("twap", "vwap", "almgren_chriss", "static")
MEASURES = ["pa", "cost_bp", "net_pa", "ffr"]


@dataclass
class Seed:
    """One seed's run or, walk-forward, its run in each window."""

    windows: list[Result]

    @property
    def number(self) -> int:
        """The seed itself."""
        return self.windows[0].run.seed

    @functools.cached_property
    def test(self) -> pd.DataFrame:
        """The test orders of all windows."""
        return _joined([result.test for result in self.windows])

    @property
    def valid_score(self) -> float:
        """The mean net PA on validation days."""
        return float(np.mean([result.valid_score for result in self.windows]))


def _joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table.assign(window=n) for n, table in enumerate(tables)], join="inner", ignore_index=True)


def _mean(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each order once, at its mean over the seeds."""
    first = tables[0][[name for name in tables[0] if all(name in table for table in tables)]]
    names = [name for name in first if first[name].dtype.kind == "f" and name not in ORDER_KEY]
    means = np.mean([table[names].to_numpy() for table in tables], axis=0)
    return pd.concat([first.drop(columns=names), pd.DataFrame(means, columns=names)], axis=1)[first.columns]


def _take_best_static(
    test: pd.DataFrame, valid: pd.DataFrame, tests: list[pd.DataFrame], valids: list[pd.DataFrame]
) -> None:
    """Each seed has a static schedule. Their mean would be easier to beat than the one that is best in validation."""
    names = [name for name in test if name.startswith("static_")]
    best = np.argmax([table.groupby("window")["static_net_pa"].mean() for table in valids], axis=0)
    for means, tables in ((test, tests), (valid, valids)):
        figures = np.array([table[names].to_numpy() for table in tables])
        means[names] = figures[best[means["window"].to_numpy()], np.arange(len(means))]


class Comparison:
    """Runs with the same settings and orders, which differ only in their seeds."""

    def __init__(self, name: str, seeds: list[Seed]) -> None:
        self.name, self.seeds = name, seeds
        self.config = seeds[0].windows[0].config
        test = _mean([seed.test for seed in seeds])
        self.available = [name for name in BASELINES if f"{name}_net_pa" in test]
        valid = None
        if all(result.valid is not None for seed in seeds for result in seed.windows):
            by_seed = [_joined([result.valid for result in seed.windows]) for seed in seeds]
            valid = _mean(by_seed)
            self.available = [name for name in self.available if f"{name}_net_pa" in valid]
            if "static" in self.available:
                _take_best_static(test, valid, [seed.test for seed in seeds], by_seed)
        # Each window chooses alone, since a later one is validated on an earlier one's test days.
        self.chosen = [self._best_baseline(valid, window) for window in range(len(seeds[0].windows))]
        self.test = self._with_gain(test)
        self.valid = None if valid is None else self._with_gain(valid)

    def _best_baseline(self, valid: pd.DataFrame | None, window: int) -> str:
        if valid is None:
            return BASELINES[0]
        means = valid[valid["window"] == window].mean(numeric_only=True)
        return max(self.available, key=lambda name: round(means[f"{name}_net_pa"], 6))

    def _with_gain(self, orders: pd.DataFrame) -> pd.DataFrame:
        windows = [orders["window"].to_numpy() == window for window in range(len(self.chosen))]
        of_baseline = {
            f"baseline_{measure}": np.select(windows, [orders[f"{name}_{measure}"] for name in self.chosen])
            for measure in (*MEASURES, "shortfall_bp")
            if f"twap_{measure}" in orders
        }
        return orders.assign(**of_baseline, net_gain=orders["net_pa"] - of_baseline["baseline_net_pa"])

    @property
    def has_costs(self) -> bool:
        """Whether trading was charged for."""
        return self.config["simulator"].get("costs") is not None or bool(self.test["cost_bp"].any())

    @property
    def best_seed(self) -> Seed:
        """On validation days."""
        return max(self.seeds, key=lambda seed: seed.valid_score)

    @property
    def valid_gain(self) -> float:
        """The lead over the baseline on validation days. The checkpoint was chosen there, so this flatters."""
        return math.nan if self.valid is None else float(self.valid["net_gain"].mean())

    def gain_of(self, seed: Seed) -> float:
        """One seed's lead over the baseline on test days."""
        return float((seed.test["net_pa"] - self.test["baseline_net_pa"]).mean())

    @functools.cached_property
    def gain(self) -> Estimate:
        """The lead over the chosen baseline on test days."""
        return estimate(self.test["net_gain"], self.test["date"])

    @functools.cached_property
    def gain_in_ffr(self) -> Estimate:
        """The same for the share that was filled."""
        return estimate(self.test["ffr"] - self.test["baseline_ffr"], self.test["date"])

    @functools.cached_property
    def leads(self) -> dict[str, Estimate]:
        """The lead over each baseline on test days."""
        test = self.test
        return {name: estimate(test["net_pa"] - test[f"{name}_net_pa"], test["date"]) for name in self.available}

    def baselines(self) -> pd.DataFrame:
        """MEASURES of each baseline on test days."""
        rows = {name: [self.test[f"{name}_{measure}"].mean() for measure in MEASURES] for name in self.available}
        return pd.DataFrame.from_dict(rows, orient="index", columns=MEASURES).rename_axis("baseline")

    @functools.cached_property
    def sides(self) -> pd.DataFrame:
        """The buys and the sells apart."""
        names = [name for name in (*MEASURES, "shortfall_bp", "baseline_shortfall_bp") if name in self.test]
        rows = {
            side: {"orders": len(part), **part[names].mean(), **_named("net", estimate(part["net_gain"], part["date"]))}
            for side, part in self.test.groupby("direction")
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("direction")

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """A row of the report's table."""
        test, dates = self.test, self.test["date"]
        row = {"config": self.name, "seeds": len(self.seeds), "orders": len(test), "days": dates.nunique()}
        for measure in ("pa", "ffr"):
            row.update(test[[measure, f"twap_{measure}"]].mean())
            row.update(_named(measure, estimate(test[measure] - test[f"twap_{measure}"], dates)))
        gains = pd.Series([(seed.test["pa"] - seed.test["twap_pa"]).mean() for seed in self.seeds])
        row.update(seed_min=gains.min(), seed_max=gains.max(), seed_std=gains.std())
        row.update(test[["cost_bp", "net_pa"]].mean(), baseline=", ".join(dict.fromkeys(self.chosen)))
        return {**row, **_named("net", self.gain), "valid_gain": self.valid_gain, "best_seed": self.best_seed.number}


def _named(prefix: str, found: Estimate) -> dict[str, float]:
    return {f"{prefix}_gain": found.mean, f"{prefix}_low": found.low, f"{prefix}_high": found.high}


def compare(results: Sequence[Result]) -> tuple[list[Comparison], list[str]]:
    """The runs in groups, and notes on those that are set apart."""
    by_seed: dict[tuple[str, int], list[Result]] = {}
    for result in sorted(results, key=lambda each: (each.run.config_name, each.run.fold or (0, 0), each.run.seed)):
        run = result.run
        kind = "last of " * result.stands_alone + "walk-forward"
        name = f"{run.config_name} ({kind} {run.fold.total})" if run.fold else run.name
        by_seed.setdefault((name, run.seed), []).append(result)
    groups: dict[str, list[list[Seed]]] = {}
    notes = []
    for (name, number), windows in by_seed.items():
        fold, seed = windows[0].run.fold, Seed(windows)
        is_mixed = any(settings.differences(windows[0].config, each.config) for each in windows)
        if fold and not windows[0].stands_alone and (len(windows) < fold.total or is_mixed):
            notes.append(f"Left out {name} seed {number}: not all of its windows are finished with the same settings.")
            continue
        namesakes = groups.setdefault(name, [])
        group = next((group for group in namesakes if _alike(group[0], seed)), [])
        namesakes += [] if group else [group]
        group.append(seed)
    if any(len(namesakes) > 1 for namesakes in groups.values()):
        notes.append("Seeds of one config that were trained with different settings or orders have rows of their own.")
    return [
        Comparison(name if position == 1 else f"{name} ({position})", seeds)
        for name, namesakes in groups.items()
        for position, seeds in enumerate(namesakes, 1)
    ], notes


def _alike(one: Seed, other: Seed) -> bool:
    same_orders = np.array_equal(one.test[ORDER_KEY].to_numpy(), other.test[ORDER_KEY].to_numpy())
    return same_orders and not settings.differences(one.windows[0].config, other.windows[0].config)


def leading(comparisons: Sequence[Comparison]) -> Comparison:
    """The one that a report opens with. Walk-forward runs come second: they are validated on others' test days."""

    def rank(each: Comparison) -> tuple[bool, float]:
        lead = each.best_seed.valid_score if math.isnan(each.valid_gain) else each.valid_gain
        return each.seeds[0].windows[0].run.fold is None, lead

    return max(comparisons, key=rank)
