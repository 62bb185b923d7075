"""`train`: choose the runs, check them all, then train each here or on Ray and store its results.

Modules that import Qlib RL are imported within functions, since the patches must be installed first.
"""

from __future__ import annotations

import contextlib
import html
import math
import numbers
import shutil
import signal
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Iterable, Mapping, NamedTuple

import pandas as pd

from qlib_rl_compat.engine.errors import UnsupportedPartError
from qlib_rl_compat.envs.workers import ray_cluster
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project.config import checks, plans, schema, settings
from qlib_rl_compat.execution.project.config.plans import RunConfig
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.project.store import folder, locks, own_code
from qlib_rl_compat.execution.project.store.results import Result, read_result, write_result
from qlib_rl_compat.execution.project.store.runs import SPLITS, Fold, Run, check_fold_count
from qlib_rl_compat.execution.workflows import qlib_setup


class _Job(NamedTuple):
    """A run or its replacement, and how to train it."""

    run: Run
    run_config: RunConfig
    afresh: bool
    """Whether to start from the beginning, and not from the latest checkpoint."""
    test: bool
    """Whether to score the test orders."""


@dataclass(frozen=True, repr=False)
class Trained:
    """What `train` achieved. Printing it gives the command's output. The manual's reference lists the columns.

    Attributes:
        path: The folder with one run for each seed. With `walk_forward`, that of the last window.
        table: A row for each seed or, with `walk_forward`, for each seed and window.
        name: The config or the trial, as `load` and `evaluate` take it.
        monitor: The validation figure that chose the best checkpoint. The table has it as ``valid_best``.
    """

    path: Path
    table: pd.DataFrame
    name: str
    monitor: str

    def __repr__(self) -> str:
        return f"{self._shown().to_string(index=False)}\n{self._closing_line()}"

    def _repr_html_(self) -> str:
        return f"{self._shown().to_html(index=False)}<p>{html.escape(self._closing_line())}</p>"

    def _shown(self) -> pd.DataFrame:
        shown = self.table.index.to_frame(index=False)
        for column, heading, layout in (
            ("iterations", "iterations", "{}"),
            ("best_iteration", "best at", "{}"),
            ("valid_best", f"best {self.monitor}", "{:+.5g}"),
            ("valid_score", "valid score (bp)", "{:+.3f}"),
            ("test_score", "test score (bp)", "{:+.3f}"),
            ("test_pa", "test PA (bp)", "{:+.2f}"),
            ("test_ffr", "test FFR", "{:.1%}"),
        ):
            if self.table[column].notna().any():
                shown[heading] = ["-" if math.isnan(value) else layout.format(value) for value in self.table[column]]
        return shown

    def _closing_line(self) -> str:
        untouched = "The test days were left untouched. " if self.table["test_pa"].isna().all() else ""
        return f"{untouched}Checkpoints and results are in {self.path}"


def train(
    project: folder.PathLike,
    config: str = plans.DEFAULT_CONFIG,
    seeds: Iterable[int] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    ray: bool = False,
    walk_forward: int | None = None,
    *,
    changes: Mapping[str, object] | None = None,
    name: str | None = None,
    test: bool = True,
) -> Trained:
    """Train a config with each seed, and score each run's best checkpoint against the baselines.

    A run's earlier results stay until the new ones are complete.

    Args:
        project: A folder made by `prepare`.
        config: The name of a file in ``configs/``, such as "direct", the path of a YAML, or an earlier trial's name.
        seeds: One run is trained for each. By default the config's own seed or, on resuming a trial, all of its seeds.
        resume: Continue existing runs from their latest checkpoints. A run without latest.pth can only be overwritten.
        overwrite: Start existing runs again.
        ray: Train the seeds side by side, on the Ray cluster at ``RAY_ADDRESS`` or on a local one.
        walk_forward: Train each seed on this many rolling windows, whose test periods `report` joins.
        changes: Settings by their dotted keys, such as ``{"policy.kwargs.lr": 1e-3}``. They make a trial, which
            stores them with its runs and leaves the file as it is.
        name: The trial's name, which then serves as that of a config. By default it is made from the changes.
        test: If false, no test order is run until the run is resumed with it. A run that has a test.csv loses it,
            since that is of earlier weights.

    Returns:
        The runs' folder and name, and a table of what each run achieved.

    Raises:
        ValueError: If the project, the config or an argument is wrong, if a run exists and neither `resume` nor
            `overwrite` is given, or if another process is training it.
    """
    if resume and overwrite:
        raise InputError("Pass either --resume or --overwrite.")
    if walk_forward is not None and not test:
        raise InputError("--walk-forward trains its later windows on test days, so it cannot go with --no-test.")
    root = Path(project).resolve()
    with contextlib.ExitStack() as held:
        with locks.for_starting(Path(project)):
            manifest = folder.read_manifest(Path(project))
            name, run_config = plans.choose(Path(project), str(config), changes, name, resume)
            earlier = plans.trial_runs(root).get(name, []) if run_config.base else []
            if seeds is None and resume and earlier:
                seeds = [run.seed for run in earlier]
            names = [name + suffix for suffix in _fold_suffixes(walk_forward, manifest)]
            runs = [Run(root, each, seed) for seed in _seeds(run_config.config, seeds) for each in names]
            _check_same_trial([run for run in earlier if run not in runs], run_config)
            for run in runs:
                held.enter_context(locks.for_training(run))
                if not run.holds_work:  # From here on, a command that starts beside this one sees the name as taken.
                    run.path.mkdir(exist_ok=True)
                    folder.write_text(run.config, run_config.json_text())
        starts = [_where_to_start(run, run_config.config, resume, overwrite) for run in runs]
        jobs = [_Job(run, run_config, afresh, test) for run, afresh in starts]
        qlib_setup.install_patches("train")
        cluster = _connect_to_ray() if ray else None
        for job in jobs:
            _get_ready(job, with_data=job is jobs[0])
        if cluster is None:
            for job in jobs:
                _train_job(job)
        else:
            _train_on_ray(cluster, jobs)
        results = [read_result(run) for run in runs]
    table = pd.DataFrame(map(_summary_row, results)).set_index("seed" if walk_forward is None else ["seed", "window"])
    return Trained(Path(project) / "runs" / names[-1], table, name, results[0].record["monitor"])


def _fold_suffixes(walk_forward: int | None, manifest: dict[str, Any]) -> list[str]:
    if walk_forward is None:
        return [""]
    check_fold_count(walk_forward, *(manifest["splits"][split]["days"] for split in SPLITS))
    return [Fold(number, walk_forward).suffix for number in range(1, walk_forward + 1)]


def _seeds(config: Config, seeds: Iterable[int] | None) -> list[int]:
    if seeds is None:
        return [config["runtime"].get("seed", 1)]
    chosen = list(seeds) if isinstance(seeds, Iterable) else []
    are_valid = all(isinstance(each, numbers.Integral) and 0 <= each <= schema.LARGEST_SEED for each in chosen)
    if not chosen or not are_valid:
        raise InputError(f"--seeds: give a list of one or more whole numbers from 0 to {schema.LARGEST_SEED}.")
    return list(dict.fromkeys(map(int, chosen)))


def _check_same_trial(others: list[Run], run_config: RunConfig) -> None:
    """Raise InputError if the trial's `others`, which are not being trained now, have other settings."""
    for run in others:
        if changed := settings.differences(plans.read_run_config(run).config, settings.as_stored(run_config.config)):
            raise InputError(
                f"{run.path} was trained with another {some(changed)}, and a trial's runs share their settings. "
                "Choose another --name, or train all of its seeds with --overwrite."
            )


def _where_to_start(run: Run, config: Config, resume: bool, overwrite: bool) -> tuple[Run, bool]:
    """Where to train, which is the run or its replacement, and whether from the beginning."""
    existing = [each for each in (run.replacement, run) if each.holds_work]
    if not existing:
        return run, True
    if overwrite:
        return run.replacement, True
    resumable = [each for each in existing if each.latest.exists()]
    if not resumable:
        raise InputError(
            f"{existing[-1].path} holds a run, which cannot be continued without {run.latest.name}. "
            "Pass --overwrite to start it again, or other --seeds."
        )
    if not resume:
        raise InputError(
            f"{run.path} holds a run. Pass --resume to continue it, --overwrite to start it again, or other --seeds."
        )
    for each in resumable:
        changed = settings.differences(plans.read_run_config(each).config, settings.as_stored(config))
        if not changed:
            return each, False
    raise InputError(
        f"{each.path} was trained with another {some(changed)}. Change that back to resume, "
        "or pass --overwrite to start again."
    )


def _get_ready(job: _Job, with_data: bool) -> None:
    """Check the config, and copy the user's code before any run starts, since it may be edited meanwhile."""
    run = job.run
    if job.afresh:
        shutil.rmtree(run.path if run.is_replacement else run.code, ignore_errors=True)
    elif edited := own_code.edited(run):
        warnings.warn(
            f"{some(edited)} changed after {run.path} began. The run goes on with its copy in {run.code.name}/. "
            "To train the new code, pass --overwrite.",
            stacklevel=3,
        )
    with own_code.as_trained(run, settings.located(job.run_config.config, run.project)) as config:
        _check_job(job, config, with_data)
        own_code.keep(run, config)


def _check_job(job: _Job, config: Config, with_data: bool) -> None:
    """Check a config's classes and their arguments, and build its parts once.

    Args:
        job: The run that is about to be trained.
        config: The job's config after `settings.located`. Its own modules must be importable.
        with_data: Whether to check the data too, and to try the config's own baselines on it.

    Raises:
        InputError: For the first fault, with the config's name.
    """
    splits = SPLITS if job.test else ("train", "valid")
    try:
        checks.check_components(config)
        if with_data:
            checks.check_for_training(config, job.run.project, folder.read_manifest(job.run.project), splits)
        _try_parts(job, config, with_data)
    except InputError as error:
        raise InputError(f"{job.run.config_name}: {error}") from error.__cause__


def _try_parts(job: _Job, config: Config, with_data: bool) -> None:
    """Build the config's objects and, `with_data`, run the user's baselines, so that a fault costs no training."""
    from qlib_rl_compat.engine.parts.runner import PartRunner
    from qlib_rl_compat.execution.workflows.scoring.agent import Agent, torch_threads
    from qlib_rl_compat.execution.workflows.scoring.scores import try_own_baselines
    from qlib_rl_compat.training.checkpoint_files import DamagedCheckpointError, UntrustedCheckpointError

    on_the_cpu = {**config, "runtime": {}}  # Under Ray the GPU may be elsewhere.
    try:
        agent = Agent(on_the_cpu, job.run.seed, job.run.fold)
    except InputError:
        raise
    except (DamagedCheckpointError, UntrustedCheckpointError) as error:
        raise InputError(str(error)) from None
    except Exception as error:  # A class may refuse its arguments, or another class, in any way.
        raise InputError(f"its parts cannot be built. {checks.describe_error(error)}") from error
    if not with_data:
        return
    try:
        PartRunner(*(agent.parts[name] for name in ("state_interpreter", "action_interpreter", "reward")))
        agent.loader.load([agent.orders("valid")[0]])
        with torch_threads(config["runtime"].get("threads")):
            try_own_baselines(agent)
    except UnsupportedPartError as error:
        raise InputError(f"A project's runs are scored on arrays, which cannot run {error.part}.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(str(error)) from None


def _train_job(job: _Job) -> None:
    """Train from the start or from the run's latest checkpoint, then score the best one."""
    from qlib_rl_compat.execution.workflows.training import fitting
    from qlib_rl_compat.training import checkpoint_files

    run = job.run
    try:
        located = settings.located(job.run_config.config, run.project)
        with own_code.as_trained(run, located) as config, qlib_setup.only_warnings():
            if not run.result.exists():
                run.path.mkdir(parents=True, exist_ok=True)
                folder.write_text(run.config, job.run_config.json_text())
            scores = fitting.fit(run, job.run_config.config, config, job.afresh, job.test)
            own_code.keep(run, config)  # for what was imported late
        write_result(run, job.run_config, scores.record, scores.valid, scores.test)
    except checkpoint_files.DamagedCheckpointError as error:
        raise InputError(f"{error}{'' if job.afresh else ' To start the run again, pass --overwrite.'}") from None
    except checkpoint_files.UntrustedCheckpointError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        if error.errno and not error.filename:  # as from a writer on a full disk
            error.filename = str(run.path)
        raise
    if run.is_replacement:
        Run(run.project, run.name, run.seed).take_replacement()


def _connect_to_ray() -> ModuleType:
    """The ``ray`` module, connected to a cluster."""
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray: ModuleType = ray_cluster.connect()
    except ImportError as error:
        raise InputError(str(error)) from None
    if callable(on_sigterm) and signal.getsignal(signal.SIGTERM) is not on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler exits without a word.
    return ray


def _train_on_ray(ray: ModuleType, jobs: list[_Job]) -> None:
    """Train each run on the connected cluster, and wait for all of them."""
    gpus = 1 if jobs[0].run_config.config["runtime"].get("use_cuda") else 0
    if gpus and not ray.cluster_resources().get("GPU"):
        raise InputError("runtime.use_cuda is true, but the Ray cluster has no GPU.")
    ray_cluster.run_all(_train_on_node, [{"job": job} for job in jobs], jobs[0].run.name, gpus)


def _train_on_node(job: _Job) -> None:
    if not (job.run.project / folder.MANIFEST).exists():
        raise InputError(f"A Ray node cannot see {job.run.project}. Put the project on a disk that all nodes share.")
    _train_job(job)


def _summary_row(result: Result) -> dict[str, float]:
    run, best = result.run, result.record["best"]
    on_test = {} if result.test is None else result.test[["score", "pa", "ffr"]].mean()
    return {
        "seed": run.seed,
        **({"window": run.fold.number} if run.fold else {}),
        "iterations": len(result.record["history"]),
        "best_iteration": best["iteration"],
        "valid_best": best.get(result.record["monitor"], math.nan),
        "valid_score": result.valid_score,
        "valid_pa": best.get("val/pa", math.nan),
        **{f"test_{figure}": on_test.get(figure, math.nan) for figure in ("score", "pa", "ffr")},
    }
