"""The geometry of the page's charts. The template draws them as inline SVG."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Iterable, Sequence

from matplotlib.ticker import MaxNLocator

from qlib_rl_compat.execution.reporting.comparison import Comparison


@dataclass
class Axis:
    """Maps values from low to high onto pixels from start to end."""

    low: float
    high: float
    start: float
    end: float
    whole: bool = False

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> Axis:
        """An axis that holds the values with a margin."""
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite), max(finite)
        margin = (high - low) * 0.08 if high - low > 1e-9 * max(1, abs(high)) else abs(high) / 100 + 0.01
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


def intervals(comparisons: list[Comparison], rows: list[dict[str, Any]]) -> Axis:
    """In percent of the chart's width, so that its text keeps its size on a narrow screen."""
    ends = [row[key] for row in rows for key in ("pa_low", "pa_high")]
    return Axis.around([0, *ends, *(seed.gain for comparison in comparisons for seed in comparison.seeds)], 2, 98)


def learning_curve(comparison: Comparison, measure: str) -> dict[str, Any]:
    """The axes and lines of `measure` by iteration, in training and validation."""

    def series(name: str) -> list[list[tuple[float, float]]]:
        histories = (seed.result["history"] for seed in comparison.seeds)
        return [[(row["iteration"], row[name]) for row in history if name in row] for history in histories]

    train, valid = series(measure), series(f"val/{measure}")
    pairs = [pair for line in train + valid for pair in line]
    x = Axis(0, max((a for a, _ in pairs), default=1), 48, 468, whole=True)
    y = Axis.around([0, *(b for _, b in pairs)], 186, 8)
    key, best = f"val/{measure}", [seed.result["best"] for seed in comparison.seeds]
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
