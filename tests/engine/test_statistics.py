"""The 95% interval of a mean over orders."""

import numpy as np
import pytest
import scipy.stats

from qlib_rl_compat.engine.statistics import estimate

pytestmark = pytest.mark.each_numpy


@pytest.mark.parametrize("days", [5, 8, 30])
@pytest.mark.parametrize("is_skewed", [False, True])
@pytest.mark.parametrize("is_unequal", [False, True])
def test_it_covers_the_true_mean(days, is_skewed, is_unequal):
    random, trials, covered = np.random.RandomState(0), 600, 0
    for _ in range(trials):
        of_day = random.exponential(size=days) - 1 if is_skewed else random.normal(size=days)
        day = np.repeat(np.arange(days), np.ceil(5 * random.lognormal(0, is_unequal, days)).astype(int))
        found = estimate(of_day[day], day)
        covered += found.low <= 0 <= found.high
    assert covered >= scipy.stats.binom.ppf(0.01, trials, 0.95)


def test_with_many_days_it_is_students_interval_of_the_days():
    of_day = np.random.RandomState(1).normal(3, 10, 400)
    found = estimate(np.repeat(of_day, 25), np.repeat(np.arange(400), 25))
    low, high = scipy.stats.t.interval(0.95, 399, of_day.mean(), scipy.stats.sem(of_day))
    assert found.low < low < high < found.high
    assert found.high - found.low == pytest.approx(high - low, rel=0.02)


def test_a_weight_counts_as_that_many_orders():
    random = np.random.RandomState(2)
    values, days, weights = random.normal(size=40), random.choice(list("abcdefg"), 40), random.randint(1, 9, 40)
    assert estimate(values, days, weights) == pytest.approx(estimate(values.repeat(weights), days.repeat(weights)))


@pytest.mark.parametrize(
    ("value", "days", "gain_and_loss"),
    [(0.001, 5, (True, False)), (-0.001, 5, (False, True)), (1e-6, 50, (False, False)), (9.0, 4, (False, False))],
)
def test_a_gain_needs_five_days_and_more_than_float_noise(value, days, gain_and_loss):
    found = estimate(np.full(days, value), np.arange(days))
    assert (found.is_gain, found.is_loss) == gain_and_loss
