"""The figures as text, for the terminal and the page alike."""

from __future__ import annotations

import math
from typing import Any, Sequence

from qlib_rl_compat.execution.project.folds import SPLITS
from qlib_rl_compat.execution.reporting.comparison import MEASURES, Comparison
from qlib_rl_compat.execution.reporting.intervals import FEWEST_DAYS, Estimate

SYNTHETIC = "Synthetic data: these bars were made up with a learnable pattern, and say nothing about real markets."
TERMS = (
    "Figures are in basis points (bp, 0.01%). PA is the price advantage over the mean price of an order's bars, "
    "and net PA is after costs. The gain is the policy's net PA less the baseline's."
)
NAMES = {"twap": "TWAP", "vwap": "VWAP", "almgren_chriss": "Almgren-Chriss", "static": "its own average schedule"}
LABELS = {**NAMES, "static": "Static"}

Grid = Sequence[Sequence[str]]
"""A table's headings, then its rows."""


def signed(value: float, digits: int = 2) -> str:
    """A number with its sign, unless it rounds to zero."""
    if not math.isfinite(value):
        return "-"
    return f"{value:+.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def span(low: float, high: float, digits: int = 2) -> str:
    """An interval, or a dash if there is none."""
    return "-" if math.isnan(low) else f"{signed(low, digits)} to {signed(high, digits)}"


def kind_of(found: Estimate) -> str:
    """better, worse or unclear. An interval that reaches 0.00 as printed shows nothing."""
    if math.isnan(found.low) or round(found.low, 2) <= 0 <= round(found.high, 2):
        return "unclear"
    return "better" if found.low > 0 else "worse"


def verdict(each: Comparison) -> tuple[str, str]:
    """`kind_of` the gain, and one sentence."""
    gain, kind, names = each.gain, kind_of(each.gain), [NAMES[name] for name in dict.fromkeys(each.chosen)]
    rival = "TWAP" if len(each.available) == 1 or each.valid is None else f"the best baseline ({' or '.join(names)})"
    costs = "after costs" if each.has_costs else "with no costs charged"
    figure = f"{signed(gain.mean)} bp (95% interval {span(gain.low, gain.high)})"
    if math.isnan(gain.low):
        figure = f"{signed(gain.mean)} bp, with no interval on fewer than {FEWEST_DAYS} test days"
    filled = each.gain_in_ffr.mean
    if not each.has_costs and abs(filled) >= 0.0005:
        # Nothing is charged for unfilled shares then, so a price advantage can be bought with a lower fill rate.
        figure += f", and it fills {abs(100 * filled):.1f} points {'less' if filled < 0 else 'more'} of its orders"
        kind = "unclear" if kind == "better" and filled < 0 else kind
    if kind == "unclear":
        return kind, f"No difference shown between {each.name} and {rival} {costs}: {figure}."
    return kind, f"{each.name} is {kind} than {rival} {costs}: {figure}."


def remarks(each: Comparison) -> list[str]:
    """What a reader of the verdict should also know."""
    found, by_side = [], each.sides["pa"]
    if len(by_side) == 2 and by_side.prod() < 0 and by_side.abs().min() > max(2 * abs(each.figures["pa"]), 0.05):
        found.append(
            f"{each.name} has a PA of {signed(by_side['buy'])} bp on buys and {signed(by_side['sell'])} bp on sells. "
            "Opposite signs point to the market's drift, not to skill."
        )
    if len(by_side) == 1:
        found.append(f"All orders are {by_side.index[0]}s, so a drift of the market on these days can pass for skill.")
    filled, cost, pa, net = (each.test[name] for name in ("ffr", "cost_bp", "pa", "net_pa"))
    if each.has_costs and filled.mean() < 0.995:
        found.append(
            f"{each.name} leaves {1 - filled.mean():.1%} of its orders unfilled, and its net PA includes a penalty of "
            f"{(filled * (pa - cost) - net).mean():.2f} bp for that. Schedules that fill more gain by it."
        )
    if each.valid is not None and len(each.available) == 1:
        found.append(f"{each.name} is compared with TWAP alone: the engine cannot stand for its simulator or its data.")
    unbeaten = [NAMES[name] for name, lead in each.leads.items() if kind_of(lead) != "better"]
    if unbeaten and kind_of(each.gain) == "better":
        found.append(f"On the test days, {each.name} is not shown to be better than {' or '.join(unbeaten)}.")
    return found


def overview(comparisons: Sequence[Comparison]) -> Grid:
    """A row for each config."""
    rows = [["Policy", "Seeds", "Net PA", "Baseline", "Test gain", "95% interval", "Over seeds", "Validation gain"]]
    for each in comparisons:
        gains = [each.gain_of(seed) for seed in each.seeds]
        rows.append(
            [
                each.name,
                str(len(gains)),
                signed(each.figures["net_pa"]),
                ", ".join(LABELS[name] for name in dict.fromkeys(each.chosen)),
                signed(each.gain.mean),
                span(each.gain.low, each.gain.high),
                span(min(gains), max(gains)) if len(gains) > 1 else "-",
                signed(each.valid_gain),
            ]
        )
    return rows


def contenders(each: Comparison) -> Grid:
    """The policy and each baseline, on test days and on validation days."""
    rows = [["Schedule", "PA", "Costs", "Net PA", "Validation net PA", "Filled", "Shortfall", "Policy's gain"]]
    for name in ("", *each.available):
        prefix = f"{name}_" if name else ""
        pa, cost, net, filled = (each.test[prefix + measure].mean() for measure in MEASURES)
        valid = math.nan if each.valid is None else each.valid[f"{prefix}net_pa"].mean()
        shortfall = each.test[f"{prefix}shortfall_bp"].mean() if f"{prefix}shortfall_bp" in each.test else math.nan
        lead = each.leads.get(name)
        gain = "" if lead is None else f"{signed(lead.mean)} ({span(lead.low, lead.high)})".replace(" (-)", "")
        figures = signed(pa), f"{cost:.2f}", signed(net), signed(valid), f"{filled:.1%}", signed(shortfall), gain
        rows.append([LABELS.get(name, each.name), *figures])
    return rows


def sides(each: Comparison) -> Grid:
    """The buys and the sells."""
    rows = [["Side", "Orders", "PA", "Net PA", "Gain", "95% interval", "Shortfall", "Baseline's shortfall"]]
    for side, row in each.sides.iterrows():
        gain = *map(signed, row[["pa", "net_pa", "net_gain"]]), span(row["net_low"], row["net_high"])
        shortfalls = (signed(row.get(name, math.nan)) for name in ("shortfall_bp", "baseline_shortfall_bp"))
        rows.append([f"{side.capitalize()}s", f"{int(row['orders']):,}", *gain, *shortfalls])
    return rows


def worst_orders(each: Comparison, count: int = 5) -> Grid:
    """Those with the lowest net PA."""
    rows = [["Order", "Net PA", "Gain", "Costs", "Filled", "Of the volume"]]
    for row in each.test.nsmallest(count, "net_pa").to_dict("records"):
        order = f"{row['direction'].capitalize()} {row['amount']:,.10g} {row['symbol']} on {row['date']}"
        share = f"{row['participation']:.1%}" if "participation" in row else "-"
        figures = signed(row["net_pa"], 1), signed(row["net_gain"], 1), f"{row['cost_bp']:.1f}", f"{row['ffr']:.0%}"
        rows.append([order, *figures, share])
    return rows


def periods(each: Comparison, manifest: dict[str, Any]) -> Grid:
    """The days of each window."""
    rows = [["Window", "Training", "Validation", "Test", "Baseline"]]
    for number, (result, chosen) in enumerate(zip(each.seeds[0].windows, each.chosen), 1):
        spans = ("{first} to {last}".format(**result.period(split, manifest)) for split in SPLITS)
        rows.append([str(number), *spans, LABELS[chosen]])
    return rows if len(rows) > 2 else [row[1:-1] for row in rows]


def seeds(each: Comparison) -> Grid:
    """How each seed's training went, window by window."""
    rows = [["Seed", "Iterations", "Best at", "Validation net PA", "Test net PA", "Test gain", "Filled"]]
    for seed in each.seeds:
        records = [result.record for result in seed.windows]
        rows.append(
            [
                f"{seed.number}{', best in validation' * (seed is each.best_seed and len(each.seeds) > 1)}",
                ", ".join(f"{len(r['history'])}{' (stopped early)' * r['stopped_early']}" for r in records),
                ", ".join(str(record["best"]["iteration"]) for record in records),
                *map(signed, (seed.valid_score, seed.test["net_pa"].mean(), each.gain_of(seed))),
                f"{seed.test['ffr'].mean():.1%}",
            ]
        )
    return rows


def as_text(grid: Grid) -> list[str]:
    """The lines of a table for the terminal."""
    first, *widths = (max(map(len, column)) for column in zip(*grid))
    return ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in grid]
