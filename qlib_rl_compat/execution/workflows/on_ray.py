"""The runs of `train`, side by side on a Ray cluster."""

from __future__ import annotations

from types import ModuleType

from qlib_rl_compat.envs import ray_cluster
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.folder import MANIFEST
from qlib_rl_compat.execution.workflows import one_run


def _finish(job: one_run.Job) -> None:
    if not (job.run.project / MANIFEST).exists():
        raise InputError(f"A Ray node cannot see {job.run.project}. Put the project on a disk that all nodes share.")
    one_run.finish(job)


def finish_all(ray: ModuleType, jobs: list[one_run.Job]) -> None:
    """Train each run on the connected cluster, and wait for all of them."""
    gpus = 1 if jobs[0].plan.config["runtime"].get("use_cuda") else 0
    if gpus and not ray.cluster_resources().get("GPU"):
        raise InputError("runtime.use_cuda is true, but the Ray cluster has no GPU.")
    ray_cluster.run_all(_finish, [{"job": job} for job in jobs], jobs[0].run.name, gpus)
