"""The report's tables as cells of text, for the terminal and the page alike."""

from __future__ import annotations

import math
from typing import Dict, Iterator, List, NamedTuple, Sequence

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.project.store.runs import SPLITS
from qlib_rl_compat.execution.reporting import conditions
from qlib_rl_compat.execution.reporting.comparison import Comparison, Gain, Part
from qlib_rl_compat.execution.reporting.groups import BaselineEntry, Group
from qlib_rl_compat.execution.reporting.text import (
    ABSENT,
    capital,
    digits_for,
    mean_and_interval,
    money,
    percent,
    plain,
    signed,
    span,
)

Grid = List[List[str]]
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


def _grid(rows: Sequence[Row]) -> Grid:
    """A column is left out if it has no figure, as where an older run has not stored it."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    filled = [heading for heading in headings if any(row.get(heading, ABSENT) != ABSENT for row in rows)]
    return [filled, *([row.get(heading, ABSENT) for heading in filled] for row in rows)]


def digits_of(each: Comparison) -> int:
    """The decimals in which the policy's gain shows."""
    return digits_for(*each.lead.gain.plain)


def _share_heading(each: Comparison) -> str:
    return f"Share of {conditions.OBJECTIVES[each.objective].loss}"


def _money(each: Comparison, gain: Gain) -> str:
    """A smaller distance from a price is not money earned."""
    return ABSENT if each.objective == "tracking" else money(gain.money)


def overview(groups: Sequence[Group]) -> list[Grid]:
    """A row for each config, with the settings in which they differ. Many settings get a table of their own."""
    rows = [_summary(group) for group in groups]
    settings = {key: list(map(_setting, values)) for key, values in conditions.differing_settings(groups).items()}
    if len(settings) > max(FEW_SETTINGS, len(groups)):
        headings = ["Settings that differ", *(group.name for group in groups)]
        return [_grid(rows), [headings, *([key, *values] for key, values in settings.items())]]
    for key, values in settings.items():
        for row, value in zip(rows, values):
            row[key] = value
    return [_grid(rows)]


def _summary(group: Group) -> Row:
    row = {"Policy": group.name, "Objective": group.objective, "Seeds": str(len(group.seeds))}
    row["Baseline"] = capital(group.baseline.label)
    if isinstance(group, Comparison) and group.lead.is_equal:
        row.update({"Test gain": "equal", "95% interval": ABSENT, "As a share": ABSENT, "Over seeds": ABSENT})
    elif isinstance(group, Comparison):
        gains = [group.gain_of(seed) for seed in group.seeds]
        row["Test gain"], row["95% interval"] = mean_and_interval(group.lead.gain.plain)
        row["As a share"] = percent(group.lead.share)
        row["Over seeds"] = span(min(gains), max(gains), digits_of(group)) if len(gains) > 1 else ABSENT
    row["Validation gain"] = signed(group.valid_gain, digits_for(group.valid_gain))
    if isinstance(group, Comparison):
        row["Incomplete"] = f"{group.incomplete():.1%}"
    return row


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return counted(len(value), "symbol")
    if isinstance(value, float):
        return f"{value:g}"
    text = ABSENT if value is None else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 3]}..."


def as_text(grid: Grid) -> str:
    """For a terminal: the first column to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*grid))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in grid)


def costs_by_symbol(group: Group) -> Grid:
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


def tiles(each: Comparison) -> list[Tile]:
    """The gain in the terms that a desk asks for, as far as the run has stored them."""
    return [tile for tile in _tiles(each) if tile.figure not in (ABSENT, f"{ABSENT} bp")]


def _tiles(each: Comparison) -> Iterator[Tile]:
    def with_interval(label: str, is_weighted: bool) -> Tile:
        found = lead.gain.weighted if is_weighted else lead.gain.plain
        mean, interval = mean_and_interval(found)
        return Tile(label, f"{mean} bp", "Too few days for an interval" if interval == ABSENT else f"95%: {interval}")

    lead, digits = each.lead, digits_of(each)
    yield with_interval("Gain per order", is_weighted=False)
    yield Tile(_share_heading(each), percent(lead.share), f"The baseline's is {plain(lead.loss, digits)} bp")
    yield with_interval("Weighted by order value", is_weighted=True)
    if each.objective == "tracking":
        theirs = f"The baseline's is {plain(each.tracking_error(each.baseline))} bp"
        yield Tile("Tracking error (RMS)", f"{plain(each.tracking_error())} bp", theirs)
    elif math.isfinite(lead.gain.money):
        yield Tile("In money", money(lead.gain.money), f"Of {each.test['value'].sum():,.0f} ordered")
    if each.has_costs:
        unfilled = f"{1 - each.mean('ffr'):.2%} stays unfilled"
        yield Tile("Of it, avoided penalty", f"{signed(lead.avoided_penalty, digits)} bp", unfilled)


def main_table(groups: Sequence[Group]) -> Grid:
    """The one table of the terminal and the notebook: a lone config against its baselines, or a row for each config."""
    first, *others = groups
    if others or not isinstance(first, Comparison):
        return overview(groups)[0]
    rows = []
    for baseline in (None, *first.baselines):
        figures = _contender(first, baseline)
        row = {heading: figures[heading] for heading in ("Schedule", "Score", "Costs", "Filled", "Incomplete")}
        if baseline is not None:
            lead = first.leads[baseline]
            row["The policy is"] = first.standing(lead)
            if not lead.is_equal:
                row["Its gain"], row["95% interval"] = mean_and_interval(lead.gain.plain, digits_of(first))
        rows.append(row)
    return _grid(rows)


def leads(each: Comparison) -> Grid:
    """What the policy's gain over each baseline comes to. A baseline that it equals has no row."""
    rows = [
        {
            "Over": capital(baseline.label),
            _share_heading(each): percent(lead.share),
            "By value": signed(lead.gain.weighted.mean, digits_of(each)),
            "In money": _money(each, lead.gain),
        }
        for baseline, lead in each.leads.items()
        if not lead.is_equal
    ]
    return _grid(rows)


def contenders(each: Comparison) -> Grid:
    """The figures of the policy and of each baseline."""
    return _grid([_contender(each, baseline) for baseline in (None, *each.baselines)])


def _contender(each: Comparison, baseline: BaselineEntry | None) -> Row:
    digits = digits_of(each)
    return {
        "Schedule": capital(baseline.label) if baseline else each.name,
        "Score": signed(each.mean("score", baseline), digits),
        "By value": signed(each.mean("score", baseline, by_value=True), digits),
        "PA": signed(each.mean("pa", baseline), digits),
        "Costs": plain(each.mean("cost_bp", baseline), digits),
        "Penalty": plain(each.mean("penalty_bp", baseline), digits),
        "Filled": f"{each.mean('ffr', baseline):.1%}",
        "Incomplete": f"{each.incomplete(baseline):.1%}",
        "Shortfall": signed(each.mean("shortfall_bp", baseline)),
        "Tracking error": plain(each.tracking_error(baseline)),
    }


def sources(each: Comparison) -> Grid:
    """Where the gain comes from."""
    parts, rows = each.pairs.parts(), []
    gains = {label: parts[name] for name, label in SOURCES.items() if name in parts}
    for label, gain in {**gains, "Whole gain": each.lead.gain}.items():
        row = {"Source": label}
        row["Per order"], row["95% interval"] = mean_and_interval(gain.plain, digits_of(each))
        row["By value"], row["Its 95% interval"] = mean_and_interval(gain.weighted, digits_of(each))
        rows.append({**row, "In money": _money(each, gain)})
    return _grid(rows)


def breakdown(each: Comparison, heading: str, parts: Sequence[Part]) -> Grid:
    """The gain on some kinds of order."""
    rows, digits = [], digits_of(each)
    for part in parts:
        lead, row = part.lead, {heading: part.label, "Orders": f"{part.orders:,}"}
        row[f"Baseline's {conditions.OBJECTIVES[each.objective].loss}"] = plain(lead.loss, digits)
        row["Gain"], row["95% interval"] = mean_and_interval(lead.gain.plain, digits)
        row[_share_heading(each)] = percent(lead.share)
        row["Avoided penalty"] = signed(lead.avoided_penalty, digits)
        row["By value"] = signed(lead.gain.weighted.mean, digits)
        rows.append({**row, "In money": _money(each, lead.gain)})
    return _grid(rows)


def symbols(each: Comparison, most: int) -> Grid:
    """From the highest gain to the lowest. Of many, only `most`: those at the two ends."""
    ranked = sorted(each.symbols, key=lambda part: -part.lead.gain.plain.mean)
    if len(ranked) <= most + 1:
        return breakdown(each, "Symbol", ranked)
    half = most // 2
    grid = breakdown(each, "Symbol", ranked[:half] + ranked[-half:])
    grid.insert(1 + half, [f"{len(ranked) - 2 * half:,} more", *[""] * (len(grid[0]) - 1)])
    return grid


def worst_orders(each: Comparison, count: int = 5) -> Grid:
    """Those with the lowest score."""
    return _grid(
        [
            {
                "Order": f"{row['direction'].capitalize()} {row['amount']:,.10g} {row['symbol']} on {row['date']}",
                "Score": signed(row["score"], 1),
                "Gain": signed(row["net_gain"], 1),
                "Costs": plain(row["cost_bp"], 1),
                "Filled": f"{row['ffr']:.0%}",
                "Of the volume": f"{row['participation']:.1%}" if "participation" in row else ABSENT,
            }
            for row in each.test.nsmallest(count, "score").to_dict("records")
        ]
    )


def periods(each: Comparison) -> Grid:
    """The days of each window."""
    rows, windows = [], each.seeds[0].windows
    for number, result in enumerate(windows, 1):
        spans = ("{first} to {last}".format(**result.record["splits"][split]) for split in SPLITS)
        row = {"Window": str(number) if len(windows) > 1 else ABSENT}
        rows.append({**row, **dict(zip(("Training", "Validation", "Test"), spans))})
    return _grid(rows)


def seeds(each: Comparison) -> Grid:
    """How each seed's training went, window by window."""
    rows, digits = [], digits_of(each)
    best = each.best_seed if len(each.seeds) > 1 else None
    for seed in each.seeds:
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
                "Test gain": signed(each.gain_of(seed), digits),
                "Filled": f"{seed.test['ffr'].mean():.1%}",
            }
        )
    return _grid(rows)
