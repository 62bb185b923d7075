"""Gives Qlib's three empty writer classes their behaviour, and tells them what the trainer is doing."""

from __future__ import annotations

import contextlib
import inspect
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.patching import ShapeError, require, wrap


def fill_in_writers(module: ModuleType) -> None:
    from qlib_rl_compat.tracking.episodes import EpisodeFiles
    from qlib_rl_compat.tracking.mlflow import MlflowRun
    from qlib_rl_compat.tracking.tensorboard import EventFiles

    bases = {"TensorboardWriter": EventFiles, "MlflowWriter": MlflowRun, "PickleWriter": EpisodeFiles}
    for name in bases:
        if any(map(inspect.isfunction, vars(require(module, name)).values())):
            raise ShapeError(f"this Qlib has a {name} of its own")
    for name, base in bases.items():
        getattr(module, name).__bases__ = (base,)


def inform_writers(module: ModuleType) -> None:
    from qlib_rl_compat.tracking.stages import StageWriter

    require(module, "Trainer._call_callback_hooks")
    require(module, "TrainingVesselBase.log", "self", "name", "value")

    def writers(trainer: Any) -> list[StageWriter]:
        return [logger for logger in trainer.loggers if isinstance(logger, StageWriter)]

    @wrap(module.Trainer, "_call_callback_hooks")
    def call_hooks(original: Callable[..., None], self: Any, hook_name: str, *args: Any, **kwargs: Any) -> None:
        for writer in writers(self):
            writer.on_trainer_hook(hook_name, self)
        original(self, hook_name, *args, **kwargs)

    for method in ("fit", "test"):

        @wrap(module.Trainer, method)
        def run(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
            try:
                original(self, *args, **kwargs)
            except BaseException:
                for writer in writers(self):
                    with contextlib.suppress(Exception):  # the first error is the one to report
                        writer.close(failed=True)
                raise

    @wrap(module.TrainingVesselBase, "log")
    def log(original: Callable[..., None], self: Any, name: str, value: Any) -> None:
        original(self, name, value)
        for writer in writers(self.trainer):
            writer.on_vessel_log(name, value)
