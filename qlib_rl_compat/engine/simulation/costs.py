"""What a fill costs, and what is charged for shares that stay unfilled. All costs are in basis points (bp).

The simulator, the rewards, the baselines and `DirectVessel` all get their costs from `Costs`. To add a term:

* A fixed rate, such as a stamp duty, is one more field of `Costs`, made by `per_share_cost`. It is then checked,
  charged, and accepted in a config and under ``by_symbol``.
* A term that grows with the size of a fill is a field, and one more pair in `Costs._size_terms`.

Put a new field last, since the arguments may be given by position.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Collection, Mapping

import numpy as np

from qlib_rl_compat.engine.arrays import Array, library_of

BASIS_POINTS = 10_000


def per_share_cost(label: str, on_buys: bool = True, on_sells: bool = True) -> float:
    """A field of `Costs` for a rate that each filled share pays, by default 0. `label` is its name in a report."""
    return dataclasses.field(default=0.0, metadata={"label": label, "on_buys": on_buys, "on_sells": on_sells})


@dataclasses.dataclass(frozen=True)
class Costs:
    """Fees, the spread, and the temporary impact of Almgren, Thum, Hauptmann and Li (2005).

    A fill's impact is ``impact * daily volatility * (its share of the bar's volume) ** impact_exponent``.
    A basis point (bp) is 0.01% of the traded value.

    Args:
        fee_bp: The fee on each share.
        sell_tax_bp: The tax on each share that is sold.
        half_spread_bp: Half the spread between bid and ask.
        impact: The factor of the impact.
        impact_exponent: Its exponent.
        unfilled_bp: By how much leaving a share unfilled is worse than the worst way to trade it.
        by_symbol: Other fees, taxes or spreads for some symbols, such as ``{"AAPL": {"half_spread_bp": 0.3}}``.

    Raises:
        ValueError: A value is not a finite number from 0, or `by_symbol` has an unknown key.
    """

    fee_bp: float = per_share_cost("Fee")
    sell_tax_bp: float = per_share_cost("Tax on sells", on_buys=False)
    half_spread_bp: float = per_share_cost("Half spread")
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
            _check_keys(f"costs.by_symbol.{symbol}", own, self.per_share_labels())
            for name, value in own.items():
                check_number(f"costs.by_symbol.{symbol}.{name}", value)

    @classmethod
    def of(cls, given: Costs | Mapping[str, float]) -> Costs:
        """Make costs from a config.

        Args:
            given: The mapping under ``simulator.costs``, or costs that are already made.

        Returns:
            The costs, with the default for each key that the mapping lacks.

        Raises:
            ValueError: A key is unknown, or a value is not allowed.
        """
        if isinstance(given, Costs):
            return given
        _check_keys("costs", given, [field.name for field in dataclasses.fields(cls)])
        return cls(**given)  # type: ignore[arg-type]

    @classmethod
    def per_share_labels(cls) -> dict[str, str]:
        """The rates that each filled share pays, which are those that `by_symbol` may change.

        Returns:
            Each one's name in a report, by the name of its field.
        """
        return {field.name: field.metadata["label"] for field in dataclasses.fields(cls) if field.metadata}

    def per_share(self, symbols: np.ndarray, buying: np.ndarray) -> np.ndarray:
        """What each order pays on every share, whenever and however fast it trades.

        Args:
            symbols: Each order's symbol.
            buying: Whether each is a buy.

        Returns:
            The sum of the rates for each order's symbol and side, in bp.
        """
        total = np.zeros(len(symbols))
        for field in dataclasses.fields(self):
            if field.metadata:
                default = getattr(self, field.name)
                rates = np.array([self.by_symbol.get(symbol, {}).get(field.name, default) for symbol in symbols])
                total += rates * np.where(buying, field.metadata["on_buys"], field.metadata["on_sells"])
        return total

    def _size_terms(self, volatility: Array) -> list[tuple[Array, float]]:
        """The costs that grow with a fill. A share pays ``factor * participation ** exponent`` bp for each pair."""
        return [(self.impact * BASIS_POINTS * volatility, self.impact_exponent)]

    def _impact(self, participation: Array, volatility: Array) -> Array:
        """What each share of a fill pays for the fill's size. `participation` is its share of the bar's volume."""
        terms = [factor * participation**exponent for factor, exponent in self._size_terms(volatility)]
        impact: Array = sum(terms[1:], terms[0])
        return impact

    def _marginal_impact(self, participation: np.ndarray, volatility: np.ndarray) -> np.ndarray:
        """What one more share adds: its own impact, and the rise in that of the fill's other shares."""
        terms = self._size_terms(volatility)
        return np.asarray(sum((1 + exponent) * (factor * participation**exponent) for factor, exponent in terms))

    def of_fills(self, dealt: Array, volume: Array, volatility: Array, per_share_bp: Array) -> Array:
        """The cost of each fill. The arguments are all NumPy arrays, or all torch tensors.

        Args:
            dealt: The shares filled, shaped (order, bar).
            volume: The market's volume, of the same shape.
            volatility: Each order's daily volatility, as a fraction.
            per_share_bp: What `per_share` gives for each order.

        Returns:
            The cost of a share in each bar, in bp. It is 0 where nothing is filled.
        """
        library = library_of(dealt)
        filled = dealt > 0
        ones = library.ones_like(dealt)  # where nothing is filled, a participation of 0 would have no gradient
        participation = library.where(filled, dealt, ones) / library.where(filled, volume, ones)
        cost: Array = (per_share_bp[:, None] + self._impact(participation, volatility[:, None])) * filled
        return cost

    def of_unfilled(
        self,
        advantage: np.ndarray,
        volume: np.ndarray,
        amount: np.ndarray,
        volatility: np.ndarray,
        per_share_bp: np.ndarray,
        vol_limit: float | None,
    ) -> np.ndarray:
        """The penalty for a share that stays unfilled. It exceeds what trading that share could have lost in any bar.

        Args:
            advantage: Each bar's price advantage in bp, shaped (order, bar).
            volume: The market's volume, of the same shape. It is 0 outside the order's window.
            amount: The shares of each whole order.
            volatility: Each order's daily volatility, as a fraction.
            per_share_bp: What `per_share` gives for each order.
            vol_limit: The largest share of a bar's volume that an order may fill, or None.

        Returns:
            Each order's penalty, in bp.
        """
        least_volume = np.where(volume > 0, volume, np.inf).min(axis=1)
        all_in_one_bar = np.where(least_volume < np.inf, amount / least_volume, 1.0)
        highest_participation = np.minimum(all_in_one_bar, vol_limit or np.inf)
        worst_impact = self._marginal_impact(highest_participation, volatility)
        worst_price = -np.fmin.reduce(advantage, axis=1, initial=0.0)
        return np.asarray(worst_price + per_share_bp + worst_impact + self.unfilled_bp)


def price_advantage(price: np.ndarray, benchmark: np.ndarray, buying: np.ndarray) -> np.ndarray:
    """By how many bp each price is better than its benchmark, for the order's side. As in Qlib, 0 if one is missing."""
    with np.errstate(all="ignore"):
        gain = (price / benchmark - 1) * np.where(buying, -BASIS_POINTS, BASIS_POINTS)
    return np.where(np.isnan(gain) | (benchmark == 0), 0.0, gain)


def check_number(name: str, value: object) -> None:
    """Raise ValueError unless the setting `name` is a finite number from 0."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}, but must be a number from 0.")


def _check_keys(name: str, given: object, keys: Collection[str]) -> None:
    """Raise ValueError unless the setting `name` is a mapping with none but these keys."""
    if not isinstance(given, Mapping):
        raise ValueError(f"{name} is {given!r}, but must be a mapping with any of the keys {', '.join(keys)}.")
    for key in given:
        if key not in keys:
            raise ValueError(f"Unknown key {name}.{key}. The keys are {', '.join(keys)}.")
