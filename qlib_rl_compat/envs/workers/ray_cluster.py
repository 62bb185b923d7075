"""Finding a Ray cluster, and running jobs on it."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import pickle
import sys
from typing import Any, Callable, Mapping, Sequence

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.envs.workers import startup_calls
from qlib_rl_compat.extras import import_extra


def connect() -> Any:
    """The ``ray`` module, connected: as it already is, to ``RAY_ADDRESS``, or to a private cluster on loopback."""
    ray = import_extra("ray", "Running on Ray", "ray>=2.10")
    if ray.is_initialized():
        return ray
    if os.environ.get("RAY_ADDRESS"):
        ray.init()
        return ray
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray swaps loopback for the machine's own address unless clusters are switched off. It reads that switch on
    # import, which tianshou has done already.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with shadowing(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False):
        if not ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
            raise RuntimeError(
                "This release of Ray would start a cluster that other machines can reach. "
                "Call ray.init() yourself, or set RAY_ADDRESS."
            )
        ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="WARNING")
    return ray


class DriverSettings:
    """The folder, import path and patches of the process that starts the work, which Ray calls the driver."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._import_path = list(sys.path)
        self._calls = set(startup_calls)

    def adopt(self) -> None:
        """On a Ray worker: see relative paths and the user's modules as the driver does, where this node has them."""
        with contextlib.suppress(OSError):
            os.chdir(self._folder)
        sys.path.extend(entry for entry in self._import_path if entry not in sys.path)
        for call in self._calls:
            call()


def runtime_env() -> dict[str, Any] | None:
    """Carries this package's environment variables to the workers."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("QLIB_RL_COMPAT")}
    return {"env_vars": variables} if variables else None


def _run_job(driver: DriverSettings, pickled: bytes) -> Any:
    driver.adopt()
    function, job = pickle.loads(pickled)  # only now, since unpickling imports the user's modules and Qlib
    return function(**job)


def run_all(function: Callable[..., Any], jobs: Sequence[Mapping[str, Any]], label: str, gpus: int = 0) -> list[Any]:
    """Run ``function(**job)`` on Ray for each job. One that fails does not stop the others: its error comes last.

    Args:
        function: What to run.
        jobs: The keyword arguments of each call.
        label: For the progress bar.
        gpus: How many each job reserves.

    Returns:
        The results, in the order of the jobs.
    """
    from tqdm.auto import tqdm

    from qlib_rl_compat.envs.workers.transport import dumps

    ray = connect()
    # No retries: a second try at a training run that began afresh would wipe its progress.
    remote = ray.remote(_run_job).options(num_gpus=gpus, max_retries=0, runtime_env=runtime_env())
    pending = tasks = [remote.remote(DriverSettings(), dumps((function, job), by_value=True)) for job in jobs]
    try:
        for _ in tqdm(tasks, desc=f"{label} on Ray", disable=None):
            pending = ray.wait(pending)[1]
    finally:
        for task in pending:
            ray.cancel(task, force=True)
    try:
        return list(ray.get(tasks))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
