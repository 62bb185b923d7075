"""`train`: run a project's config with one seed or several."""

from __future__ import annotations

import contextlib
import json
import signal
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Iterable

import pandas as pd

from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import components, folder, folds, locks, schema, settings
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.workflows import needed_patches


@dataclass(frozen=True, repr=False)
class Trained:
    """What `train` achieved. Printing it gives the command's output."""

    path: Path
    """The folder with one run for each seed. With `walk_forward`, that of the last window."""
    table: pd.DataFrame
    """By seed, and with `walk_forward` by window too: iterations, best_iteration, valid_pa, test_pa and test_ffr."""

    def __repr__(self) -> str:
        headings = [*self.table.index.names, "iterations", "best at", "valid PA (bp)", "test PA (bp)", "test FFR"]
        formats = {"valid_pa": "{:+.2f}".format, "test_pa": "{:+.2f}".format, "test_ffr": "{:.1%}".format}
        table = self.table.reset_index().to_string(index=False, header=headings, formatters=formats, na_rep="-")
        return f"{table}\nCheckpoints and results are in {self.path}"


def train(
    project: folder.PathLike,
    config: str = "opds",
    *,
    seeds: Iterable[int] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    ray: bool = False,
    walk_forward: int | None = None,
) -> Trained:
    """Train ``configs/<config>.yml`` with each seed, and evaluate each run's best checkpoint on the test orders.

    `seeds` defaults to the config's own. A run that exists is continued with `resume`, started again with
    `overwrite`, and otherwise left alone. With `ray`, the seeds train side by side on a Ray cluster.
    With `walk_forward`, each seed is trained on that many rolling windows, whose test periods `report` joins.
    A run's results stay until the new ones are complete. Bad input raises ValueError.
    """
    if resume and overwrite:
        raise InputError("Pass either --resume or --overwrite.")
    root = Path(project).resolve()
    with contextlib.ExitStack() as held:
        with locks.for_opening(Path(project)):
            manifest = folder.read_manifest(Path(project))
            path = settings.find_config(Path(project), config)
            written = settings.read_config(path)
            names = [path.stem + suffix for suffix in _suffixes(walk_forward, manifest)]
            runs = [Run(root, name, seed) for seed in _seeds(written, seeds) for name in names]
            for run in runs:
                held.enter_context(locks.for_training(run))
        starts = [_start(run, written, resume, overwrite) for run in runs]
        needed_patches.install("train")
        cluster = _connect() if ray else None
        located = settings.located(written, root)
        held.enter_context(components.own_modules(located, root))
        components.check_components(located, path)
        if cluster is None:
            from qlib_rl_compat.execution.workflows.fitting import fit

            for run, afresh in starts:
                fit(run, written, afresh)
        else:
            from qlib_rl_compat.execution.workflows.on_ray import fit_all

            fit_all(cluster, starts, written)
        table = pd.DataFrame(map(_summary, runs)).set_index("seed" if walk_forward is None else ["seed", "window"])
        return Trained(Path(project) / "runs" / names[-1], table)


def _suffixes(walk_forward: int | None, manifest: dict[str, Any]) -> list[str]:
    if walk_forward is None:
        return [""]
    folds.check(walk_forward, *(manifest["splits"][split]["days"] for split in folds.SPLITS))
    return [folds.Fold(number, walk_forward).suffix for number in range(1, walk_forward + 1)]


def _seeds(config: settings.Config, seeds: Iterable[int] | None) -> list[int]:
    chosen = [config["runtime"].get("seed", 1)] if seeds is None else list(dict.fromkeys(map(int, seeds)))
    if not chosen or not all(0 <= seed <= schema.LARGEST_SEED for seed in chosen):
        raise InputError(f"--seeds: give one or more whole numbers from 0 to {schema.LARGEST_SEED}.")
    return chosen


def _connect() -> ModuleType:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray: ModuleType = ray_cluster.connect()
    except ImportError as error:
        raise InputError(str(error)) from None
    if callable(on_sigterm) and signal.getsignal(signal.SIGTERM) is not on_sigterm:
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler exits without a word.
    return ray


def _start(run: Run, config: settings.Config, resume: bool, overwrite: bool) -> tuple[Run, bool]:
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
    as_stored = json.loads(json.dumps(config, default=str))
    for each in resumable:
        changed = settings.differences(folder.read_json(each.config)["config"], as_stored)
        if not changed:
            return each, False
    raise InputError(
        f"{each.path} was trained with another {some(changed)}. Change that back to resume, "
        "or pass --overwrite to start again."
    )


def _summary(run: Run) -> dict[str, Any]:
    result, orders = folder.read_json(run.result), pd.read_csv(run.orders)
    return {
        "seed": run.seed,
        **({"window": run.fold.number} if run.fold else {}),
        "iterations": len(result["history"]),
        "best_iteration": result["best"]["iteration"],
        "valid_pa": result["best"].get("val/pa", float("nan")),
        "test_pa": orders["pa"].mean(),
        "test_ffr": orders["ffr"].mean(),
    }
