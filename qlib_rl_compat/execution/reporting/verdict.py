"""The verdict on a config, and what its reader should also know."""

from __future__ import annotations

import math
from typing import Iterator, Sequence

from qlib_rl_compat.engine.statistics import FEWEST_DAYS, NOISE_BP, Estimate
from qlib_rl_compat.execution.market.errors import counted
from qlib_rl_compat.execution.reporting.comparison import LEAST_FILL_GAP, Comparison
from qlib_rl_compat.execution.reporting.conditions import OBJECTIVES
from qlib_rl_compat.execution.reporting.groups import BaselineEntry
from qlib_rl_compat.execution.reporting.text import capital, digits_for, listed, mean_and_interval, plain, signed

LEAST_DRIFT_BP = 0.05
NOTABLE_UNFILLED = 0.005
NOTABLE_PENALTY_SHARE = 0.1


def verdict(each: Comparison) -> str:
    """The headline, and then the other baselines."""
    return f"{headline(each)} {sequel(each)}".rstrip()


def headline(each: Comparison) -> str:
    """One sentence on the baseline that matters. It is fixed beforehand, so that its interval holds."""
    standing, rival = each.standing(each.lead), each.baseline.label
    is_free = each.objective == "cost" and not each.has_costs
    objective = "with no costs charged" if is_free else OBJECTIVES[each.objective].phrase
    if standing == "equal":
        return f"No difference: {each.name} equals {rival} {objective}."
    if standing == "unclear":
        return f"No difference shown between {each.name} and {rival} {objective}: {_gain(each)}."
    return f"{each.name} is {standing} than {rival} {objective}: {_gain(each)}."


def _with_interval(found: Estimate) -> str:
    mean, interval = mean_and_interval(found)
    if math.isnan(found.low):
        return f"{mean} bp, with no interval on fewer than {FEWEST_DAYS} test days"
    return f"{mean} bp (95% interval {interval})"


def _gain(each: Comparison) -> str:
    text, filled = _with_interval(each.lead.gain.plain), each.lead.fill_gain
    if not each.has_costs and abs(filled) >= LEAST_FILL_GAP:
        text += f", and it fills {abs(100 * filled):.1f} points {'less' if filled < 0 else 'more'} of its orders"
    return text


def sequel(each: Comparison) -> str:
    """The gain in costs and risk, whether training changed the policy, and its standing against other baselines."""
    return " ".join([*_costs_and_risk(each), *_kept_start(each), *_other_baselines(each)])


def _costs_and_risk(each: Comparison) -> Iterator[str]:
    """Unless each order has a mirror image, the luck of prices drowns this gain. A tracking score has no such luck."""
    found = each.pairs.without_prices()
    if each.has_costs and each.objective != "tracking" and not each.lead.is_equal and math.isfinite(found.mean):
        finding = "it is better" if found.is_gain else "it is worse" if found.is_loss else "no difference is shown"
        yield f"In costs and risk alone, without what prices gave, {finding}: {_with_interval(found)}."


def _kept_start(each: Comparison) -> Iterator[str]:
    kept = [result for result in each.results if result.record.get("best", {}).get("iteration") == 0]
    if kept:
        runs = f" in {len(kept)} of {len(each.results)} runs" if len(kept) < len(each.results) else ""
        first = each.baselines[0]
        tables = [result.test for result in kept if result.test is not None]
        is_first = all((test["score"] - test[f"{first.name}_score"]).abs().mean() <= NOISE_BP for test in tables)
        start = f"its {first.label} start" if is_first else "its starting policy"
        yield f"It kept {start}{runs}, as training showed no gain beyond noise on the validation days."


def _other_baselines(each: Comparison) -> Iterator[str]:
    def labels(baselines: Sequence[BaselineEntry]) -> list[str]:
        return [baseline.label for baseline in baselines if baseline != each.baseline]

    if len(each.those("better")) == len(each.baselines) > 1:
        yield f"It is better than all {len(each.baselines)} baselines."
        return
    if beaten := labels(each.those("better")):
        yield f"It {'also beats' if each.standing(each.lead) == 'better' else 'beats'} {listed(beaten)}."
    if stronger := labels(each.those("worse")):
        yield f"It loses to {listed(stronger)}."
    if equal := labels(each.those("equal")):
        yield f"It equals {listed(equal)}."
    if each.days >= FEWEST_DAYS and (close := labels(each.those("unclear"))):
        yield f"{capital(listed(close))} {'match' if close[1:] else 'matches'} it, as far as these days can show."


def remarks(each: Comparison) -> list[str]:
    """What could mislead a reader of the verdict."""
    return [*_on_drift(each), *_on_penalty(each), *_on_incomplete(each), *_on_weights(each)]


def _on_drift(each: Comparison) -> Iterator[str]:
    if each.lead.is_equal or each.objective == "tracking":
        return
    if len(each.sides) == 1:
        yield f"All orders are {each.sides[0].label}s, so a drift of the market on these days can pass for skill."
        return
    buys, sells = (side.lead.gain.plain.mean for side in each.sides)
    if buys * sells < 0 and min(abs(buys), abs(sells)) > max(2 * abs(each.lead.gain.plain.mean), LEAST_DRIFT_BP):
        yield (
            f"{each.name} gains {signed(buys)} bp on buys and {signed(sells)} bp on sells. "
            "The gap between them points to the market's drift, not to skill."
        )


def _on_penalty(each: Comparison) -> Iterator[str]:
    gain, avoided, unfilled = each.lead.gain.plain.mean, each.lead.avoided_penalty, 1 - each.mean("ffr")
    if gain > NOISE_BP and avoided > NOTABLE_PENALTY_SHARE * gain:
        digits = digits_for(gain)
        yield (
            f"Of the {plain(gain, digits)} bp that {each.name} gains, {plain(avoided, digits)} bp is avoided penalty "
            "for unfilled shares. That is a charge of the cost model, and not money paid."
        )
    if each.has_costs and unfilled > NOTABLE_UNFILLED:
        yield (
            f"{each.name} leaves {unfilled:.1%} of an order unfilled on average, and is charged a penalty of "
            f"{plain(each.mean('penalty_bp'))} bp for that. Schedules that fill more gain by it."
        )


def _on_incomplete(each: Comparison) -> Iterator[str]:
    own, theirs = each.incomplete(), each.incomplete(each.baseline)
    if own > theirs + NOTABLE_UNFILLED:
        yield f"{each.name} leaves {own:.1%} of the orders incomplete, against {theirs:.1%} for {each.baseline.label}."


def _on_weights(each: Comparison) -> Iterator[str]:
    gain = each.lead.gain
    means = gain.plain.mean, gain.weighted.mean
    if min(means) < -NOISE_BP and max(means) > NOISE_BP:
        mean, interval = mean_and_interval(gain.weighted, digits_for(gain.weighted.mean))
        within = f" (95% interval {interval})" if each.days >= FEWEST_DAYS else ""
        yield f"Weighted by order value, the gain of {each.name} has the other sign: {mean} bp{within}."


def on_symbols(each: Comparison) -> str:
    """How widely the gain is spread."""
    gains = [part.lead.gain.plain.mean for part in each.symbols]
    ahead, behind = sum(gain > NOISE_BP for gain in gains), sum(gain < -NOISE_BP for gain in gains)
    return (
        f"The policy is ahead of {each.baseline.label} on {ahead:,} of {counted(len(gains), 'symbol')}, and behind on "
        f"{behind:,}. Among many symbols, some stand out by luck alone."
    )
