"""`load`: one trained policy of a project."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.later_bars import LaterBars
from qlib_rl_compat.execution.project import folder, locks, settings, stored_data
from qlib_rl_compat.execution.project.plans import DEFAULT_CONFIG
from qlib_rl_compat.execution.project.results import finished_runs, read_result
from qlib_rl_compat.execution.project.runs import find_runs
from qlib_rl_compat.execution.workflows import needed_patches

if TYPE_CHECKING:
    from qlib_rl_compat.execution.workflows.trained_policy import TrainedPolicy


def load(
    project: folder.PathLike,
    config: str | None = None,
    seed: int | None = None,
    new_symbols: bool = False,
    **reading: object,
) -> TrainedPolicy:
    """The policy of a finished run, with its best weights. Without a `seed`, the run that did best in validation.

    `config` names a config or a trial. It defaults to opds or, if that was never trained, to the only one that was.
    A config that was trained only walk-forward gives its last window's policy. `new_symbols` lets it trade symbols
    that the project does not have. Bars are read as the project's were, and `reading` takes `prepare`'s keywords
    for reading them otherwise. Bad input raises ValueError.
    """
    root = Path(project)
    with locks.for_opening(root):
        manifest = folder.read_manifest(root)
        reader = LaterBars(manifest, folder.read_reading(root), reading)
        config = _default_config(root) if config is None else config
        runs, _ = finished_runs(root.resolve(), config)
        latest = max((run.fold for run in runs if run.fold), key=lambda fold: fold.number / fold.total, default=None)
        runs = [run for run in runs if run.name == config] or [run for run in runs if run.fold == latest]
        chosen = [read_result(run) for run in runs if seed in (None, run.seed)]
        if not chosen:
            seeds = some((run.seed for run in runs), 20)
            raise InputError(
                f"{root} has no finished run of {config!r} with the seed {seed!r}. It has the seeds {seeds}."
            )
        if any(settings.differences(chosen[0].config, result.config) for result in chosen):
            chosen = [result for result in chosen if not result.changed_settings()]
            if not chosen or any(settings.differences(chosen[0].config, result.config) for result in chosen):
                raise InputError(
                    f"The seeds of {config!r} were trained with different settings. Choose one with seed=."
                )
        stored_data.check_history(root)
        needed_patches.install("load")
        from qlib_rl_compat.execution.workflows.trained_policy import TrainedPolicy

        return TrainedPolicy(max(chosen, key=lambda result: result.valid_score), manifest, reader, new_symbols)


def _default_config(project: Path) -> str:
    """Unfinished runs count too, so that the choice does not change when one of them ends."""
    names = sorted({run.config_name for run in find_runs(project)})
    if not names or DEFAULT_CONFIG in names:
        return DEFAULT_CONFIG
    if len(names) > 1:
        raise InputError(f"{project} has runs of {some(names, 20)}. Name one, as in load(project, {names[0]!r}).")
    return names[0]
