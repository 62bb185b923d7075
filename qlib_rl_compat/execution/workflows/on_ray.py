"""The runs of `train`, side by side on a Ray cluster."""

from __future__ import annotations

from types import ModuleType

from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.folder import MANIFEST
from qlib_rl_compat.execution.project.runs import Run
from qlib_rl_compat.execution.project.settings import Config


def _fit(run: Run, config: Config, afresh: bool) -> None:
    if not (run.project / MANIFEST).exists():
        raise InputError(f"A Ray node cannot see {run.project}. Put the project on a disk that all nodes share.")
    from qlib_rl_compat.execution.workflows.fitting import fit

    fit(run, config, afresh)


def fit_all(ray: ModuleType, starts: list[tuple[Run, bool]], config: Config) -> None:
    """Train each run, afresh or not, on the connected cluster, and wait for all of them."""
    gpus = 1 if config["runtime"].get("use_cuda") else 0
    if gpus and not ray.cluster_resources().get("GPU"):
        raise InputError("runtime.use_cuda is true, but the Ray cluster has no GPU.")
    jobs = [{"run": run, "config": config, "afresh": afresh} for run, afresh in starts]
    ray_cluster.run_all(_fit, jobs, starts[0][0].name, gpus)
