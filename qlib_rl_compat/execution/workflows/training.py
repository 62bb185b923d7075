"""`train`: run a project's config with one seed or several."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Iterator

import filelock
import pandas as pd

from qlib_rl_compat import install
from qlib_rl_compat.activation import switch
from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import components, folder, schema, settings
from qlib_rl_compat.execution.project.runs import Run


@dataclass(frozen=True, repr=False)
class Trained:
    """What `train` achieved. Printing it gives the command's output."""

    path: Path
    """The folder with one run for each seed."""
    table: pd.DataFrame
    """By seed: iterations, best_iteration, valid_pa, test_pa and test_ffr."""

    def __repr__(self) -> str:
        headings = ["seed", "iterations", "best at", "valid PA (bp)", "test PA (bp)", "test FFR"]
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
) -> Trained:
    """Train ``configs/<config>.yml`` with each seed, and evaluate each run's best checkpoint on the test orders.

    `seeds` defaults to the config's own. A run that exists is continued with `resume`, started again with
    `overwrite`, and otherwise left alone. With `ray`, the seeds train side by side on a Ray cluster.
    Bad input raises ValueError.
    """
    root = Path(project).resolve()
    folder.read_manifest(Path(project))
    if resume and overwrite:
        raise InputError("Pass either --resume or --overwrite.")
    path = settings.find_config(Path(project), config)
    written = settings.read_config(path)
    chosen = [written["runtime"].get("seed", 1)] if seeds is None else list(dict.fromkeys(map(int, seeds)))
    if not chosen or not all(0 <= seed <= schema.LARGEST_SEED for seed in chosen):
        raise InputError(f"--seeds: give one or more whole numbers from 0 to {schema.LARGEST_SEED}.")
    runs = [Run(root, path.stem, seed) for seed in chosen]

    with _locked(runs):
        for run in runs:
            if run.latest.exists() and not overwrite:
                _check_resumable(run, written, resume)
        _install()
        cluster = _connect() if ray else None
        components.check_components(settings.located(written, root), path)
        fresh = [overwrite or not run.latest.exists() for run in runs]
        if cluster is None:
            from qlib_rl_compat.execution.workflows.fitting import fit

            for run, afresh in zip(runs, fresh):
                fit(run, written, afresh)
        else:
            from qlib_rl_compat.execution.workflows.on_ray import fit_all

            fit_all(cluster, runs, written, fresh)
    return Trained(Path(project) / "runs" / path.stem, pd.DataFrame(map(_summary, runs)).set_index("seed"))


def _install() -> None:
    if not {"compat", "repair"} <= switch.read().kinds:
        raise InputError("train needs the compat and repair patches. Unset QLIB_RL_COMPAT, or use Qlib's own command.")
    install()


def _connect() -> Any:
    try:
        return ray_cluster.connect()
    except ImportError as error:
        raise InputError(str(error)) from None


@contextlib.contextmanager
def _locked(runs: list[Run]) -> Iterator[None]:
    with contextlib.ExitStack() as locks:
        for run in runs:
            run.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                locks.enter_context(filelock.FileLock(run.path.with_name(f".{run.path.name}.lock"), timeout=0))
            except filelock.Timeout:
                raise InputError(f"Another process is training {run.path}.") from None
        yield


def _check_resumable(run: Run, config: dict[str, Any], resume: bool) -> None:
    if not resume:
        raise InputError(
            f"{run.path} holds a run. Pass --resume to continue it, --overwrite to start it again, or other --seeds."
        )
    changed = settings.differences(folder.read_json(run.config)["config"], json.loads(json.dumps(config, default=str)))
    if changed:
        raise InputError(
            f"{run.path} was trained with another {some(changed)}. Change that back to resume, "
            "or pass --overwrite to start again."
        )


def _summary(run: Run) -> dict[str, Any]:
    result, orders = folder.read_json(run.result), pd.read_csv(run.orders)
    return {
        "seed": run.seed,
        "iterations": len(result["history"]),
        "best_iteration": result["best"]["iteration"],
        "valid_pa": result["best"].get("val/pa", float("nan")),
        "test_pa": orders["pa"].mean(),
        "test_ffr": orders["ffr"].mean(),
    }
