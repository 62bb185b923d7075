"""`report`: a table and a page that compare a project's runs with TWAP."""

from __future__ import annotations

import glob
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import folder, locks
from qlib_rl_compat.execution.reporting import page, wording
from qlib_rl_compat.execution.reporting.comparison import read_comparisons

FEW_DAYS = 20


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` found. Printing it gives the command's output."""

    path: Path
    """The HTML page."""
    table: pd.DataFrame
    """By config: seeds, orders, days; pa, twap_pa, their paired difference pa_gain and its interval from pa_low to
    pa_high; the same five for ffr; and seed_min, seed_max and seed_std of pa_gain. With costs also
    cost_bp, net_pa, the same two for twap, and the difference net_gain with its interval from net_low to net_high."""
    synthetic: bool
    notes: list[str]

    def __repr__(self) -> str:
        rows = self.table.reset_index().to_dict("records")
        grid = [list(wording.HEADINGS), *map(wording.cells, rows)]
        first, *widths = (max(map(len, column)) for column in zip(*grid))
        lines = [wording.SYNTHETIC, ""] if self.synthetic else []
        lines += ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in grid]
        lines += [
            "PA is price advantage in basis points, before costs. FFR is the share that was filled.",
            "",
        ]
        lines += [*(wording.verdict(row)[1] for row in rows), *self.notes, f"Wrote {self.path}"]
        return "\n".join(lines)


def report(project: folder.PathLike, *, out: folder.PathLike | None = None) -> Report:
    """Compare every finished run with TWAP, and write one self-contained page to `out` or to ``report.html``.

    Raises ValueError if nothing has been trained.
    """
    root = Path(project)
    with locks.for_opening(root):
        return _report(root, root / folder.REPORT if out is None else Path(out))


def _report(root: Path, path: Path) -> Report:
    manifest = folder.read_manifest(root)
    # Only the page has this ending, so no other file of a project can be replaced.
    if {path.suffix.lower(), path.resolve().suffix.lower()} - {".html", ".htm"} or path.is_dir():
        raise InputError(f"--out {path}: name a file that ends in .html.")
    comparisons, unfinished = read_comparisons(root)
    if not comparisons:
        raise InputError(f"{root} has no finished run. Run: qlib-rl-compat train DIR{' --resume' * bool(unfinished)}")
    rows = [comparison.figures() for comparison in comparisons]
    notes = []
    if unfinished:
        notes.append(f"Left out because unfinished: {some(f'{run.name} seed {run.seed}' for run in unfinished)}.")
    if any(comparison.name != comparison.seeds[0].run.name for comparison in comparisons):
        notes.append("Seeds of one config that were trained with different settings or orders have rows of their own.")
    if min(row["days"] for row in rows) < FEW_DAYS:
        notes.append(f"With fewer than {FEW_DAYS} test days, intervals tend to be too narrow.")
    path.parent.mkdir(parents=True, exist_ok=True)
    folder.clear_drafts(path.parent, glob.escape(path.name))
    folder.write_text(path, page.render(root.resolve().name, manifest, comparisons, rows, notes))
    return Report(path, pd.DataFrame(rows).set_index("config"), manifest["synthetic"], notes)
