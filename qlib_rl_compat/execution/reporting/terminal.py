"""The report as plain text."""

from __future__ import annotations

from typing import Iterator, Sequence

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.reporting import conditions, grids
from qlib_rl_compat.execution.reporting.comparison import Comparison
from qlib_rl_compat.execution.reporting.groups import Group
from qlib_rl_compat.execution.reporting.text import TERMS

MOST_SYMBOLS = 6
MOST_COST_ROWS = 20


def body(groups: Sequence[Group]) -> str:
    """What follows the verdicts: all configs, what they were judged under, and the first one in detail."""
    paragraphs = [_table(grid) for grid in grids.overview(groups)]
    paragraphs.append("\n".join(_conditions(groups)))
    if isinstance(first := groups[0], Comparison):
        paragraphs += _details(first)
    return "\n\n".join([*paragraphs, TERMS])


def _conditions(groups: Sequence[Group]) -> Iterator[str]:
    for kind in conditions.alike(groups, conditions.objective):
        yield f"Objective of {some(group.name for group in kind)}: {conditions.objective(kind[0])}"
    for kind in conditions.alike(groups, conditions.costs, conditions.costs_by_symbol):
        yield f"Costs of {some(group.name for group in kind)}: {conditions.costs(kind[0])}"
        headings, *rows = grids.costs_by_symbol(kind[0], most_named=MOST_SYMBOLS)
        if rows:
            yield _table([headings, *rows[:MOST_COST_ROWS]])
        if len(rows) > MOST_COST_ROWS:
            yield f"And {counted(len(rows) - MOST_COST_ROWS, 'more row')}."


def _details(each: Comparison) -> Iterator[str]:
    yield _table(grids.contenders(each))
    yield _table(grids.leads(each))
    yield f"The gain of {each.name} over {each.baseline.label}:"
    yield _table(grids.sources(each))
    if each.sizes:
        yield _table(grids.breakdown(each, "Size", each.sizes))
    yield _table(grids.symbols(each, MOST_SYMBOLS))


def _table(grid: grids.Grid) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*grid))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in grid)
