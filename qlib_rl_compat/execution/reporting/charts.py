"""The geometry of the page's charts. The template draws them as inline SVG."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Iterable, NamedTuple, Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from qlib_rl_compat.engine.statistics import NOISE_BP, Estimate
from qlib_rl_compat.execution.market.clock import parse_hours, time_text
from qlib_rl_compat.execution.reporting.comparison import Comparison, Standing
from qlib_rl_compat.execution.reporting.tables import decimals_of
from qlib_rl_compat.execution.reporting.text import capital, mean_and_interval

TAIL = 0.005
"""The share of the orders at each end of a histogram that is counted in its outermost bar."""


@dataclass
class Axis:
    """Maps values from low to high onto pixels from start to end."""

    low: float
    high: float
    start: float
    end: float
    whole: bool = False
    """Whether the ticks are whole numbers."""

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> Axis:
        """An axis that holds the values with a margin."""
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite, default=0), max(finite, default=0)
        margin = (high - low) * 0.08 if high - low > NOISE_BP * max(1, abs(high)) else abs(high) / 100 + 0.01
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and the label of each tick."""
        values = MaxNLocator(5, steps=[1, 2, 5, 10], integer=self.whole).tick_values(self.low, self.high)
        digits = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-9))
        return [(self(v), f"{round(v, digits) + 0:.{digits}f}") for v in values if self.low <= v <= self.high]


def _points(x: Axis, y: Axis, pairs: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x(a)},{y(b)}" for a, b in pairs)


class Interval(NamedTuple):
    """A row of the chart of gains."""

    label: str
    found: Estimate
    figures: tuple[str, str]
    """The gain and its interval, as text."""
    standing: Standing
    valid: list[float]
    """The gain on validation days, if there is one."""
    seeds: list[tuple[int, float]]
    """Each seed with its gain."""
    is_main: bool
    """Whether the verdict is against this baseline."""


def intervals(comparison: Comparison) -> list[Interval]:
    """The gain over each baseline, with each seed's over the one that matters."""
    seeds = [(seed.number, comparison.gain_of(seed)) for seed in comparison.seeds if len(comparison.seeds) > 1]
    return [
        Interval(
            label=capital(baseline.label),
            found=lead.gain.plain,
            figures=mean_and_interval(lead.gain.plain, decimals_of(comparison)),
            standing=comparison.standing(lead),
            valid=[] if comparison.valid is None else [comparison.valid_gain_over(baseline)],
            seeds=seeds if baseline == comparison.baseline else [],
            is_main=baseline == comparison.baseline,
        )
        for baseline, lead in comparison.leads.items()
    ]


def interval_axis(rows: list[Interval]) -> Axis:
    """The axis of the chart of gains. It is in percent of the width, so that text keeps its size on a narrow screen."""
    values = [value for row in rows for value in (*row.found, *row.valid, *(gain for _, gain in row.seeds))]
    return Axis.around([0, *values], 2, 98)


def histogram(values: pd.Series) -> dict[str, Any]:
    """The bars' places, and whether each lies below 0. No bar holds both signs."""
    ends = values.quantile(TAIL, interpolation="lower"), values.quantile(1 - TAIL, interpolation="higher")
    values = values.clip(*ends).mask(values.abs() <= NOISE_BP, 0)
    whole = Axis.around([0, values.min(), values.max()], 0, 1)
    edges = MaxNLocator(36, steps=[1, 2, 2.5, 5, 10]).tick_values(whole.low * (values.min() < 0), whole.high)
    counts = np.histogram(values, edges)[0]
    x, y = Axis(edges[0], edges[-1], 48, 468), Axis(0, 1.05 * counts.max(), 166, 8, whole=True)
    bars = [
        (x(left), y(count), round(x(right) - x(left) - 1, 1), round(166 - y(count), 1), left + right < 0)
        for left, right, count in zip(edges, edges[1:], counts)
        if count
    ]
    return {"x": x, "y": y, "bars": bars}


def schedules(orders: pd.DataFrame, hours: str, step: int) -> dict[str, Any]:
    """The spread of the share that is filled by the end of each step, and how many orders share one schedule.

    Args:
        orders: Rows of a run's test.csv.
        hours: The project's trading hours, as project.json has them.
        step: The minutes between decisions.
    """
    shares, sessions = orders.filter(regex=r"^step_\d+$").to_numpy(), parse_hours(hours)
    minutes = np.append(np.concatenate([np.arange(*session) for session in sessions]), sessions[-1][1])
    edges = (np.arange(shares.shape[1] + 1) * step).clip(max=len(minutes) - 1)
    x, y = Axis(0, edges[-1], 48, 460), Axis(0, 100, 178, 8)
    filled = 100 * np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])
    lines = {rank: list(zip(edges, np.percentile(filled, rank, axis=0))) for rank in (5, 25, 50, 75, 95)}
    return {
        "y": y,
        "bands": [_points(x, y, lines[rank] + lines[100 - rank][::-1]) for rank in (5, 25)],
        "median": _points(x, y, lines[50]),
        "even": _points(x, y, [(0, 0), (edges[-1], 100)]),
        "times": [(x(edge), time_text(minutes[edge])) for edge in edges[:: math.ceil(len(edges) / 7)]],
        "commonest": int(pd.DataFrame(shares.round(2)).value_counts().max()),
    }


def measures(comparison: Comparison) -> list[tuple[str, str]]:
    """The measures that get a learning curve, and their captions: the nearest to the score, and the reward."""
    logged = {name.rpartition("/")[2] for row in comparison.results[0].record["history"] for name in row}
    in_bp = {"score": "Score", "net_pa": "Net PA", "pa": "PA"}
    found = [(name, f"{label} in basis points") for name, label in in_bp.items() if name in logged][:1]
    return [*found, ("reward", "Reward for one order")] if comparison.config.get("reward") else found


def learning_curve(comparison: Comparison, measure: str) -> dict[str, Any]:
    """The axes and lines of `measure` by iteration, in training and validation."""
    records = [result.record for result in comparison.results]

    def series(name: str) -> list[list[tuple[float, float]]]:
        histories = (record["history"] for record in records)
        return [[(row["iteration"], row[name]) for row in history if name in row] for history in histories]

    train, valid = series(measure), series(f"val/{measure}")
    pairs = [pair for line in train + valid for pair in line]
    x = Axis(0, max([1, *(a for a, _ in pairs)]), 48, 468, whole=True)
    y = Axis.around([b for _, b in pairs], 186, 8)
    key, best = f"val/{measure}", [record["best"] for record in records]
    return {
        "x": x,
        "y": y,
        "train": [_points(x, y, line) for line in train],
        "valid": [_points(x, y, line) for line in valid],
        "best": [(x(row["iteration"]), y(row[key])) for row in best if key in row],
    }


def schedule(example: dict[str, Any]) -> dict[str, Any]:
    """The lines of one order's prices and amounts through its day."""
    prices, count = example["prices"], len(example["prices"])
    x = Axis(0, count, 50, 312)
    price = Axis.around(prices, 168, 8)
    share = Axis(0, 1.7 * max(*example["policy"], *example["twap"], 1e-9), 168, 8)
    return {
        "y": price,
        "price": _points(x, price, ((i + 0.5, value) for i, value in enumerate(prices))),
        "mean": price(sum(prices) / count),
        "policy": _points(x, share, [(0, 0), *_stairs(example["policy"]), (count, 0)]),
        "twap": _points(x, share, _stairs(example["twap"])),
        "times": [(x(i), example["times"][i]) for i in sorted({count * quarter // 4 for quarter in range(4)})],
    }


def _stairs(values: Sequence[float]) -> list[tuple[float, float]]:
    return [(i + side, value) for i, value in enumerate(values) for side in (0, 1)]
