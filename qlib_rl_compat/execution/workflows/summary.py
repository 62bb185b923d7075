"""`report`: compare a project's runs with the baselines."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import folder, locks
from qlib_rl_compat.execution.project.results import ORDER_KEY, Result, finished_runs, read_result
from qlib_rl_compat.execution.reporting import findings
from qlib_rl_compat.execution.reporting.findings import Report
from qlib_rl_compat.execution.workflows import needed_patches


def report(project: folder.PathLike, *, out: folder.PathLike | None = None) -> Report:
    """Judge every finished run on its test days, and write one self-contained page to `out` or to ``report.html``.

    Raises ValueError if nothing has been trained.
    """
    root = Path(project)
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        path = findings.page_path(root / folder.REPORT if out is None else Path(out))
        finished, unfinished = finished_runs(root.resolve())
        results, notes = [read_result(run) for run in finished], []
        for position, result in enumerate(results):
            try:
                results[position] = with_baselines(result, manifest)
            except Exception as error:  # Its own classes may fail in any way, and its stored results still count.
                notes.append(f"{result.run.name} seed {result.run.seed} cannot be run again for the baselines: {error}")
        if unfinished:
            notes.append(f"Left out because unfinished: {some(f'{run.name} seed {run.seed}' for run in unfinished)}.")
        return findings.write(path, root.resolve().name, manifest, results, notes)


def with_baselines(result: Result, manifest: dict[str, Any]) -> Result:
    """A run of format 1 was compared with TWAP alone. Its policy is run again for the rest, and no file is changed."""
    if result.valid is not None:
        return result
    needed_patches.install("report")
    from qlib_rl_compat.execution.workflows import agent, scoring

    with agent.trained(result.run, result.config) as trained:
        scores = scoring.score(trained, manifest["clock_shift"])
    stored, again = result.test, scores.test
    if not (
        len(stored) == len(again)
        and (stored[ORDER_KEY].to_numpy() == again[ORDER_KEY].to_numpy()).all()
        and np.allclose(stored["pa"], again["pa"], rtol=0, atol=1e-4)
    ):
        raise InputError("it no longer gives the results in its test.csv. To store new ones, use train --resume.")
    test = again.assign(**{name: stored[name] for name in stored})
    return dataclasses.replace(result, record={**result.record, **scores.record}, test=test, valid=scores.valid)
