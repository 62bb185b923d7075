"""Schedules that a policy is compared with, as arguments of `run_schedule`. None of them sees its own day."""

from __future__ import annotations

from typing import Dict, List

import numpy as np

from qlib_rl_compat.engine.book import DUST
from qlib_rl_compat.engine.executions import Executions

VOLUME_DAYS = 60
URGENCY = 1.0
"""Almgren and Chriss's kappa times the window's length. At 0 their schedule is TWAP."""
SIDES = ("sell", "buy")

Paces = Dict[str, List[float]]
"""For each side and each step of the day, a multiple of the amount that would spread what is left evenly."""


def usual_volume(volume: np.ndarray, lengths: np.ndarray, width: int) -> np.ndarray:
    """Each bar's share of its day's volume, summed over days of these `lengths`. Without any, all bars weigh alike."""
    day = np.repeat(np.arange(len(lengths)), lengths)
    bar, volume = np.arange(len(day)) - (lengths.cumsum() - lengths)[day], np.nan_to_num(volume.astype(float))
    total = np.bincount(day, volume, len(lengths))[day]
    curve = np.bincount(bar, np.divide(volume, total, out=np.zeros(len(day)), where=total > 0), width)[:width]
    return curve if curve.any() else np.ones(width)


def almgren_chriss(first: np.ndarray, stop: np.ndarray, width: int) -> np.ndarray:
    """Their optimal holdings fall as sinh(URGENCY * the share of the window that is left)."""
    left = ((stop[:, None] - np.arange(width + 1)) / (stop - first)[:, None]).clip(0, 1)
    return np.asarray(-np.diff(np.sinh(URGENCY * left)))


class MeanPaces:
    """Adds executions up to what the policy asks for on average, on buys and on sells.

    It counts requests, not fills. Under a volume limit a schedule made from fills would ask for less than the policy
    does and fill less, and the policy would seem to win by reacting.
    """

    def __init__(self, bars_per_step: int) -> None:
        self._size, self._sums = bars_per_step, np.zeros((2, len(SIDES), 0))

    def add(self, done: Executions) -> None:
        """An order's last step is no choice, and is left out."""
        edges = np.arange(0, done.dealt.shape[1] + self._size, self._size)[: done.asked.shape[1] + 1]
        bars = np.diff(edges.clip(done.first[:, None], done.stop[:, None]))
        bars_left, filled = bars[:, ::-1].cumsum(axis=1)[:, ::-1], done.by_step(self._size)
        position, is_choice = 1 - (filled.cumsum(axis=1) - filled), bars < bars_left
        asked = np.minimum(done.asked / done.amount[:, None], position)
        parts = np.array([asked, position * bars / np.maximum(bars_left, 1)]) * is_choice
        self._sums = np.pad(self._sums, [(0, 0), (0, 0), (0, max(bars.shape[1] - self._sums.shape[2], 0))])
        for side, rows in enumerate((~done.buying, done.buying)):
            self._sums[:, side, : bars.shape[1]] += parts[:, rows].sum(axis=1)

    def paces(self) -> Paces:
        """Where one side has no orders it takes the other's pace, and where neither has any, an even one."""
        asked, even = self._sums
        both = np.divide(asked.sum(0), even.sum(0), out=np.ones(even.shape[1]), where=even.sum(0) > DUST)
        return dict(zip(SIDES, np.where(even > DUST, asked / np.maximum(even, DUST), both).tolist()))


def static(paces: Paces, buying: np.ndarray, steps: int) -> np.ndarray:
    """The paces of each order's side, for `run_schedule`."""
    sell, buy = ([*paces[side], *[1.0] * steps][:steps] for side in SIDES)
    return np.where(buying[:, None], buy, sell)
