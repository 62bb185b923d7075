"""Writers that know which stage and iteration they are writing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
from qlib.rl.utils.log import LogBuffer, LogLevel, LogWriter

from qlib_rl_compat.training.logs import as_float

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer

_STAGES = {"on_train_start": "train", "on_validate_start": "val", "on_test_start": "test"}
_PER_EPISODE = ("rews", "lens", "idxs")


class StageWriter(LogWriter):
    stage = "test"
    iteration = 0
    """From 1 in a fit. A test has the number of iterations behind it; without a trainer, collects are counted."""
    _has_trainer = False

    def on_trainer_hook(self, hook_name: str, trainer: Trainer) -> None:
        """Called before the trainer's callbacks."""
        self._has_trainer = True
        if hook_name in _STAGES:
            self.stage = _STAGES[hook_name]
            self.iteration = getattr(trainer, "current_iter", 0) + (self.stage != "test")

    def on_vessel_log(self, name: str, value: object) -> None:
        """Called with each of the collector's statistics and the losses."""

    def close(self, failed: bool = False) -> None:
        """Called when a fit or a test ends."""

    def on_env_all_ready(self) -> None:
        super().on_env_all_ready()
        self.iteration += not self._has_trainer


def stage_writers(trainer: Trainer) -> list[StageWriter]:
    """Those of the trainer's loggers that want to hear of stages."""
    return [logger for logger in trainer.loggers if isinstance(logger, StageWriter)]


class MetricWriter(StageWriter, LogBuffer):
    """Hands `write` the numbers of ``trainer.metrics`` and the losses, once for each stage of each iteration."""

    def __init__(self, hparams: object, loglevel: int = LogLevel.PERIODIC) -> None:
        super().__init__(_ignore, loglevel)
        self.hparams = {} if hparams is None else flatten(hparams)
        self._from_vessel: dict[str, float] = {}

    def open(self, resumed_after: int) -> None:
        """Get ready to write, if not ready already."""
        raise NotImplementedError

    def write(self, scalars: dict[str, float]) -> None:
        raise NotImplementedError

    def on_vessel_log(self, name: str, value: object) -> None:
        if isinstance(value, (list, np.ndarray)) and np.size(value) and np.asarray(value).dtype.kind in "fiu":
            value = np.mean(value)
        number = as_float(value)
        if isinstance(number, float) and name not in _PER_EPISODE:
            self._from_vessel[name if name.partition("/")[0] == "loss" else f"{self.stage}/{name}"] = number

    def on_env_all_done(self) -> None:
        self._write({f"{self.stage}/{name}": float(value) for name, value in self.collect_metrics().items()})

    def _write(self, metrics: dict[str, float]) -> None:
        scalars, self._from_vessel = {**self._from_vessel, **metrics}, {}
        if scalars:
            self.open(0)
            self.write(scalars)

    def on_trainer_hook(self, hook_name: str, trainer: Trainer) -> None:
        self._write({})  # a vessel may log after its collector guard has ended
        super().on_trainer_hook(hook_name, trainer)
        if hook_name in ("on_fit_start", "on_test_start"):
            self.open(trainer.current_iter if hook_name == "on_fit_start" else 0)
        elif hook_name in ("on_fit_end", "on_test_end"):
            self.close()


def _ignore(*args: object) -> None:
    pass


def flatten(config: Any, prefix: str = "") -> dict[str, bool | int | float | str]:
    """Any configuration as flat numbers and text: ``{"policy": {"lr": 1}}`` gives ``policy/lr``."""
    if not isinstance(config, Mapping):
        config = config._asdict() if hasattr(config, "_asdict") else getattr(config, "__dict__", {"hparams": config})
    flat: dict[str, bool | int | float | str] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            plain = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
            flat[f"{prefix}{key}"] = plain if type(plain) in (bool, int, float, str) else str(plain)
    return flat
