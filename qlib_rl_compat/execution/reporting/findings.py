"""From the results of runs to a report: its figures, its text and its page."""

from __future__ import annotations

import glob
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import folder
from qlib_rl_compat.execution.project.results import Result
from qlib_rl_compat.execution.reporting import page, wording
from qlib_rl_compat.execution.reporting.comparison import compare, leading

FEW_DAYS = 20


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` or `evaluate` found. Printing it gives the command's output. docs/api.md lists the columns."""

    path: Path
    """The HTML page."""
    table: pd.DataFrame
    """A row for each config."""
    synthetic: bool
    notes: list[str]
    verdict: str
    """One sentence on the config that did best in validation, which the next three tables are of too."""
    baselines: pd.DataFrame
    sides: pd.DataFrame
    orders: pd.DataFrame
    """Each test order, at its mean over the seeds."""
    seen_days: int = 0
    """The days that `evaluate` left out because the policy has seen them."""
    _text: str = field(default="", compare=False)

    def __repr__(self) -> str:
        return self._text


def page_path(path: Path) -> Path:
    """The path, if a page may be written there."""
    # Only pages have this ending, so no other file of a project can be replaced.
    if {path.suffix.lower(), path.resolve().suffix.lower()} - {".html", ".htm"} or path.is_dir():
        raise InputError(f"--out {path}: name a file that ends in .html.")
    return path


def write(path: Path, title: str, manifest: dict[str, Any], results: Sequence[Result], notes: list[str]) -> Report:
    """Compare the results, and write the page."""
    comparisons, apart = compare(results)
    if not comparisons:
        raise InputError(f"{' '.join(apart)} Run: qlib-rl-compat train DIR --walk-forward N --resume")
    first = leading(comparisons)
    ranked = [first, *(each for each in comparisons if each is not first)]
    notes = [*(remark for each in ranked for remark in wording.remarks(each)), *notes, *apart]
    for each in ranked:
        if changed := each.seeds[0].windows[0].changed_settings():
            notes.append(
                f"The config of {each.name} now has another {some(changed)}. The figures are for the settings that it "
                "was trained with. To use the new ones, train with --overwrite."
            )
    if len(comparisons) > 1:
        notes.append(f"{first.name} comes first because of its result on validation days.")
    if min(each.figures["days"] for each in comparisons) < FEW_DAYS:
        notes.append(f"With fewer than {FEW_DAYS} test days, intervals tend to be too narrow.")
    path.parent.mkdir(parents=True, exist_ok=True)
    folder.clear_drafts(path.parent, glob.escape(path.name))
    folder.write_text(path, page.render(title, manifest, ranked, notes))

    verdicts = [wording.verdict(each)[1] for each in ranked]
    lines = [*verdicts, *[wording.SYNTHETIC] * manifest["synthetic"]]
    for grid in (wording.overview(ranked), wording.contenders(first), wording.sides(first)):
        lines += ["", *wording.as_text(grid)]
    return Report(
        path=path,
        table=pd.DataFrame([each.figures for each in comparisons]).set_index("config"),
        synthetic=manifest["synthetic"],
        notes=notes,
        verdict=verdicts[0],
        baselines=first.baselines(),
        sides=first.sides,
        orders=first.test.assign(window=first.test["window"] + 1),
        _text="\n".join([*lines, "", wording.TERMS, *notes, f"Wrote {path}"]),
    )
