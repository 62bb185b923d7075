"""Schedules that a policy is compared with, as weights for `run_schedule`. None of them sees its own day."""

from __future__ import annotations

from typing import Dict, List

import numpy as np

from qlib_rl_compat.execution.engine.orders import between

VOLUME_DAYS = 60
URGENCY = 1.0
"""Almgren and Chriss's kappa times the window's length. At 0 their schedule is TWAP."""
SIDES = ("sell", "buy")

Paces = Dict[str, List[float]]
"""For each side and each bar of the day, the amount traded as a multiple of an even schedule's."""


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
    """Adds executions up to the fixed schedule that they follow on average, for buys and for sells."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, len(SIDES), 0))

    def add(self, shares: np.ndarray, first: np.ndarray, stop: np.ndarray, buying: np.ndarray) -> None:
        """`shares` has the part of each order that each bar filled."""
        width = shares.shape[1]
        self._sums = np.pad(self._sums, [(0, 0), (0, 0), (0, max(width - self._sums.shape[2], 0))])
        for side, rows in enumerate((~buying, buying)):
            self._sums[0, side, :width] += (shares * (stop - first)[:, None])[rows].sum(axis=0)
            self._sums[1, side, :width] += between(first, stop, width)[rows].sum(axis=0)

    def paces(self) -> Paces:
        """Where one side has no orders it takes the other's pace, and where neither has any, an even one."""
        paces, counts = self._sums
        both = np.divide(paces.sum(0), counts.sum(0), out=np.ones(paces.shape[1]), where=counts.any(0))
        return dict(zip(SIDES, np.where(counts > 0, paces / np.maximum(counts, 1), both).tolist()))


def static(paces: Paces, buying: np.ndarray, width: int) -> np.ndarray:
    """The weights of each order's side."""
    sell, buy = ([*paces[side], *[1.0] * width][:width] for side in SIDES)
    return np.where(buying[:, None], buy, sell)
