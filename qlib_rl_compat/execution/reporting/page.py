"""The HTML page: one file, with no scripts and nothing to fetch."""

from __future__ import annotations

from typing import Any

import jinja2

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.reporting import charts, wording
from qlib_rl_compat.execution.reporting.comparison import Comparison
from qlib_rl_compat.execution.reporting.intervals import RESAMPLES


def render(title: str, manifest: dict[str, Any], comparisons: list[Comparison], notes: list[str]) -> str:
    """The page's HTML. It opens with the first comparison."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, wording=wording, signed=wording.signed, counted=counted, some=some)
    page = templates.get_template("report.html.j2")
    return str(page.render(title=title, project=manifest, comparisons=comparisons, notes=notes, resamples=RESAMPLES))
