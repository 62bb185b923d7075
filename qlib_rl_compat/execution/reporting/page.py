"""From the results of runs to a `Report`: its tables, its text and its HTML page."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Sequence

import jinja2
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, counted, did_you_mean, some
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.results import Result
from qlib_rl_compat.execution.reporting import charts, conditions, tables, text, verdict
from qlib_rl_compat.execution.reporting.comparison import Comparison, subsets_table
from qlib_rl_compat.execution.reporting.groups import RunGroup, group_runs, rank
from qlib_rl_compat.execution.reporting.text import SYNTHETIC, UNITS

NO_VERDICT = "No verdict: no run has been scored on the test days."


@dataclass(frozen=True, repr=False)
class Report:
    """What `report`, `evaluate` or `evaluate_policy` found. Printing it gives the command's output.

    The tables `baselines`, `sides`, `symbols`, `sizes` and `orders` are of the config that did best in validation.
    They are empty if no run has been scored on the test days. The manual's reference lists the columns.

    Attributes:
        path: The HTML page.
        table: A row for each config.
        synthetic: Whether the bars are the made-up sample.
        notes: What a reader of the verdict should also know.
        verdict: The opening sentences, on the config that did best in validation.
        baselines: A row for each baseline, with the policy's gain over it.
        sides: A row for the buys and one for the sells.
        orders: Each test order, at its mean over the seeds.
        symbols: A row for each symbol.
        sizes: A row for each band of order size.
        seen_days: The number of days that `evaluate` left out because the policy has seen them.
    """

    path: Path
    table: pd.DataFrame
    synthetic: bool
    notes: list[str]
    verdict: str
    baselines: pd.DataFrame = field(default_factory=pd.DataFrame)
    sides: pd.DataFrame = field(default_factory=pd.DataFrame)
    orders: pd.DataFrame = field(default_factory=pd.DataFrame)
    symbols: pd.DataFrame = field(default_factory=pd.DataFrame)
    sizes: pd.DataFrame = field(default_factory=pd.DataFrame)
    seen_days: int = 0
    _text: str = field(default="", compare=False)
    _html: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def page_path(path: Path) -> Path:
    """The same path. Raises InputError unless a page may be written there."""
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
    """Compare the results with their baselines, and write the page.

    Args:
        path: The page to write.
        title: Its title.
        manifest: The contents of project.json.
        results: The runs to judge.
        notes: The caller's own notes for the reader.
        baseline: The name of the baseline that the verdict is against. By default each run's first.
    """
    _check_baseline(baseline, results)
    seeds_by_name, notes_on_groups = group_runs(results)
    if not seeds_by_name:
        raise InputError(f"{' '.join(notes_on_groups)} Run: qlib-rl-compat train DIR --walk-forward N --resume")
    groups = [
        Comparison(name, seeds, baseline) if seeds[0].is_tested else RunGroup(name, seeds, baseline)
        for name, seeds in seeds_by_name.items()
    ]
    ranked = sorted(groups, key=lambda group: (isinstance(group, Comparison), rank(group)), reverse=True)
    tested = [group for group in ranked if isinstance(group, Comparison)]
    cautions = [
        *conditions.mismatches(ranked),
        *(remark for comparison in tested for remark in verdict.remarks(comparison)),
    ]
    notes = [*cautions, *notes, *notes_on_groups, *_notes_on_runs(ranked, baseline)]
    if len(tested) > 1:
        notes.append(f"{tested[0].name} comes first because of its result on validation days.")
    verdicts = [verdict.verdict(comparison) for comparison in tested] or [NO_VERDICT]
    opening = [*verdicts, SYNTHETIC] if manifest["synthetic"] else verdicts

    content = {"title": title, "project": manifest, "groups": ranked, "comparisons": tested, "notes": notes}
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
        **(_details(tested[0]) if tested else {}),
        _text="\n".join([*opening, "", tables.as_text(shown), "", *closing]),
        _html=_render("notebook", opening=opening, grid=shown, closing=closing),
    )


def _notes_on_runs(groups: Sequence[RunGroup], baseline: str | None) -> Iterator[str]:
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


def _table(groups: Sequence[RunGroup]) -> pd.DataFrame:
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


def _details(comparison: Comparison) -> dict[str, pd.DataFrame]:
    return {
        "baselines": comparison.baseline_table(),
        "sides": subsets_table(comparison.sides, "direction"),
        "symbols": subsets_table(comparison.symbols, "symbol"),
        "sizes": subsets_table(comparison.sizes, "size"),
        "orders": comparison.test.assign(window=comparison.test["window"] + 1),
    }


def _render(template: str, **content: object) -> str:
    """The HTML of a file in ``templates``, with all of its content escaped."""
    return str(_templates().get_template(f"{template}.html.j2").render(**content))


@functools.lru_cache(maxsize=None)  # Compiling the templates is half the work of a report.
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(charts=charts, conditions=conditions, tables=tables, text=text, verdict=verdict)
    templates.globals.update(signed=text.signed, counted=counted, some=some)
    return templates
