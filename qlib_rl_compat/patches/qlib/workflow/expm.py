"""Qlib records to an ``mlruns`` folder by default, which current MLflow opens only when told that it may."""

from __future__ import annotations

from qlib.workflow.expm import MLflowExpManager

from qlib_rl_compat.patches._changes import assign
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.tracking import allow_if_folder


def mlflow_folder() -> None:
    connect = require(MLflowExpManager, "client.fget")

    def client(self: MLflowExpManager) -> object:
        allow_if_folder(self.uri)
        return connect(self)

    assign(MLflowExpManager, "client", property(client))
