"""What a policy gains over one baseline: for each order, by value, as a share of the cost, and in money."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.costs import BASIS_POINTS
from qlib_rl_compat.engine.intervals import NOISE_BP, Estimate, estimate

UNKNOWN = Estimate(math.nan, math.nan, math.nan)


class Gain(NamedTuple):
    """A difference in bp over some orders. What an older run has not stored is NaN."""

    plain: Estimate
    weighted: Estimate
    """By the orders' values."""
    money: float

    @classmethod
    def of(cls, gains: np.ndarray, days: np.ndarray, values: np.ndarray) -> Gain:
        """From one entry for each order."""
        weighted = estimate(gains, days, values) if values.sum() > 0 else UNKNOWN
        return cls(estimate(gains, days), weighted, float(gains @ values / BASIS_POINTS))


class Lead(NamedTuple):
    """The policy against one baseline."""

    gain: Gain
    """In the run's objective."""
    loss: float
    """The baseline's own: what it was charged or, under another objective than cost, minus its score."""
    avoided_penalty: float
    fill_gain: float
    is_equal: bool

    @property
    def share(self) -> float:
        """The part of the baseline's loss that the policy saves, or NaN if there is none to save."""
        return self.gain.plain.mean / self.loss if self.loss > NOISE_BP else math.nan

    def columns(self) -> dict[str, float]:
        """As the tables of a `Report` name them."""
        return {
            **named("net", self.gain.plain),
            "gain_share": self.share,
            "avoided_penalty": self.avoided_penalty,
            **named("weighted", self.gain.weighted),
            "money_gain": self.gain.money,
        }


def named(prefix: str, found: Estimate) -> dict[str, float]:
    """The columns of an estimate."""
    return {f"{prefix}_gain": found.mean, f"{prefix}_low": found.low, f"{prefix}_high": found.high}


def column(orders: pd.DataFrame, name: str) -> np.ndarray:
    """A column as floats, or NaN for each order if the run has not stored it."""
    return np.asarray(orders[name] if name in orders else np.full(len(orders), math.nan), dtype=float)


class Pairs:
    """The policy's and one baseline's figures on the same orders."""

    def __init__(self, orders: pd.DataFrame, baseline: str, objective: str) -> None:
        def both(figure: str) -> np.ndarray:
            return np.array([column(orders, figure), column(orders, f"{baseline}_{figure}")])

        self._days, self._values = pd.factorize(orders["date"])[0], column(orders, "value")
        score, filled, penalty = both("score"), both("ffr"), both("penalty_bp")
        charged = filled * both("cost_bp")
        self._gains, self._fill_gains = _policy_less_baseline(score), _policy_less_baseline(filled)
        self._parts = {"charges": -_policy_less_baseline(charged), "penalty": -_policy_less_baseline(penalty)}
        rest = self._gains - self._parts["charges"] - self._parts["penalty"]
        if objective == "tracking":
            self._parts["distance"] = rest
        elif objective == "cost":
            self._parts["prices"] = rest
        elif "risk_bp" in orders:
            self._parts["risk"] = -_policy_less_baseline(both("risk_bp"))
            self._parts["prices"] = rest - self._parts["risk"]
        else:  # Before format 4, the charge for risk was not stored.
            self._parts["prices and risk"] = rest
        # Minus the net PA is no measure of a cost: it includes the luck of the prices, and can be near 0.
        self._losses = (charged + penalty)[1] if objective == "cost" else -score[1]

    def lead(self, rows: np.ndarray | slice = slice(None)) -> Lead:
        """The policy's lead on all orders, or on those at these positions."""
        gains = self._gains[rows]
        return Lead(
            gain=Gain.of(gains, self._days[rows], self._values[rows]),
            loss=float(self._losses[rows].mean()),
            avoided_penalty=float(self._parts["penalty"][rows].mean()),
            fill_gain=float(self._fill_gains[rows].mean()),
            is_equal=bool(np.abs(gains).mean() <= NOISE_BP),
        )

    def parts(self) -> dict[str, Gain]:
        """The gain by its sources, which add up to the whole."""
        return {name: Gain.of(gains, self._days, self._values) for name, gains in self._parts.items()}

    def without_prices(self) -> Estimate:
        """The gain in costs, the penalty and the charge for risk. NaN if the run does not tell prices from risk."""
        if "prices and risk" in self._parts:
            return UNKNOWN
        return estimate(self._gains - self._parts.get("prices", 0.0), self._days)


def _policy_less_baseline(both: np.ndarray) -> np.ndarray:
    return np.asarray(both[0] - both[1])
