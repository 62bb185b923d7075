"""`load`: one trained policy of a project."""

from __future__ import annotations

import contextlib
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.config.plans import DEFAULT_CONFIG
from qlib_rl_compat.execution.project.store import folder, locks
from qlib_rl_compat.execution.project.store.results import Result, finished_runs, read_result
from qlib_rl_compat.execution.project.store.runs import find_runs
from qlib_rl_compat.execution.workflows import qlib_setup
from qlib_rl_compat.execution.workflows.later_bars import LaterBarReader

if TYPE_CHECKING:
    from qlib_rl_compat.execution.workflows.live.trained_policy import TrainedPolicy

_MANY_OBJECTS = 100_000


def load(
    project: folder.PathLike,
    config: str | None = None,
    seed: int | None = None,
    new_symbols: bool = False,
    **reading: object,
) -> TrainedPolicy:
    """The policy of a finished run, with its best weights.

    Args:
        project: The project's folder.
        config: The name of a config or a trial. It may be left out while the project has runs of only one. A config
            that was trained only walk-forward gives its last window's policy.
        seed: The run's seed. By default that of the run that did best in validation.
        new_symbols: Whether the policy may trade symbols that the project does not have.
        **reading: `prepare`'s keywords for reading bars. By default they are read as the project's were.

    Returns:
        The policy, with `next_amount`, `schedule` and `strategy`.

    Raises:
        ValueError: There is no such run, there is more than one config to choose from, or a file is damaged.
        TypeError: A keyword is unknown.
    """
    root = Path(project)
    with locks.for_opening(root), _garbage_collected_once():
        manifest = folder.read_manifest(root)
        reader = LaterBarReader(manifest, folder.read_reading(root), reading)
        result = _best_result(root, _only_config(root) if config is None else config, seed)
        qlib_setup.install_patches("load")
        from qlib_rl_compat.execution.workflows.live.trained_policy import TrainedPolicy

        return TrainedPolicy(result, manifest, reader, new_symbols)


@contextlib.contextmanager
def _garbage_collected_once() -> Iterator[None]:
    """Importing torch and Qlib makes so many objects that walking them again and again takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            new_objects = gc.get_count()[0]
            if new_objects > _MANY_OBJECTS:
                gc.collect()  # now, and not in the first live call
            gc.enable()


def _only_config(project: Path) -> str:
    """The one config or trial that has runs. An unfinished run counts, so that its end changes nothing."""
    names = sorted({run.config_name for run in find_runs(project)})
    if len(names) > 1:
        raise InputError(f"{project} has runs of {some(names, 20)}. Name one, as in load(project, {names[0]!r}).")
    return names[0] if names else DEFAULT_CONFIG


def _best_result(project: Path, config: str, seed: int | None) -> Result:
    """Of a config's finished runs, the one with that seed, or else the one that did best in validation."""
    runs, _ = finished_runs(project.resolve(), config)
    windows = [run.fold for run in runs if run.fold]
    last_window = max(windows, key=lambda fold: fold.number / fold.total, default=None)
    runs = [run for run in runs if run.name == config] or [run for run in runs if run.fold == last_window]
    results = [read_result(run) for run in runs if seed in (None, run.seed)]
    if not results:
        seeds = some((run.seed for run in runs), 20)
        raise InputError(
            f"{project} has no finished run of {config!r} with the seed {seed!r}. It has the seeds {seeds}."
        )
    if _settings_differ(results):
        results = [result for result in results if not result.changed_settings()]
        if not results or _settings_differ(results):
            raise InputError(f"The seeds of {config!r} were trained with different settings. Choose one with seed=.")
    return max(results, key=lambda result: result.valid_score)


def _settings_differ(results: list[Result]) -> bool:
    return any(settings.differences(results[0].config, result.config) for result in results)
