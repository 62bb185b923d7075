"""The HTML page: one file, with no scripts and nothing to fetch."""

from __future__ import annotations

import jinja2

from qlib_rl_compat.execution.market.errors import counted, some
from qlib_rl_compat.execution.reporting import charts, conditions, grids, text, verdict


def render(template: str, **content: object) -> str:
    """The HTML of a file in ``templates``, with all of its content escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, conditions=conditions, grids=grids, text=text, verdict=verdict)
    templates.globals.update(signed=text.signed, counted=counted, some=some)
    return str(templates.get_template(f"{template}.html.j2").render(**content))
