"""From the results of runs to a `Report`: its tables, its text and its HTML page."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Sequence

import jinja2
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.results import Result
from qlib_rl_compat.execution.reporting import charts, conditions, tables, text, verdict
from qlib_rl_compat.execution.reporting.comparison import Comparison, parts_table
from qlib_rl_compat.execution.reporting.groups import Group, rank, sort_runs
from qlib_rl_compat.execution.reporting.text import SYNTHETIC, UNITS

NO_VERDICT = "No verdict: no run has been scored on the test days."


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` or `evaluate` found. Printing it gives the command's output. docs/reference.md lists the columns."""

    path: Path
    """The HTML page."""
    table: pd.DataFrame
    """A row for each config."""
    synthetic: bool
    notes: list[str]
    verdict: str
    """On the config that did best in validation, which the next five tables are of too."""
    baselines: pd.DataFrame = field(default_factory=pd.DataFrame)
    sides: pd.DataFrame = field(default_factory=pd.DataFrame)
    orders: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each test order, at its mean over the seeds."""
    symbols: pd.DataFrame = field(default_factory=pd.DataFrame)
    sizes: pd.DataFrame = field(default_factory=pd.DataFrame)
    seen_days: int = 0
    """The days that `evaluate` left out because the policy has seen them."""
    _text: str = field(default="", compare=False)
    _html: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def page_path(path: Path) -> Path:
    """The path, if a page may be written there."""
    # Only pages have this ending, so no other file of a project can be replaced.
    if {path.suffix.lower(), path.resolve().suffix.lower()} - {".html", ".htm"} or path.is_dir():
        raise InputError(f"--out {path}: name a file that ends in .html.")
    return path


def _check_baseline(baseline: str | None, results: Sequence[Result]) -> None:
    """Raises InputError if no run has a baseline of that name."""
    names = {each["name"] for result in results for each in result.record["baselines"]}
    if baseline is not None and not (isinstance(baseline, str) and baseline in names):
        raise InputError(f"--baseline: there is no baseline {baseline!r}. {did_you_mean(baseline, names)}")


def write_report(
    path: Path,
    title: str,
    manifest: dict[str, Any],
    results: Sequence[Result],
    notes: list[str],
    baseline: str | None = None,
) -> Report:
    """Compare the results with the baseline of that name, or else with their first, and write the page."""
    _check_baseline(baseline, results)
    seeds_by_name, apart = sort_runs(results)
    if not seeds_by_name:
        raise InputError(f"{' '.join(apart)} Run: qlib-rl-compat train DIR --walk-forward N --resume")
    groups = [
        Comparison(name, seeds, baseline) if seeds[0].is_tested else Group(name, seeds, baseline)
        for name, seeds in seeds_by_name.items()
    ]
    ranked = sorted(groups, key=lambda group: (isinstance(group, Comparison), rank(group)), reverse=True)
    judged = [group for group in ranked if isinstance(group, Comparison)]
    cautions = [*conditions.mismatches(ranked), *(remark for each in judged for remark in verdict.remarks(each))]
    notes = [*cautions, *notes, *apart, *_on_runs(ranked, baseline)]
    if len(judged) > 1:
        notes.append(f"{judged[0].name} comes first because of its result on validation days.")
    verdicts = [verdict.verdict(each) for each in judged] or [NO_VERDICT]
    opening = [*verdicts, SYNTHETIC] if manifest["synthetic"] else verdicts

    content = {"title": title, "project": manifest, "groups": ranked, "comparisons": judged, "notes": notes}
    path.parent.mkdir(parents=True, exist_ok=True)
    folder.write_text(path, _render("report", no_verdict=NO_VERDICT, **content))

    shown = tables.main_table(ranked)
    closing = [UNITS, *notes, f"Wrote {path}, which has the costs that were charged, the details and the charts."]
    return Report(
        path=path,
        table=_table(groups),
        synthetic=manifest["synthetic"],
        notes=notes,
        verdict=verdicts[0],
        **(_details(judged[0]) if judged else {}),
        _text="\n".join([*opening, "", tables.as_text(shown), "", *closing]),
        _html=_render("notebook", opening=opening, grid=shown, closing=closing),
    )


def _on_runs(groups: Sequence[Group], baseline: str | None) -> Iterator[str]:
    if untested := [group.name for group in groups if not isinstance(group, Comparison)]:
        yield f"Not scored on the test days: {some(untested)}. To score one, run: train DIR --config NAME --resume"
    for group in groups:
        if baseline not in (None, group.baseline.name):
            yield f"{group.name} has no baseline {baseline!r}, and is compared with {group.baseline.label}."
        if len(group.baselines) == 1:
            yield f"{group.name} is compared with {group.baseline.label} alone. train --resume stores the others."
        if changed := group.results[0].changed_settings():
            yield (
                f"The config of {group.name} now has another {some(changed)}. The figures are for the settings that "
                "it was trained with. To use the new ones, train with --overwrite."
            )


def _table(groups: Sequence[Group]) -> pd.DataFrame:
    rows = [
        {
            "config": group.name,
            "seeds": len(group.seeds),
            **(group.row() if isinstance(group, Comparison) else {}),
            "baseline": group.baseline.name,
            "valid_gain": group.valid_gain,
            "best_seed": group.best_seed.number,
            "objective": group.objective,
        }
        for group in groups
    ]
    return pd.DataFrame(rows).assign(**conditions.differing_settings(groups)).set_index("config")


def _details(each: Comparison) -> dict[str, pd.DataFrame]:
    return {
        "baselines": each.baseline_table(),
        "sides": parts_table(each.sides, "direction"),
        "symbols": parts_table(each.symbols, "symbol"),
        "sizes": parts_table(each.sizes, "size"),
        "orders": each.test.assign(window=each.test["window"] + 1),
    }


def _render(template: str, **content: object) -> str:
    """The HTML of a file in ``templates``, with all of its content escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, conditions=conditions, tables=tables, text=text, verdict=verdict)
    templates.globals.update(signed=text.signed, counted=counted, some=some)
    return str(templates.get_template(f"{template}.html.j2").render(**content))
