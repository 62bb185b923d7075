"""The HTML page: one file, with no scripts and nothing to fetch."""

from __future__ import annotations

from typing import Any

import jinja2

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.reporting import charts, wording
from qlib_rl_compat.execution.reporting.comparison import RESAMPLES, Comparison


def render(
    title: str, manifest: dict[str, Any], comparisons: list[Comparison], rows: list[dict[str, Any]], notes: list[str]
) -> str:
    """The page's HTML. `rows` are the figures of `comparisons`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, wording=wording, counted=counted, some=some, resamples=RESAMPLES)
    page = templates.get_template("report.html.j2")
    return str(page.render(title=title, project=manifest, comparisons=comparisons, rows=rows, notes=notes))
