"""The 95% interval of a mean over orders, and whether one schedule beats another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.special

FEWEST_DAYS = 5
NOISE_BP = 1e-4
"""One schedule, worked out in single and in double precision, gives scores that differ by less."""
UNSEEN_SKEW = 8.0
"""A few days seldom show their own long tail. This over their number is added to Student's quantile, which keeps 95%
for days as skewed as an exponential distribution. `benchmarks.verdicts` measures it."""
MARGIN = 1.25
"""Where a policy can bet on prices, a gain must be this many times the distance to its interval's lower end.
Validation is looked at several times, and a bet that passes by luck has real costs."""
LEAST_GAIN = 0.002
"""As a share of the present score. A smaller gain lies within the cost model's own error."""


class Estimate(NamedTuple):
    """A mean and its 95% interval, whose ends are NaN if there are too few days."""

    mean: float
    low: float
    high: float

    @property
    def is_gain(self) -> bool:
        """Whether a difference in bp is above 0, beyond the luck of the days and beyond float noise."""
        return self.low > 0 and self.mean > NOISE_BP

    @property
    def is_loss(self) -> bool:
        """Whether a difference in bp is below 0, beyond the luck of the days and beyond float noise."""
        return self.high < 0 and self.mean < -NOISE_BP


def estimate(values: np.ndarray, days: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    """The mean of the orders' values, with its 95% interval.

    Args:
        values: One for each order.
        days: Each order's day. The orders of one day share its market, so each day is one observation.
        weights: How much each order counts. By default all count alike.
    """
    weights = np.ones(len(values)) if weights is None else weights
    mean = float(np.average(values, weights=weights))
    day = np.unique(days, return_inverse=True)[1]
    shares = np.bincount(day, weights) / weights.sum()
    count = np.count_nonzero(shares)
    if count < FEWEST_DAYS:
        return Estimate(mean, math.nan, math.nan)

    # The jackknife: by how much the mean falls when each day is left out.
    influence = np.bincount(day, weights * (values - mean)) / weights.sum() / (1 - shares)
    spread = math.sqrt((influence**2).sum())
    if spread == 0:
        return Estimate(mean, mean, mean)
    error = spread * math.sqrt((count - 1) / count)

    student = scipy.special.stdtrit(count - 1, 0.975)
    effective_days = 1 / (shares**2).sum()
    quantile = student + UNSEEN_SKEW / effective_days
    # The Cornish-Fisher term for the skew that the days do show. It only ever widens the interval.
    tail = ((influence / spread) ** 3).sum() * (2 * student**2 + 1) / 6
    low = mean - error * (quantile + max(-tail, 0))
    high = mean + error * (quantile + max(tail, 0))
    return Estimate(mean, float(low), float(high))


def is_significant_gain(scores: np.ndarray, present: np.ndarray, days: np.ndarray, objective: str) -> bool:
    """Whether a candidate beats the present schedule beyond noise, and by enough to matter.

    Args:
        scores: The candidate's score on each validation order, in bp.
        present: The present schedule's, on the same orders.
        days: Each order's day.
        objective: The one that the scores are of.
    """
    gain = estimate(scores - present, days)
    margin = 1.0 if objective == "tracking" else MARGIN
    is_beyond_noise = gain.is_gain and gain.mean > margin * (gain.mean - gain.low)
    return bool(is_beyond_noise and gain.mean > LEAST_GAIN * abs(present.mean()))
