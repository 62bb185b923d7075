"""The verdict on a config, and what its reader should also know."""

from __future__ import annotations

import math
from typing import Iterator, Sequence

from qlib_rl_compat.engine.statistics import FEWEST_DAYS, NOISE_BP, Estimate
from qlib_rl_compat.execution.market.errors import counted
from qlib_rl_compat.execution.reporting.comparison import LEAST_FILL_GAP, Comparison
from qlib_rl_compat.execution.reporting.conditions import OBJECTIVE_WORDING
from qlib_rl_compat.execution.reporting.groups import BaselineEntry
from qlib_rl_compat.execution.reporting.text import capital, decimals_for, listed, mean_and_interval, plain, signed

LEAST_DRIFT_BP = 0.05
NOTABLE_UNFILLED = 0.005
NOTABLE_PENALTY_SHARE = 0.1


def verdict(comparison: Comparison) -> str:
    """The verdict on one config: its `headline`, then the `supporting_sentences`."""
    return f"{headline(comparison)} {supporting_sentences(comparison)}".rstrip()


def headline(comparison: Comparison) -> str:
    """One sentence on the baseline that matters. It is fixed beforehand, so that its interval holds."""
    standing, baseline = comparison.standing(comparison.lead), comparison.baseline.label
    is_free = comparison.objective == "cost" and not comparison.has_costs
    objective = "with no costs charged" if is_free else OBJECTIVE_WORDING[comparison.objective].phrase
    if standing == "equal":
        return f"No difference: {comparison.name} equals {baseline} {objective}."
    if standing == "unclear":
        return f"No difference shown between {comparison.name} and {baseline} {objective}: {_gain(comparison)}."
    return f"{comparison.name} is {standing} than {baseline} {objective}: {_gain(comparison)}."


def _with_interval(found: Estimate) -> str:
    mean, interval = mean_and_interval(found)
    if math.isnan(found.low):
        return f"{mean} bp, with no interval on fewer than {FEWEST_DAYS} test days"
    return f"{mean} bp (95% interval {interval})"


def _gain(comparison: Comparison) -> str:
    text, filled = _with_interval(comparison.lead.gain.plain), comparison.lead.fill_gain
    if not comparison.has_costs and abs(filled) >= LEAST_FILL_GAP:
        text += f", and it fills {abs(100 * filled):.1f} points {'less' if filled < 0 else 'more'} of its orders"
    return text


def supporting_sentences(comparison: Comparison) -> str:
    """The gain in costs and risk, whether training changed the policy, and its standing against other baselines."""
    return " ".join([*_costs_and_risk(comparison), *_kept_start(comparison), *_other_baselines(comparison)])


def _costs_and_risk(comparison: Comparison) -> Iterator[str]:
    """A sentence on the gain in costs and risk alone.

    Unless each buy has a matching sell, the luck of prices drowns this gain. A tracking score has no such luck.
    """
    found = comparison.pairs.without_prices()
    if (
        comparison.has_costs
        and comparison.objective != "tracking"
        and not comparison.lead.is_equal
        and math.isfinite(found.mean)
    ):
        finding = "it is better" if found.is_gain else "it is worse" if found.is_loss else "no difference is shown"
        yield f"In costs and risk alone, without what prices gave, {finding}: {_with_interval(found)}."


def _kept_start(comparison: Comparison) -> Iterator[str]:
    """A sentence on the runs in which no checkpoint beat the starting policy, if there are any."""
    kept = [result for result in comparison.results if result.record.get("best", {}).get("iteration") == 0]
    if kept:
        runs = f" in {len(kept)} of {len(comparison.results)} runs" if len(kept) < len(comparison.results) else ""
        first = comparison.baselines[0]
        tables = [result.test for result in kept if result.test is not None]
        is_first = all((test["score"] - test[f"{first.name}_score"]).abs().mean() <= NOISE_BP for test in tables)
        start = f"its {first.label} start" if is_first else "its starting policy"
        yield f"It kept {start}{runs}, as training showed no gain beyond noise on the validation days."


def _other_baselines(comparison: Comparison) -> Iterator[str]:
    def labels(baselines: Sequence[BaselineEntry]) -> list[str]:
        return [baseline.label for baseline in baselines if baseline != comparison.baseline]

    if len(comparison.baselines_with("better")) == len(comparison.baselines) > 1:
        yield f"It is better than all {len(comparison.baselines)} baselines."
        return
    if beaten := labels(comparison.baselines_with("better")):
        yield f"It {'also beats' if comparison.standing(comparison.lead) == 'better' else 'beats'} {listed(beaten)}."
    if stronger := labels(comparison.baselines_with("worse")):
        yield f"It loses to {listed(stronger)}."
    if equal := labels(comparison.baselines_with("equal")):
        yield f"It equals {listed(equal)}."
    if comparison.days >= FEWEST_DAYS and (close := labels(comparison.baselines_with("unclear"))):
        yield f"{capital(listed(close))} {'match' if close[1:] else 'matches'} it, as far as these days can show."


def remarks(comparison: Comparison) -> list[str]:
    """What could mislead a reader of the verdict."""
    return [*_on_drift(comparison), *_on_penalty(comparison), *_on_incomplete(comparison), *_on_weights(comparison)]


def _on_drift(comparison: Comparison) -> Iterator[str]:
    if comparison.lead.is_equal or comparison.objective == "tracking":
        return
    if len(comparison.sides) == 1:
        yield f"All orders are {comparison.sides[0].label}s, so a drift of the market on these days can pass for skill."
        return
    buys, sells = (side.lead.gain.plain.mean for side in comparison.sides)
    if buys * sells < 0 and min(abs(buys), abs(sells)) > max(2 * abs(comparison.lead.gain.plain.mean), LEAST_DRIFT_BP):
        yield (
            f"{comparison.name} gains {signed(buys)} bp on buys and {signed(sells)} bp on sells. "
            "The gap between them points to the market's drift, not to skill."
        )


def _on_penalty(comparison: Comparison) -> Iterator[str]:
    gain, avoided, unfilled = (
        comparison.lead.gain.plain.mean,
        comparison.lead.avoided_penalty,
        1 - comparison.mean("ffr"),
    )
    if gain > NOISE_BP and avoided > NOTABLE_PENALTY_SHARE * gain:
        digits = decimals_for(gain)
        yield (
            f"Of the {plain(gain, digits)} bp that {comparison.name} gains, {plain(avoided, digits)} bp is avoided "
            "penalty for unfilled shares. That is a charge of the cost model, and not money paid."
        )
    if comparison.has_costs and unfilled > NOTABLE_UNFILLED:
        yield (
            f"{comparison.name} leaves {unfilled:.1%} of an order unfilled on average, and is charged a penalty of "
            f"{plain(comparison.mean('penalty_bp'))} bp for that. Schedules that fill more gain by it."
        )


def _on_incomplete(comparison: Comparison) -> Iterator[str]:
    own, theirs = comparison.incomplete(), comparison.incomplete(comparison.baseline)
    if own > theirs + NOTABLE_UNFILLED:
        name, baseline = comparison.name, comparison.baseline.label
        yield f"{name} leaves {own:.1%} of the orders incomplete, against {theirs:.1%} for {baseline}."


def _on_weights(comparison: Comparison) -> Iterator[str]:
    gain = comparison.lead.gain
    means = gain.plain.mean, gain.weighted.mean
    if min(means) < -NOISE_BP and max(means) > NOISE_BP:
        mean, interval = mean_and_interval(gain.weighted, decimals_for(gain.weighted.mean))
        within = f" (95% interval {interval})" if comparison.days >= FEWEST_DAYS else ""
        yield f"Weighted by order value, the gain of {comparison.name} has the other sign: {mean} bp{within}."


def on_symbols(comparison: Comparison) -> str:
    """How widely the gain is spread."""
    gains = [symbol.lead.gain.plain.mean for symbol in comparison.symbols]
    ahead = sum(gain > NOISE_BP for gain in gains)
    behind = sum(gain < -NOISE_BP for gain in gains)
    return (
        f"The policy is ahead of {comparison.baseline.label} on {ahead:,} of {counted(len(gains), 'symbol')}, "
        f"and behind on {behind:,}. Among many symbols, some stand out by luck alone."
    )
