"""Opening an MLflow store, and finding an experiment and a run in it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING
from urllib.parse import urlparse

if TYPE_CHECKING:
    from mlflow.tracking import MlflowClient


def allow_if_folder(uri: str) -> None:
    """Give MLflow the consent that it asks for before it opens a folder as a store. The user's own setting stays."""
    scheme = urlparse(str(uri)).scheme
    if scheme == "file" or len(scheme) <= 1:  # one letter is a Windows drive
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")


def open_experiment(name: str, tracking_uri: str | None) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment, which is made if it is new."""
    import filelock
    import mlflow
    import platformdirs

    allow_if_folder(tracking_uri or mlflow.get_tracking_uri())
    cache = platformdirs.user_cache_path("qlib-rl-compat")
    cache.mkdir(parents=True, exist_ok=True)
    # Side by side, runs would each set up a new database, and a folder would take two experiments of one name.
    with filelock.FileLock(cache / "mlflow.lock"):
        client = mlflow.tracking.MlflowClient(tracking_uri)
        if client.get_experiment_by_name(name) is None:
            try:
                client.create_experiment(name)
            except mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another machine was first
                    raise
        experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage == "deleted":
        raise ValueError(
            f"The MLflow experiment {name!r} was deleted, and its name stays taken. Give MlflowWriter another "
            f"experiment, or restore this one: mlflow experiments restore --experiment-id {experiment.experiment_id}"
        )
    return client, experiment.experiment_id


def can_continue(client: MlflowClient, run_id: str, experiment_id: str) -> bool:
    """Whether the run is in this experiment of this store, and has not been deleted."""
    from mlflow import MlflowException

    try:
        run = client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False
    return bool(run.experiment_id == experiment_id and run.lifecycle_stage == "active")
