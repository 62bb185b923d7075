"""The report's tables as cells of text, for the terminal and the page alike."""

from __future__ import annotations

import math
from typing import Dict, Iterator, List, NamedTuple, Sequence

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.project.store.runs import SPLITS
from qlib_rl_compat.execution.reporting import conditions
from qlib_rl_compat.execution.reporting.comparison import Comparison, Gain, OrderSubset
from qlib_rl_compat.execution.reporting.groups import BaselineEntry, RunGroup
from qlib_rl_compat.execution.reporting.text import (
    NO_FIGURE,
    capital,
    decimals_for,
    mean_and_interval,
    money,
    percent,
    plain,
    signed,
    span,
)

TextTable = List[List[str]]
"""A table's headings, then its rows."""
Row = Dict[str, str]
"""Cells by their headings."""

FEW_SETTINGS = 3
LONGEST_VALUE = 32
SOURCES = {
    "prices": "Prices",
    "prices and risk": "Prices and risk",
    "distance": "Distance from the market's VWAP",
    "risk": "Charge for risk",
    "charges": "Fees, spread and impact",
    "penalty": "Avoided penalty",
}


def _text_table(rows: Sequence[Row]) -> TextTable:
    """The rows under their headings. A column with no figure is left out, as where an older run stored none."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    filled = [heading for heading in headings if any(row.get(heading, NO_FIGURE) != NO_FIGURE for row in rows)]
    return [filled, *([row.get(heading, NO_FIGURE) for heading in filled] for row in rows)]


def decimals_of(comparison: Comparison) -> int:
    """The decimals in which the policy's gain shows."""
    return decimals_for(*comparison.lead.gain.plain)


def _share_heading(comparison: Comparison) -> str:
    return f"Share of {conditions.OBJECTIVE_WORDING[comparison.objective].loss}"


def _money(comparison: Comparison, gain: Gain) -> str:
    """The gain in money. Under tracking there is none: a smaller distance from a price is not money earned."""
    return NO_FIGURE if comparison.objective == "tracking" else money(gain.money)


def overview(groups: Sequence[RunGroup]) -> list[TextTable]:
    """A row for each config, with the settings in which they differ. Many settings get a table of their own."""
    rows = [_summary(group) for group in groups]
    settings = {key: list(map(_setting, values)) for key, values in conditions.differing_settings(groups).items()}
    if len(settings) > max(FEW_SETTINGS, len(groups)):
        headings = ["Settings that differ", *(group.name for group in groups)]
        return [_text_table(rows), [headings, *([key, *values] for key, values in settings.items())]]
    for key, values in settings.items():
        for row, value in zip(rows, values):
            row[key] = value
    return [_text_table(rows)]


def _summary(group: RunGroup) -> Row:
    row = {"Policy": group.name, "Objective": group.objective, "Seeds": str(len(group.seeds))}
    row["Baseline"] = capital(group.baseline.label)
    if isinstance(group, Comparison) and group.lead.is_equal:
        row.update({"Test gain": "equal", "95% interval": NO_FIGURE, "As a share": NO_FIGURE, "Over seeds": NO_FIGURE})
    elif isinstance(group, Comparison):
        gains = [group.gain_of(seed) for seed in group.seeds]
        row["Test gain"], row["95% interval"] = mean_and_interval(group.lead.gain.plain)
        row["As a share"] = percent(group.lead.share)
        row["Over seeds"] = span(min(gains), max(gains), decimals_of(group)) if len(gains) > 1 else NO_FIGURE
    row["Validation gain"] = signed(group.valid_gain, decimals_for(group.valid_gain))
    if isinstance(group, Comparison):
        row["Incomplete"] = f"{group.incomplete():.1%}"
    return row


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return counted(len(value), "symbol")
    if isinstance(value, float):
        return f"{value:g}"
    text = NO_FIGURE if value is None else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 3]}..."


def as_text(grid: TextTable) -> str:
    """The table for a terminal, with the first column aligned to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*grid))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in grid)


def costs_by_symbol(group: RunGroup) -> TextTable:
    """A row for each set of costs that some symbols have."""
    headings = [f"{heading}, bp" for heading in conditions.SYMBOL_COSTS.values()]
    rows = [
        [some(symbols, len(symbols)), *map(conditions.exact, costs)]
        for costs, symbols in conditions.costs_by_symbol(group).items()
    ]
    return [["Symbols", *headings], *rows]


class Tile(NamedTuple):
    """A figure that the page shows large."""

    label: str
    figure: str
    detail: str


def tiles(comparison: Comparison) -> list[Tile]:
    """The gain in the terms that a desk asks for, as far as the run has stored them."""
    return [tile for tile in _tiles(comparison) if tile.figure not in (NO_FIGURE, f"{NO_FIGURE} bp")]


def _tiles(comparison: Comparison) -> Iterator[Tile]:
    def with_interval(label: str, is_weighted: bool) -> Tile:
        found = lead.gain.weighted if is_weighted else lead.gain.plain
        mean, interval = mean_and_interval(found)
        return Tile(
            label, f"{mean} bp", "Too few days for an interval" if interval == NO_FIGURE else f"95%: {interval}"
        )

    lead, digits = comparison.lead, decimals_of(comparison)
    yield with_interval("Gain per order", is_weighted=False)
    yield Tile(_share_heading(comparison), percent(lead.share), f"The baseline's is {plain(lead.loss, digits)} bp")
    yield with_interval("Weighted by order value", is_weighted=True)
    if comparison.objective == "tracking":
        theirs = f"The baseline's is {plain(comparison.tracking_error(comparison.baseline))} bp"
        yield Tile("Tracking error (RMS)", f"{plain(comparison.tracking_error())} bp", theirs)
    elif math.isfinite(lead.gain.money):
        yield Tile("In money", money(lead.gain.money), f"Of {comparison.test['value'].sum():,.0f} ordered")
    if comparison.has_costs:
        unfilled = f"{1 - comparison.mean('ffr'):.2%} stays unfilled"
        yield Tile("Of it, avoided penalty", f"{signed(lead.avoided_penalty, digits)} bp", unfilled)


def main_table(groups: Sequence[RunGroup]) -> TextTable:
    """The one table of the terminal and the notebook: a lone config against its baselines, or a row for each config."""
    first, *others = groups
    if others or not isinstance(first, Comparison):
        return overview(groups)[0]
    rows = []
    for baseline in (None, *first.baselines):
        figures = _schedule_row(first, baseline)
        row = {heading: figures[heading] for heading in ("Schedule", "Score", "Costs", "Filled", "Incomplete")}
        if baseline is not None:
            lead = first.leads[baseline]
            row["The policy is"] = first.standing(lead)
            if not lead.is_equal:
                row["Its gain"], row["95% interval"] = mean_and_interval(lead.gain.plain, decimals_of(first))
        rows.append(row)
    return _text_table(rows)


def leads(comparison: Comparison) -> TextTable:
    """What the policy's gain over each baseline comes to. A baseline that it equals has no row."""
    rows = [
        {
            "Over": capital(baseline.label),
            _share_heading(comparison): percent(lead.share),
            "By value": signed(lead.gain.weighted.mean, decimals_of(comparison)),
            "In money": _money(comparison, lead.gain),
        }
        for baseline, lead in comparison.leads.items()
        if not lead.is_equal
    ]
    return _text_table(rows)


def policy_and_baselines(comparison: Comparison) -> TextTable:
    """The figures of the policy and of each baseline."""
    return _text_table([_schedule_row(comparison, baseline) for baseline in (None, *comparison.baselines)])


def _schedule_row(comparison: Comparison, baseline: BaselineEntry | None) -> Row:
    digits = decimals_of(comparison)
    return {
        "Schedule": capital(baseline.label) if baseline else comparison.name,
        "Score": signed(comparison.mean("score", baseline), digits),
        "By value": signed(comparison.mean("score", baseline, by_value=True), digits),
        "PA": signed(comparison.mean("pa", baseline), digits),
        "Costs": plain(comparison.mean("cost_bp", baseline), digits),
        "Penalty": plain(comparison.mean("penalty_bp", baseline), digits),
        "Filled": f"{comparison.mean('ffr', baseline):.1%}",
        "Incomplete": f"{comparison.incomplete(baseline):.1%}",
        "Shortfall": signed(comparison.mean("shortfall_bp", baseline)),
        "Tracking error": plain(comparison.tracking_error(baseline)),
    }


def sources(comparison: Comparison) -> TextTable:
    """Where the gain comes from."""
    parts, rows = comparison.pairs.sources(), []
    gains = {label: parts[name] for name, label in SOURCES.items() if name in parts}
    for label, gain in {**gains, "Whole gain": comparison.lead.gain}.items():
        row = {"Source": label}
        row["Per order"], row["95% interval"] = mean_and_interval(gain.plain, decimals_of(comparison))
        row["By value"], row["Its 95% interval"] = mean_and_interval(gain.weighted, decimals_of(comparison))
        rows.append({**row, "In money": _money(comparison, gain)})
    return _text_table(rows)


def breakdown(comparison: Comparison, heading: str, subsets: Sequence[OrderSubset]) -> TextTable:
    """The gain on each subset of the orders. `heading` is that of the column of their labels."""
    rows, digits = [], decimals_of(comparison)
    for subset in subsets:
        lead, row = subset.lead, {heading: subset.label, "Orders": f"{subset.orders:,}"}
        row[f"Baseline's {conditions.OBJECTIVE_WORDING[comparison.objective].loss}"] = plain(lead.loss, digits)
        row["Gain"], row["95% interval"] = mean_and_interval(lead.gain.plain, digits)
        row[_share_heading(comparison)] = percent(lead.share)
        row["Avoided penalty"] = signed(lead.avoided_penalty, digits)
        row["By value"] = signed(lead.gain.weighted.mean, digits)
        rows.append({**row, "In money": _money(comparison, lead.gain)})
    return _text_table(rows)


def symbols(comparison: Comparison, most: int) -> TextTable:
    """The symbols from the highest gain to the lowest. Of many, only `most`: those at the two ends."""
    ranked = sorted(comparison.symbols, key=lambda subset: -subset.lead.gain.plain.mean)
    if len(ranked) <= most + 1:
        return breakdown(comparison, "Symbol", ranked)
    half = most // 2
    grid = breakdown(comparison, "Symbol", ranked[:half] + ranked[-half:])
    grid.insert(1 + half, [f"{len(ranked) - 2 * half:,} more", *[""] * (len(grid[0]) - 1)])
    return grid


def worst_orders(comparison: Comparison, count: int = 5) -> TextTable:
    """The test orders with the lowest score."""
    return _text_table(
        [
            {
                "Order": f"{row['direction'].capitalize()} {row['amount']:,.10g} {row['symbol']} on {row['date']}",
                "Score": signed(row["score"], 1),
                "Gain": signed(row["net_gain"], 1),
                "Costs": plain(row["cost_bp"], 1),
                "Filled": f"{row['ffr']:.0%}",
                "Of the volume": f"{row['participation']:.1%}" if "participation" in row else NO_FIGURE,
            }
            for row in comparison.test.nsmallest(count, "score").to_dict("records")
        ]
    )


def periods(comparison: Comparison) -> TextTable:
    """The days of each window."""
    rows, windows = [], comparison.seeds[0].windows
    for number, result in enumerate(windows, 1):
        spans = ("{first} to {last}".format(**result.record["splits"][split]) for split in SPLITS)
        row = {"Window": str(number) if len(windows) > 1 else NO_FIGURE}
        rows.append({**row, **dict(zip(("Training", "Validation", "Test"), spans))})
    return _text_table(rows)


def seeds(comparison: Comparison) -> TextTable:
    """How each seed's training went, window by window."""
    rows, digits = [], decimals_of(comparison)
    best = comparison.best_seed if len(comparison.seeds) > 1 else None
    for seed in comparison.seeds:
        records = [result.record for result in seed.windows]
        lengths = [
            f"{record['history'][-1]['iteration']}{' (stopped early)' if record['stopped_early'] else ''}"
            for record in records
        ]
        rows.append(
            {
                "Seed": f"{seed.number}, best in validation" if seed is best else str(seed.number),
                "Iterations": ", ".join(lengths),
                "Kept": ", ".join(str(record["best"]["iteration"] or "the start") for record in records),
                "Validation score": signed(seed.valid_score, digits),
                "Test score": signed(seed.test["score"].mean(), digits),
                "Test gain": signed(comparison.gain_of(seed), digits),
                "Filled": f"{seed.test['ffr'].mean():.1%}",
            }
        )
    return _text_table(rows)
