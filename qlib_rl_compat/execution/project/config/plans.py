"""What a run is trained with: a config file as it is or, for a trial, with changes that only the run stores."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Collection, Mapping, NamedTuple

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.project.store import folder, migration, runs
from qlib_rl_compat.execution.project.store.runs import Run, find_runs
from qlib_rl_compat.files import is_windows_device

DEFAULT_CONFIG = "opds"
LONGEST_TRIAL_NAME = 60
# What can name a folder on every system. Windows drops a closing dot.
_NAME = re.compile(r"\w[\w.=+-]*(?<!\.)")


class RunConfig(NamedTuple):
    """The contents of a run's config.json."""

    config: Config
    """The whole config, with the changes made."""
    base: str | None
    """The config file that a trial started from."""
    changes: dict[str, object]
    """A trial's new values, by their dotted keys."""

    def json_text(self) -> str:
        """The text of config.json."""
        return folder.json_text(self._asdict())


def read_run_config(run: Run) -> RunConfig:
    """What the run was trained with. Raises InputError if its config.json is damaged."""
    stored = migration.run_config(folder.read_json(run.config, ["config"]))
    if not isinstance(stored["config"], dict) or not {"trainer", "simulator", "data", "env"} <= set(stored["config"]):
        raise folder.damaged(run.config)
    return RunConfig(stored["config"], stored["base"], stored["changes"])


def choose(
    project: Path, config: str, changes: Mapping[str, object] | None, name: str | None, resume: bool
) -> tuple[str, RunConfig]:
    """The name of the runs that `train` is asked for, and what they are trained with.

    The arguments are those of `train`. Raises InputError if the config, a change or the name is wrong.
    """
    wanted, trials = settings.plain_changes({} if changes is None else changes), trial_runs(project)
    if config in trials and config not in settings.config_files(project):
        start, run_config = config, read_run_config(trials[config][0])
        name = name or (config if resume else None)
    else:
        path = settings.find_config(project, config, also=trials)
        start = path.stem
        if not wanted and name in (None, start):
            return start, RunConfig(settings.read_config(path), None, {})
        run_config = RunConfig(settings.read_yaml(path), start, {})
    if name is None:
        name = _name_for(start, run_config, wanted, trials)
    _check_name(name, project, trials)
    if resume and name in trials:
        stored = read_run_config(trials[name][0])
        run_config = stored if start in (stored.base, DEFAULT_CONFIG) else run_config
    try:
        changed = settings.checked(settings.with_changes(run_config.config, wanted))
    except InputError as error:
        where = f"{start} with changes to {some(wanted)}" if wanted else start
        raise InputError(f"{where}: {error}") from None
    return name, RunConfig(changed, run_config.base, {**run_config.changes, **wanted})


def trial_runs(project: Path) -> dict[str, list[Run]]:
    """By name, the runs that have no config file of their own."""
    known = settings.config_files(project)
    found: dict[str, list[Run]] = {}
    for run in find_runs(project):
        if run.config_name not in known and run.config.exists():
            found.setdefault(run.config_name, []).append(run)
    return found


def _name_for(start: str, run_config: RunConfig, changes: Mapping[str, object], trials: Mapping[str, list[Run]]) -> str:
    """A name such as opds-lr=0.001, for the trial that changes `run_config`, whose name is `start`.

    A name shows only the last part of each key, so another trial may have it. A digest then tells the two apart,
    and it stands for changes that do not fit into a name.
    """
    short = "-".join([start, *(f"{key.rpartition('.')[2]}={changes[key]}" for key in sorted(changes))])
    digest = hashlib.sha256(json.dumps([start, sorted(changes.items())]).encode()).hexdigest()[:8]
    wanted = {**run_config.changes, **changes}
    names = [short, f"{short}-{digest}"] if _is_usable(short) else []
    names = list(filter(_is_usable, [*names, f"{start}-{digest}", f"trial-{digest}"]))

    def is_this_trial(name: str) -> bool:
        stored = read_run_config(trials[name][0])
        has_the_keys = stored.base == run_config.base and wanted.keys() <= stored.changes.keys()
        return has_the_keys and not settings.differences(stored.changes, wanted)

    taken = {name.lower() for name in trials}
    own = [name for name in names if name in trials and is_this_trial(name)]
    free = [name for name in names if name.lower() not in taken]
    return [*own, *free, names[-1]][0]


def _is_usable(name: str) -> bool:
    names_a_folder = len(name) <= LONGEST_TRIAL_NAME and bool(_NAME.fullmatch(name)) and not is_windows_device(name)
    return names_a_folder and runs.split_run_name(name)[1] is None


def _check_name(name: object, project: Path, trials: Collection[str]) -> None:
    if not isinstance(name, str) or not _is_usable(name):
        raise InputError(
            f"--name {name!r} cannot name a run's folder. "
            f"Use up to {LONGEST_TRIAL_NAME} letters, digits and any of _ . = + -"
        )
    if name.lower() in map(str.lower, settings.config_files(project)):
        raise InputError(f"--name {name}: that is the name of a config file. Choose another for the trial.")
    for other in trials:
        if other != name and other.lower() == name.lower() and name not in trials:
            raise InputError(
                f"--name {name}: on Windows and macOS it would share a folder with {other}. Choose another."
            )
