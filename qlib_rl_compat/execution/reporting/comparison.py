"""What a group of runs gains over each baseline, on the same test orders."""

from __future__ import annotations

import functools
import math
from typing import Literal, NamedTuple, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.simulation.costs import BASIS_POINTS
from qlib_rl_compat.engine.statistics import NOISE_BP, Estimate, estimate
from qlib_rl_compat.execution.reporting.groups import ORDER_METRICS, BaselineEntry, RunGroup, SeedRuns

UNKNOWN = Estimate(math.nan, math.nan, math.nan)
SUBSET_METRICS = ("pa", "cost_bp", "net_pa", "ffr")
SIZE_EDGES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
"""Between the bands of an order's amount over the usual daily volume."""
LEAST_FILL_GAP = 0.0005
"""Fill rates that differ by less count as the same."""
COMPLETE_FFR = 1 - 1e-9
"""What float arithmetic may leave of a fill rate of 1."""
Standing = Literal["better", "worse", "equal", "unclear"]


class Gain(NamedTuple):
    """A difference in bp over some orders. What an older run has not stored is NaN."""

    plain: Estimate
    """With each order counting the same."""
    weighted: Estimate
    """With each order counting by its value."""
    money: float
    """The sum over the orders, in the currency of the prices."""

    @classmethod
    def of(cls, gains: np.ndarray, days: np.ndarray, values: np.ndarray) -> Gain:
        """The estimates from each order's gain in bp, the number of its day, and its value."""
        weighted = estimate(gains, days, values) if values.sum() > 0 else UNKNOWN
        return cls(estimate(gains, days), weighted, float(gains @ values / BASIS_POINTS))


class Lead(NamedTuple):
    """By how much the policy is ahead of one baseline, on average over some orders. Figures are in bp."""

    gain: Gain
    """In the run's objective."""
    loss: float
    """The baseline's own: what it was charged or, under another objective than cost, minus its score."""
    avoided_penalty: float
    """The part of the gain that is a lower penalty for unfilled shares."""
    fill_gain: float
    """The policy's fill rate less the baseline's, as a fraction."""
    is_equal: bool
    """Whether the two have the same score on every order, up to rounding."""

    @property
    def share(self) -> float:
        """The part of the baseline's loss that the policy saves, or NaN if there is none to save."""
        return self.gain.plain.mean / self.loss if self.loss > NOISE_BP else math.nan

    def columns(self) -> dict[str, float]:
        """The figures under the names that the tables of a `Report` give them."""
        return {
            **_estimate_columns("net", self.gain.plain),
            "gain_share": self.share,
            "avoided_penalty": self.avoided_penalty,
            **_estimate_columns("weighted", self.gain.weighted),
            "money_gain": self.gain.money,
        }


def _estimate_columns(prefix: str, found: Estimate) -> dict[str, float]:
    """The columns of an estimate."""
    return {f"{prefix}_gain": found.mean, f"{prefix}_low": found.low, f"{prefix}_high": found.high}


def _column(orders: pd.DataFrame, name: str) -> np.ndarray:
    """A column as floats, or NaN for each order if the run has not stored it."""
    return np.asarray(orders[name] if name in orders else np.full(len(orders), math.nan), dtype=float)


class PairedOrders:
    """The policy's and one baseline's figures on the same orders.

    Args:
        orders: A row for each order, with the columns of a run's test.csv.
        baseline: The baseline's name, with which its columns begin.
        objective: The run's objective, which decides what the sources of a gain are.
    """

    def __init__(self, orders: pd.DataFrame, baseline: str, objective: str) -> None:
        def both(figure: str) -> np.ndarray:
            return np.array([_column(orders, figure), _column(orders, f"{baseline}_{figure}")])

        self._days, self._values = pd.factorize(orders["date"])[0], _column(orders, "value")
        score, filled, penalty = both("score"), both("ffr"), both("penalty_bp")
        charged = filled * both("cost_bp")
        self._gains, self._fill_gains = _policy_less_baseline(score), _policy_less_baseline(filled)
        self._sources = {"charges": -_policy_less_baseline(charged), "penalty": -_policy_less_baseline(penalty)}
        rest = self._gains - self._sources["charges"] - self._sources["penalty"]
        if objective == "tracking":
            self._sources["distance"] = rest
        elif objective == "cost":
            self._sources["prices"] = rest
        elif "risk_bp" in orders:
            self._sources["risk"] = -_policy_less_baseline(both("risk_bp"))
            self._sources["prices"] = rest - self._sources["risk"]
        else:  # Before format 4, the charge for risk was not stored.
            self._sources["prices and risk"] = rest
        # Minus the net PA is no measure of a cost: it includes the luck of the prices, and can be near 0.
        self._losses = (charged + penalty)[1] if objective == "cost" else -score[1]

    def lead(self, rows: np.ndarray | slice = slice(None)) -> Lead:
        """The policy's lead on all orders, or on those at these positions."""
        gains = self._gains[rows]
        return Lead(
            gain=Gain.of(gains, self._days[rows], self._values[rows]),
            loss=float(self._losses[rows].mean()),
            avoided_penalty=float(self._sources["penalty"][rows].mean()),
            fill_gain=float(self._fill_gains[rows].mean()),
            is_equal=bool(np.abs(gains).mean() <= NOISE_BP),
        )

    def sources(self) -> dict[str, Gain]:
        """The gain by its sources, which add up to the whole."""
        return {name: Gain.of(gains, self._days, self._values) for name, gains in self._sources.items()}

    def without_prices(self) -> Estimate:
        """The gain in costs, the penalty and the charge for risk. NaN if the run does not tell prices from risk."""
        if "prices and risk" in self._sources:
            return UNKNOWN
        return estimate(self._gains - self._sources.get("prices", 0.0), self._days)


def _policy_less_baseline(both: np.ndarray) -> np.ndarray:
    return np.asarray(both[0] - both[1])


class OrderSubset(NamedTuple):
    """Some of the test orders, such as one symbol's."""

    label: str
    orders: int
    means: dict[str, float]
    lead: Lead


class Comparison(RunGroup):
    """A group of runs that has been scored on the test days. It takes the arguments of `RunGroup`.

    Attributes:
        leads: The policy's lead over each baseline.
        lead: Its lead over `baseline`, on which the verdict is given.
        pairs: The orders from which that lead is worked out.
        test: Each test order at its mean over the seeds, with the columns ``baseline_*`` and ``net_gain`` added.
        days: The number of test days.
    """

    def __init__(self, name: str, seeds: list[SeedRuns], baseline: str | None) -> None:
        super().__init__(name, seeds, baseline)
        orders, prefix = self.pooled([seed.test for seed in seeds]), f"{self.baseline.name}_"
        pairs = {each: PairedOrders(orders, each.name, self.objective) for each in self.baselines}
        self.leads = {each: pairs[each].lead() for each in self.baselines}
        self.pairs, self.lead = pairs[self.baseline], self.leads[self.baseline]
        of_baseline = {f"baseline_{name}": orders[prefix + name] for name in ORDER_METRICS if prefix + name in orders}
        self.test = orders.assign(**of_baseline, net_gain=orders["score"] - orders[f"{prefix}score"])
        self.days: int = orders["date"].nunique()

    @property
    def has_costs(self) -> bool:
        """Whether trading was charged for."""
        return self.config["simulator"].get("costs") is not None or bool(self.test["cost_bp"].any())

    def standing(self, lead: Lead) -> Standing:
        """How the policy stands against a baseline.

        Without costs nothing is charged for unfilled shares, so a gain that comes with a lower fill rate is no gain.
        """
        if lead.is_equal:
            return "equal"
        if lead.gain.plain.is_gain and (self.has_costs or lead.fill_gain > -LEAST_FILL_GAP):
            return "better"
        return "worse" if lead.gain.plain.is_loss else "unclear"

    def baselines_with(self, standing: Standing) -> list[BaselineEntry]:
        """The baselines against which the policy has this standing."""
        return [baseline for baseline, lead in self.leads.items() if self.standing(lead) == standing]

    def gain_of(self, seed: SeedRuns) -> float:
        """One seed's lead over the baseline."""
        return float((seed.test["score"] - self.test["baseline_score"]).mean())

    def mean(self, figure: str, baseline: BaselineEntry | None = None, by_value: bool = False) -> float:
        """A figure's mean over the test orders, of the policy or of a baseline."""
        values = _column(self.test, f"{baseline.name}_{figure}" if baseline else figure)
        return float(np.average(values, weights=_column(self.test, "value") if by_value else None))

    def _of_every_seed(self, figure: str, baseline: BaselineEntry | None) -> np.ndarray:
        """A figure of each order, of a baseline or else of the policy under each seed, with no mean over the seeds."""
        if baseline:
            return _column(self.test, f"{baseline.name}_{figure}")
        return np.concatenate([_column(seed.test, figure) for seed in self.seeds])

    def tracking_error(self, baseline: BaselineEntry | None = None) -> float:
        """The root mean square of the distance from the market's VWAP, of the policy or of a baseline."""
        return math.sqrt((self._of_every_seed("tracking_bp", baseline) ** 2).mean())

    def incomplete(self, baseline: BaselineEntry | None = None) -> float:
        """The share of the orders of which the policy, or a baseline, left anything unfilled."""
        return float((self._of_every_seed("ffr", baseline) < COMPLETE_FFR).mean())

    @functools.cached_property
    def sides(self) -> list[OrderSubset]:
        """The buys and the sells apart."""
        return self._subsets(self.test["direction"])

    @functools.cached_property
    def symbols(self) -> list[OrderSubset]:
        """Each symbol apart."""
        return self._subsets(self.test["symbol"])

    @functools.cached_property
    def sizes(self) -> list[OrderSubset]:
        """The orders in bands of their size, from the smallest. An older run has not stored sizes."""
        if "size" not in self.test:
            return []
        edges = [f"{100 * edge:g}%" for edge in SIZE_EDGES]
        labels = [f"Up to {edges[0]}", *map(" to ".join, zip(edges, edges[1:])), f"Over {edges[-1]}"]
        bands = np.searchsorted(SIZE_EDGES, self.test["size"].round(9))
        return self._subsets(pd.Series(pd.Categorical.from_codes(bands, labels)))

    def _subsets(self, keys: pd.Series) -> list[OrderSubset]:
        names = [*SUBSET_METRICS, "shortfall_bp", "baseline_shortfall_bp"]
        grouped = self.test[[name for name in names if name in self.test]].groupby(keys, observed=True)
        return [
            OrderSubset(label, len(grouped.indices[label]), means, self.pairs.lead(grouped.indices[label]))
            for label, means in grouped.mean().sort_index().to_dict("index").items()
        ]

    def baseline_table(self) -> pd.DataFrame:
        """Each baseline's figures, and the policy's lead over it."""
        rows = {
            baseline.name: {
                **{figure: self.mean(figure, baseline) for figure in (*SUBSET_METRICS, "score", "penalty_bp")},
                "tracking_error": self.tracking_error(baseline),
                **lead.columns(),
                "standing": self.standing(lead),
                "incomplete": self.incomplete(baseline),
            }
            for baseline, lead in self.leads.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("baseline")

    def row(self) -> dict[str, object]:
        """The group's test figures, as a row of `Report.table`."""
        test = self.test
        row: dict[str, object] = {"orders": len(test), "days": self.days}
        for measure in ("pa", "ffr"):
            row.update(test[[measure, f"twap_{measure}"]].mean())
            differences = (test[measure] - test[f"twap_{measure}"]).to_numpy()
            row.update(_estimate_columns(measure, estimate(differences, pd.factorize(test["date"])[0])))
        gains = pd.Series([(seed.test["pa"] - seed.test["twap_pa"]).mean() for seed in self.seeds])
        row.update(seed_min=gains.min(), seed_max=gains.max(), seed_std=gains.std())
        row.update({figure: self.mean(figure) for figure in ("cost_bp", "net_pa", "score", "penalty_bp")})
        row.update(self.lead.columns(), tracking_error=self.tracking_error(), standing=self.standing(self.lead))
        row.update(_estimate_columns("costs_and_risk", self.pairs.without_prices()), incomplete=self.incomplete())
        return row


def subsets_table(subsets: Sequence[OrderSubset], name: str) -> pd.DataFrame:
    """A row for each subset, in an index of this name."""
    rows = {each.label: {"orders": each.orders, **each.means, **each.lead.columns()} for each in subsets}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(name)
