"""The body of Qlib's ``MlflowWriter``: its keys, its store and its run."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
import warnings
from typing import TYPE_CHECKING, Any, Collection

from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.extras import import_extra
from qlib_rl_compat.files import is_windows_device
from qlib_rl_compat.tracking import allow_if_folder
from qlib_rl_compat.tracking.writers import MetricWriter

if TYPE_CHECKING:
    from mlflow.tracking import MlflowClient

_KEY_LENGTH = 250
_BATCH = {"metrics": 100, "params": 10}
"""A server takes 1 MB a request, and one parameter can be 72 kB as JSON."""


def _legal_key(name: str) -> str:
    """The name as a key that MLflow takes: short, and safe as a path. A changed one gets a hash, so no two merge."""
    parts = [re.sub(r"[^\w\-. ]|^\.", "_", part) or "_" for part in name.split("/")]
    if os.name == "nt":  # Windows drops a file name's last period or space, so MLflow refuses them there
        parts = [re.sub(r"[. ]$", "_", part) for part in parts]
        parts = [f"_{part}" if is_windows_device(part) else part for part in parts]
    key = "/".join(parts)
    return key if key == name and len(key.encode()) <= _KEY_LENGTH else _with_hash(key, name)


def _with_hash(key: str, name: str) -> str:
    shortened = key.encode()[: _KEY_LENGTH - 7].decode(errors="ignore")
    return f"{shortened}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _unnested(key: str, known: Collection[str]) -> str:
    """The key, changed so that it is neither below nor above a `known` one.

    The file store keeps each key in a file of that name, so ``loss`` and ``loss/clip`` cannot both exist.
    """
    path, *rest = key.split("/")
    for part in rest:
        path += f".{part}" if path in known else f"/{part}"
    return f"{path}_" if any(other.startswith(f"{path}/") for other in known) else path


def _key_for(name: str, known: Collection[str]) -> str:
    """A key for the name that shares no file with another of the `known` keys."""
    key = _unnested(_legal_key(name), known)
    ignores_case = sys.platform in ("win32", "darwin")
    if ignores_case and key not in known and key.lower() in map(str.lower, known):
        return _with_hash(key, name)
    return key


def _active_recorder() -> Any:
    from qlib.workflow import R

    try:
        recorder = R.exp_manager.active_experiment.active_recorder
    except AttributeError:
        recorder = None
    if recorder is None:
        raise RuntimeError(
            "MlflowWriter has nowhere to write. Train inside `with R.start(experiment_name=...):`, "
            'or name an experiment: MlflowWriter(experiment="...").'
        )
    return recorder


class MlflowRun(MetricWriter):
    """``qlib.rl.utils.log.MlflowWriter``: writes each iteration's metrics and losses to MLflow.

    Args:
        experiment: Gets a run of its own, which a resume continues. With None, the writer uses Qlib's active
            recorder, so train inside ``with R.start(...)``.
        hparams: Any configuration, logged as the run's parameters. Nested keys become ``policy/lr``.
        tracking_uri: The store that has `experiment`. By default it is MLflow's own setting.
        loglevel: The lowest of Qlib's log levels that is written.

    Raises:
        ImportError: MLflow 2.8 or later is not installed.
        RuntimeError: In a fit or a test: there is no recorder to write to, or the run has been deleted.
        ValueError: When a fit or a test starts: the experiment has been deleted.
    """

    def __init__(
        self,
        experiment: str | None = None,
        hparams: object = None,
        tracking_uri: str | None = None,
        loglevel: int = LogLevel.PERIODIC,
    ) -> None:
        super().__init__(hparams, loglevel)
        import_extra("mlflow.tracking", "MlflowWriter", "mlflow>=2.8")
        self.experiment, self.tracking_uri = experiment, tracking_uri
        self.run_id: str | None = None
        self._client: Any = None
        self._metric_keys: set[str] = set()

    def open(self, resumed_after: int) -> None:
        if self._client is not None:
            return
        if self.experiment is None:
            recorder = _active_recorder()
            client, self.run_id = recorder.client, recorder.id
        else:
            client, experiment_id = open_experiment(self.experiment, self.tracking_uri)
            if self.run_id is not None and _can_continue(client, self.run_id, experiment_id):
                client.update_run(self.run_id, "RUNNING")
            else:
                if self.run_id is not None:
                    message = f"The MLflow run {self.run_id} was deleted or is elsewhere, so a new run continues it."
                    warnings.warn(message, stacklevel=2)
                self.run_id = client.create_run(experiment_id).info.run_id
        self._client = client
        self._write_hparams(resumed_after)

    def _write_hparams(self, resumed_after: int) -> None:
        from mlflow.entities import Param
        from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

        logged = self._client.get_run(self.run_id).data
        known, self._metric_keys = dict(logged.params), set(logged.metrics)
        params = []
        for name, value in self.hparams.items():
            text, key = str(value)[:MAX_PARAM_VAL_LENGTH], _key_for(name, known)
            if known.get(key, text) != text:  # MLflow never lets a parameter change
                key = _key_for(f"{name} from iteration {resumed_after + 1}", known)
            if key not in known:
                known[key] = text
                params.append(Param(key, text))
        self._log("params", params)

    def _log(self, kind: str, entries: list[Any]) -> None:
        from mlflow import MlflowException

        try:
            for start in range(0, len(entries), _BATCH[kind]):
                # The user may have made logging asynchronous, which would hide errors and could outlive the run.
                self._client.log_batch(self.run_id, **{kind: entries[start : start + _BATCH[kind]]}, synchronous=True)
        except MlflowException as error:
            if self._client.get_run(self.run_id).info.lifecycle_stage != "deleted":
                raise
            raise RuntimeError(
                f"The MLflow run {self.run_id} was deleted during training. Resume from a checkpoint for a new run."
            ) from error

    def write(self, scalars: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = []
        for tag in sorted(scalars):
            key = _key_for(tag, self._metric_keys)
            self._metric_keys.add(key)
            metrics.append(Metric(key, scalars[tag], now, self.iteration))
        self._log("metrics", metrics)

    def close(self, failed: bool = False) -> None:
        if self._client is not None and self.experiment is not None:
            self._client.set_terminated(self.run_id, "FAILED" if failed else "FINISHED")
        self._client = None

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "run_id": self.run_id}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.run_id, self._client = state_dict.get("run_id"), None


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


def _can_continue(client: MlflowClient, run_id: str, experiment_id: str) -> bool:
    """Whether the run is in this experiment of this store, and has not been deleted."""
    from mlflow import MlflowException

    try:
        run = client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False
    return bool(run.experiment_id == experiment_id and run.lifecycle_stage == "active")
