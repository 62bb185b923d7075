"""How far a mean over orders could be from the truth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.stats

RESAMPLES = 10_000
FEWEST_DAYS = 5  # With fewer, resampling gives intervals that are far too narrow.


class Estimate(NamedTuple):
    """A mean and its 95% interval, whose ends are NaN if there are too few days."""

    mean: float
    low: float
    high: float


def estimate(values: pd.Series, days: pd.Series) -> Estimate:
    """A bootstrap that resamples whole days, since the orders of one day share its market."""
    day = pd.factorize(days, sort=True)[0]
    sums, counts = np.bincount(day, weights=values.to_numpy()), np.bincount(day)
    if len(sums) < FEWEST_DAYS:
        return Estimate(float(values.mean()), float("nan"), float("nan"))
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
    return Estimate(float(values.mean()), float(bounds.low), float(bounds.high))
