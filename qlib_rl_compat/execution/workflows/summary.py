"""`report`: compare a project's runs with the baselines."""

from __future__ import annotations

from pathlib import Path

from qlib_rl_compat.execution.market.errors import some
from qlib_rl_compat.execution.project import folder, locks
from qlib_rl_compat.execution.project.results import finished_runs, read_result
from qlib_rl_compat.execution.reporting import findings
from qlib_rl_compat.execution.reporting.findings import Report


def report(project: folder.PathLike, out: folder.PathLike | None = None, baseline: str | None = None) -> Report:
    """Judge every finished run by its stored results on the test days, and write one self-contained page.

    Args:
        project: A folder with finished runs.
        out: The page, whose name ends in .html. By default ``report.html`` in the project.
        baseline: The name of the baseline that the verdict is against. By default "vwap".

    Returns:
        The verdict, the tables and the page's path.

    Raises:
        ValueError: If no run has finished, if a run's files are damaged, or if no run has that baseline.
    """
    root = Path(project)
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = findings.page_path(root / folder.REPORT if out is None else Path(out))
        finished, unfinished = finished_runs(root.resolve())
        results, notes = [read_result(run) for run in finished], []
        if unfinished:
            notes.append(f"Left out because unfinished: {some(f'{run.name} seed {run.seed}' for run in unfinished)}.")
        return findings.write(path, root.resolve().name, manifest, results, notes, baseline)
