"""What a fill costs, and what is charged for shares that stay unfilled. All figures are basis points."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Mapping

import numpy as np

BASIS_POINTS = 10_000
VOLATILITY_DAYS = 20
UNKNOWN_VOLATILITY = 0.02  # of a stock's first day
LEAST_VOLATILITY = 0.001


@dataclasses.dataclass(frozen=True)
class Costs:
    """Fees, the spread, and the temporary impact of Almgren, Thum, Hauptmann and Li (2005).

    A fill's impact is ``impact * daily volatility * (its share of the bar's volume) ** impact_exponent``.
    """

    fee_bp: float = 0.0
    sell_tax_bp: float = 0.0
    half_spread_bp: float = 0.0
    impact: float = 0.142
    impact_exponent: float = 0.6
    unfilled_bp: float = 10.0
    """By how much leaving a share unfilled is worse than the worst way to trade it."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise ValueError(f"costs.{name} is {value!r}, but must be a number from 0.")

    @classmethod
    def of(cls, given: Costs | Mapping[str, float]) -> Costs:
        """From the mapping under ``simulator.costs``."""
        if isinstance(given, Costs):
            return given
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(given, Mapping):
            raise ValueError(f"costs is {given!r}, but must be a mapping with any of the keys {', '.join(names)}.")
        for key in given:
            if key not in names:
                raise ValueError(f"Unknown key costs.{key}. The keys are {', '.join(names)}.")
        return cls(**given)

    def _fixed(self, buying: np.ndarray) -> np.ndarray:
        return np.where(buying, 0.0, self.sell_tax_bp) + self.fee_bp + self.half_spread_bp

    def _impact(self, participation: np.ndarray, volatility: np.ndarray) -> np.ndarray:
        return np.asarray(self.impact * BASIS_POINTS * volatility * participation**self.impact_exponent)

    def of_fills(self, dealt: np.ndarray, volume: np.ndarray, volatility: np.ndarray, buying: np.ndarray) -> np.ndarray:
        """The cost of each fill, and 0 where there is none. `dealt` and `volume` are shaped (order, bar)."""
        filled = dealt > 0
        participation = np.divide(dealt, volume, out=np.zeros(dealt.shape), where=filled)
        return np.where(filled, self._fixed(buying)[:, None] + self._impact(participation, volatility[:, None]), 0.0)

    def of_unfilled(
        self,
        advantage: np.ndarray,
        volume: np.ndarray,
        amount: np.ndarray,
        volatility: np.ndarray,
        buying: np.ndarray,
        vol_limit: float | None,
    ) -> np.ndarray:
        """The penalty for a share that stays unfilled. It exceeds what trading that share could have lost in any bar.

        `advantage` is each bar's price advantage, and `volume` is 0 outside the order's window.
        """
        thinnest = np.where(volume > 0, volume, np.inf).min(axis=1)
        highest = np.minimum(np.where(thinnest < np.inf, amount / thinnest, 1.0), vol_limit or np.inf)
        # One more share also raises the impact on the others in its bar.
        marginal = (1 + self.impact_exponent) * self._impact(highest, volatility)
        worst_price = -np.fmin.reduce(advantage, axis=1, initial=0.0)
        return np.asarray(worst_price + self._fixed(buying) + marginal + self.unfilled_bp)


def volatilities(price: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each day's volatility, from the bar-to-bar returns within the days before it.

    `price` is one stock's bars in time order, and `starts` has the position of each day's first bar.
    """
    (known,) = np.nonzero((price > 0) & (price < np.inf))
    day = np.searchsorted(starts, known, side="right") - 1
    squares = np.diff(np.log(price[known], dtype=np.float64)) ** 2 * (np.diff(day) == 0)
    total = np.append(0.0, np.bincount(day[1:], squares, len(starts)).cumsum())
    today = np.arange(len(starts))
    days = np.minimum(today, VOLATILITY_DAYS)
    measured = np.sqrt((total[today] - total[today - days]) / np.maximum(days, 1))
    return np.where(days > 0, np.maximum(measured, LEAST_VOLATILITY), UNKNOWN_VOLATILITY)
