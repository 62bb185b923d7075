"""The runs of `train`, side by side on a Ray cluster."""

from __future__ import annotations

import os
from typing import Any

from tqdm.auto import tqdm

from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.project.errors import ProjectError
from qlib_rl_compat.execution.project.folder import MANIFEST
from qlib_rl_compat.execution.project.runs import Run


def _fit(whereabouts: tuple[str, list[str]], run: Run, config: dict[str, Any], afresh: bool) -> None:
    ray_cluster.settle_in(*whereabouts)
    if not (run.project / MANIFEST).exists():
        raise ProjectError(f"A Ray node cannot see {run.project}. Put the project on a disk that all nodes share.")
    from qlib_rl_compat.execution.project.fitting import fit

    fit(run, config, afresh)


def fit_all(ray: Any, runs: list[Run], config: dict[str, Any], fresh: list[bool]) -> None:
    """One run that fails does not stop the others. Its error is raised when they have finished."""
    gpus = 1 if config["runtime"].get("use_cuda") else 0
    if gpus and not ray.cluster_resources().get("GPU"):
        raise ProjectError("runtime.use_cuda is true, but the Ray cluster has no GPU.")
    switches = {name: value for name, value in os.environ.items() if name.startswith("QLIB_RL_COMPAT")}
    # A retry would wipe the progress of a run that began afresh, so that is left to --resume.
    remote = ray.remote(_fit).options(
        num_gpus=gpus, max_retries=0, runtime_env={"env_vars": switches} if switches else None
    )
    tasks = [remote.remote(ray_cluster.whereabouts(), run, config, afresh) for run, afresh in zip(runs, fresh)]
    pending = tasks
    try:
        for _ in tqdm(tasks, desc=f"{runs[0].name} on Ray", unit=" seeds", disable=None):
            pending = ray.wait(pending)[1]
    finally:
        for task in pending:
            ray.cancel(task, force=True)
    try:
        ray.get(tasks)
    except ProjectError as error:
        raise getattr(error, "cause", error) from None
