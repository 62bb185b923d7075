"""What a fill costs, and what is charged for shares that stay unfilled. All figures are basis points."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Collection, Mapping

import numpy as np

from qlib_rl_compat.engine.arrays import Array, library_of

BASIS_POINTS = 10_000
BY_SYMBOL = ("fee_bp", "sell_tax_bp", "half_spread_bp")


def price_advantage(price: np.ndarray, benchmark: np.ndarray, buying: np.ndarray) -> np.ndarray:
    """How much better each price is than its benchmark, for the order's side. As in Qlib, 0 where one is missing."""
    with np.errstate(all="ignore"):
        gain = (price / benchmark - 1) * np.where(buying, -BASIS_POINTS, BASIS_POINTS)
    return np.where(np.isnan(gain) | (benchmark == 0), 0.0, gain)


def check_number(name: str, value: object) -> None:
    """Raise ValueError unless the setting is a finite number from 0."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}, but must be a number from 0.")


def _check_keys(name: str, given: object, keys: Collection[str]) -> None:
    """Raise ValueError unless the setting `name` is a mapping with none but these keys."""
    if not isinstance(given, Mapping):
        raise ValueError(f"{name} is {given!r}, but must be a mapping with any of the keys {', '.join(keys)}.")
    for key in given:
        if key not in keys:
            raise ValueError(f"Unknown key {name}.{key}. The keys are {', '.join(keys)}.")


@dataclasses.dataclass(frozen=True)
class Costs:
    """Fees, the spread, and the temporary impact of Almgren, Thum, Hauptmann and Li (2005).

    A fill's impact is ``impact * daily volatility * (its share of the bar's volume) ** impact_exponent``.

    Args:
        fee_bp: The fee on each share.
        sell_tax_bp: The tax on each share that is sold.
        half_spread_bp: Half the spread between bid and ask.
        impact: The factor of the impact.
        impact_exponent: Its exponent.
        unfilled_bp: By how much leaving a share unfilled is worse than the worst way to trade it.
        by_symbol: For some symbols, other values of the first three.

    Raises:
        ValueError: A value is not a finite number from 0, or `by_symbol` has an unknown key.
    """

    fee_bp: float = 0.0
    sell_tax_bp: float = 0.0
    half_spread_bp: float = 0.0
    impact: float = 0.142
    impact_exponent: float = 0.6
    unfilled_bp: float = 10.0
    by_symbol: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "by_symbol":
                check_number(f"costs.{name}", value)
        if not isinstance(self.by_symbol, Mapping) or not all(isinstance(name, str) for name in self.by_symbol):
            raise ValueError("costs.by_symbol must be a mapping of symbols. Put a symbol like 000001 in quotes.")
        for symbol, own in self.by_symbol.items():
            _check_keys(f"costs.by_symbol.{symbol}", own, BY_SYMBOL)
            for name, value in own.items():
                check_number(f"costs.by_symbol.{symbol}.{name}", value)

    @classmethod
    def of(cls, given: Costs | Mapping[str, float]) -> Costs:
        """The costs in the mapping under a config's ``simulator.costs``. Raises ValueError for a bad key or value."""
        if isinstance(given, Costs):
            return given
        _check_keys("costs", given, [field.name for field in dataclasses.fields(cls)])
        return cls(**given)  # type: ignore[arg-type]

    def fixed(self, symbol: np.ndarray, buying: np.ndarray) -> np.ndarray:
        """What each order pays on every share, whenever it trades. Both arguments have a value for each order."""

        def of_symbols(key: str) -> np.ndarray:
            return np.array([self.by_symbol.get(name, {}).get(key, getattr(self, key)) for name in symbol])

        fee, tax, spread = map(of_symbols, BY_SYMBOL)
        return np.asarray(np.where(buying, 0.0, tax) + fee + spread)

    def _impact(self, participation: Array, volatility: Array) -> Array:
        impact: Array = self.impact * BASIS_POINTS * volatility * participation**self.impact_exponent
        return impact

    def of_fills(self, dealt: Array, volume: Array, volatility: Array, fixed: Array) -> Array:
        """The cost of each fill, and 0 where there is none. It serves the simulator and, in torch, the learner.

        Args:
            dealt: The shares filled, shaped (order, bar).
            volume: The market's volume, of the same shape.
            volatility: Each order's daily volatility, as a fraction.
            fixed: What the method `fixed` gives for each order.
        """
        library, filled = library_of(dealt), dealt > 0
        ones = library.ones_like(dealt)  # where nothing is filled, a participation of 0 would have no gradient
        participation = library.where(filled, dealt, ones) / library.where(filled, volume, ones)
        cost: Array = (fixed[:, None] + self._impact(participation, volatility[:, None])) * filled
        return cost

    def of_unfilled(
        self,
        advantage: np.ndarray,
        volume: np.ndarray,
        amount: np.ndarray,
        volatility: np.ndarray,
        fixed: np.ndarray,
        vol_limit: float | None,
    ) -> np.ndarray:
        """The penalty for a share that stays unfilled. It exceeds what trading that share could have lost in any bar.

        Args:
            advantage: Each bar's price advantage, shaped (order, bar).
            volume: The market's volume, of the same shape. It is 0 outside the order's window.
            amount: The shares of each whole order.
            volatility: Each order's daily volatility, as a fraction.
            fixed: What the method `fixed` gives for each order.
            vol_limit: The largest share of a bar's volume that an order may fill, or None.
        """
        thinnest = np.where(volume > 0, volume, np.inf).min(axis=1)
        highest = np.minimum(np.where(thinnest < np.inf, amount / thinnest, 1.0), vol_limit or np.inf)
        # One more share also raises the impact on the others in its bar.
        marginal = (1 + self.impact_exponent) * self._impact(highest, volatility)
        worst_price = -np.fmin.reduce(advantage, axis=1, initial=0.0)
        return np.asarray(worst_price + fixed + marginal + self.unfilled_bp)
