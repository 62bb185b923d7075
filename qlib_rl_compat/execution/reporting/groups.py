"""Runs in groups that differ only in their seeds, and what is chosen for a group on validation days."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.store.results import ORDER_KEY, Result

ORDER_METRICS = ("pa", "cost_bp", "net_pa", "ffr", "shortfall_bp", "score", "penalty_bp", "risk_bp", "tracking_bp")
"""The columns that a baseline has too, with its name in front."""


class BaselineEntry(NamedTuple):
    """The name, label and description of a baseline, as a run's result.json lists them."""

    name: str
    label: str
    description: str


@dataclass
class SeedRuns:
    """One seed's run or, walk-forward, its run in each window."""

    windows: list[Result]

    @property
    def number(self) -> int:
        """The seed itself."""
        return self.windows[0].run.seed

    @property
    def is_tested(self) -> bool:
        """Whether it has been scored on the test days."""
        return all(result.test is not None for result in self.windows)

    @functools.cached_property
    def test(self) -> pd.DataFrame:
        """The test orders of all windows."""
        return _joined([result.test for result in self.windows])

    @functools.cached_property
    def valid(self) -> pd.DataFrame:
        """The validation orders of all windows."""
        return _joined([result.valid for result in self.windows])

    @property
    def valid_score(self) -> float:
        """The mean score on validation days."""
        return float(np.mean([result.valid_score for result in self.windows]))


def _joined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([table.assign(window=n) for n, table in enumerate(tables)], join="inner", ignore_index=True)


class RunGroup:
    """Runs with the same settings and orders, which make one row of a report.

    Args:
        name: What the report calls the group.
        seeds: The runs of each seed.
        baseline: The name of the baseline to compare with. If it is None, or the runs lack it, their first is taken.
    """

    def __init__(self, name: str, seeds: list[SeedRuns], baseline: str | None) -> None:
        self.name, self.seeds = name, seeds
        self.results = [result for seed in seeds for result in seed.windows]
        self.config = self.results[0].config
        self.objective: str = self.results[0].record["objective"]
        self.arrivals = {result.record["arrival"] for result in self.results}
        """The ways in which the runs took the arrival price, which differ between formats."""
        self.baselines = _shared_baselines(self.results)
        self.baseline = next((each for each in self.baselines if each.name == baseline), self.baselines[0])
        self._is_validated = all(result.valid is not None for result in self.results)

    @functools.cached_property
    def valid(self) -> pd.DataFrame | None:
        """The validation orders. A run of format 1 has stored none."""
        return self.pooled([seed.valid for seed in self.seeds]) if self._is_validated else None

    @property
    def best_seed(self) -> SeedRuns:
        """The seed with the highest score on validation days."""
        return max(self.seeds, key=lambda seed: seed.valid_score)

    @property
    def valid_gain(self) -> float:
        """The lead over `baseline` on validation days. The checkpoint was chosen there, so this flatters."""
        return self.valid_gain_over(self.baseline)

    def valid_gain_over(self, baseline: BaselineEntry) -> float:
        """The lead over any baseline on validation days."""
        if self.valid is None:
            return math.nan
        return float((self.valid["score"] - self.valid[f"{baseline.name}_score"]).mean())

    def pooled(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Each order once, from a table for each seed: the policy's mean figures, and the strongest baselines'."""
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        if len(self.arrivals) > 1:
            shared = [name for name in shared if not name.endswith("shortfall_bp")]
        columns = {name: tables[0][name].to_numpy() for name in shared}
        for name in shared:
            if columns[name].dtype.kind == "f" and name not in ORDER_KEY:
                columns[name] = np.mean([table[name].to_numpy() for table in tables], axis=0)
        for baseline in self.baselines:
            strongest = self._strongest_seeds(baseline)[columns["window"]]
            for name in {f"{baseline.name}_{figure}" for figure in ORDER_METRICS} & set(shared):
                by_seed = np.array([table[name].to_numpy() for table in tables])
                columns[name] = by_seed[strongest, np.arange(len(strongest))]
        return pd.DataFrame(columns)

    def _strongest_seeds(self, baseline: BaselineEntry) -> np.ndarray:
        """For each window, the position of the seed whose fit of this baseline did best in validation.

        A baseline may be fitted for each seed, and the mean of those would be easier to beat than the best one.
        Each window chooses alone, since a later one is validated on an earlier one's test days.
        """
        if not self._is_validated:
            return np.zeros(len(self.seeds[0].windows), dtype=int)
        scores = [seed.valid.groupby("window")[f"{baseline.name}_score"].mean() for seed in self.seeds]
        return np.asarray(np.argmax(scores, axis=0))


def _shared_baselines(results: Sequence[Result]) -> list[BaselineEntry]:
    lists = [{each["name"]: each for each in result.record["baselines"]} for result in results]
    shared = [each for name, each in lists[0].items() if all(name in other for other in lists)]
    return [BaselineEntry(each["name"], each["label"], each["description"]) for each in shared]


def group_runs(results: Sequence[Result]) -> tuple[dict[str, list[SeedRuns]], list[str]]:
    """The seeds of each group by its name, and notes on the runs that are set apart."""
    seeds_by_name: dict[str, list[SeedRuns]] = {}
    notes = []
    for (name, number), windows in _windows_by_seed(results).items():
        if _is_whole(windows):
            seeds_by_name.setdefault(name, []).append(SeedRuns(windows))
        else:
            notes.append(f"Left out {name} seed {number}: not all of its windows are finished with the same settings.")
    groups = {}
    for name, seeds in seeds_by_name.items():
        for position, alike in enumerate(_split_by_settings(seeds), 1):
            groups[name if position == 1 else f"{name} ({position})"] = alike
    if len(groups) > len(seeds_by_name):
        notes.append("Seeds of one config that were trained with different settings or orders have rows of their own.")
    return groups, notes


def _windows_by_seed(results: Sequence[Result]) -> dict[tuple[str, int], list[Result]]:
    found: dict[tuple[str, int], list[Result]] = {}
    for result in sorted(results, key=lambda each: (each.run.config_name, each.run.fold or (0, 0), each.run.seed)):
        run = result.run
        kind = "last of walk-forward" if result.stands_alone else "walk-forward"
        name = f"{run.config_name} ({kind} {run.fold.total})" if run.fold else run.name
        found.setdefault((name, run.seed), []).append(result)
    return found


def _share_settings(one: Result, other: Result) -> bool:
    """Under shortfall, the way of taking the arrival price counts too, since it moves every score."""
    if one.record["objective"] == "shortfall" and one.record["arrival"] != other.record["arrival"]:
        return False
    return not settings.differences(one.config, other.config)


def _is_whole(windows: list[Result]) -> bool:
    """Whether a seed has all of its walk-forward windows, trained with the same settings."""
    first = windows[0]
    if first.run.fold is None or first.stands_alone:
        return True
    is_mixed = not all(_share_settings(first, each) for each in windows)
    return len(windows) == first.run.fold.total and not is_mixed


def _split_by_settings(seeds: list[SeedRuns]) -> list[list[SeedRuns]]:
    parts: list[list[SeedRuns]] = []
    for seed in sorted(seeds, key=lambda seed: not seed.is_tested):
        part = next((part for part in parts if _are_alike(part[0], seed)), None)
        if part is None:
            parts.append([seed])
        else:
            part.append(seed)
    return parts


def _are_alike(one: SeedRuns, other: SeedRuns) -> bool:
    """Whether two seeds have the same settings and orders, so that their figures may be averaged."""
    if one.is_tested != other.is_tested or not _share_settings(one.windows[0], other.windows[0]):
        return False
    for first, second in zip(one.windows, other.windows):
        for mine, theirs in ((first.test, second.test), (first.valid, second.valid)):
            if mine is not None and theirs is not None and not mine[ORDER_KEY].equals(theirs[ORDER_KEY]):
                return False
    return True


def rank(group: RunGroup) -> tuple[bool, float]:
    """The key by which a report sorts its groups, with the highest first.

    Walk-forward runs come second, since they are validated on other runs' test days.
    """
    lead = group.best_seed.valid_score if math.isnan(group.valid_gain) else group.valid_gain
    return group.results[0].run.fold is None, lead
