"""Log writers: the values that they take, bases that know the stage, and the bodies of two of Qlib's.

Qlib leaves ``TensorboardWriter``, ``PickleWriter`` and ``MlflowWriter`` empty. The patch ``writers`` gives them
`EventFiles`, `EpisodeFiles` and `mlflow.MlflowRun` as their bases.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
import numbers
import os
import pickle
import re
import time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np
import pandas as pd
from qlib.rl.utils.log import LogBuffer, LogLevel, LogWriter

from qlib_rl_compat.extras import import_extra
from qlib_rl_compat.files import replacing

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_STAGES = {"on_train_start": "train", "on_validate_start": "val", "on_test_start": "test"}
_PER_EPISODE = ("rews", "lens", "idxs")
_EVENT_FILES = "events.out.tfevents.*"
_EPISODES_FORMAT = 1


def _unboxed(value: Any) -> Any:
    """The Python value in a NumPy scalar, or in an array or tensor of no dimensions. Anything else as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def as_float(value: object) -> object:
    """A number of any type as a float, the only kind that the writers see. Anything else as it is."""
    if type(value) in (float, str, pd.Timestamp):
        return value
    if isinstance(value, (float, int)):
        return float(value)
    single = _unboxed(value)
    is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
    return float(single) if isinstance(single, (numbers.Real, Decimal, np.bool_)) and not is_time else value


@functools.lru_cache(maxsize=1024)
def _as_text(name_or_text: object) -> Any:
    is_formula = isinstance(name_or_text, str) and _FORMULA.match(name_or_text) and not _NUMBER.fullmatch(name_or_text)
    return f"'{name_or_text}" if is_formula else name_or_text


def spreadsheet_safe(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with an apostrophe before each name or text that a spreadsheet would run as a formula."""
    return {_as_text(name): _as_text(value) if isinstance(value, str) else value for name, value in row.items()}


class StageWriter(LogWriter):
    """A writer that the trainer tells of its stages, and of what the vessel logs."""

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
        self.hparams = {} if hparams is None else _flatten(hparams)
        self._from_vessel: dict[str, float] = {}

    def open(self, resumed_after: int) -> None:
        """Get ready to write, if not ready yet. `resumed_after` is the checkpoint's iteration, or 0."""
        raise NotImplementedError

    def write(self, scalars: dict[str, float]) -> None:
        """Store these numbers, by tag, at the present `iteration`."""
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


def _flatten(config: Any, prefix: str = "") -> dict[str, bool | int | float | str]:
    """Any configuration as flat numbers and text: ``{"policy": {"lr": 1}}`` gives ``policy/lr``."""
    if not isinstance(config, Mapping):
        config = config._asdict() if hasattr(config, "_asdict") else getattr(config, "__dict__", {"hparams": config})
    flat: dict[str, bool | int | float | str] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            flat.update(_flatten(value, f"{prefix}{key}/"))
        else:
            plain = _unboxed(value)
            flat[f"{prefix}{key}"] = plain if type(plain) in (bool, int, float, str) else str(plain)
    return flat


class EventFiles(MetricWriter):
    """``qlib.rl.utils.log.TensorboardWriter``: writes each iteration's metrics and losses for TensorBoard.

    The step is the iteration, from 1. After a resume from an earlier checkpoint, TensorBoard shows each step once.

    Args:
        folder: Where the event files go.
        hparams: Any configuration. Nested keys become ``policy/lr``, and what is no number becomes text.
        loglevel: The lowest of Qlib's log levels that is written.

    Raises:
        ImportError: TensorBoard is not installed.
    """

    def __init__(
        self, folder: str | os.PathLike[str], hparams: object = None, loglevel: int = LogLevel.PERIODIC
    ) -> None:
        super().__init__(hparams, loglevel)
        import_extra("torch.utils.tensorboard", "TensorboardWriter", "tensorboard")
        self.folder = Path(folder)
        self._events: Any = None
        self._hparams_written = False

    def open(self, resumed_after: int) -> None:
        if resumed_after:
            self.close()
        if self._events is None and not self._start_file(resumed_after):
            # TensorBoard reads files in the order of their names. Within one second, the tenth sorts before the ninth.
            self.close()
            time.sleep(1 - time.time() % 1)
            self._start_file(resumed_after)

    def _start_file(self, resumed_after: int) -> bool:
        """Returns whether the new file sorts last."""
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from torch.utils.tensorboard import SummaryWriter

        earlier = set(self.folder.glob(_EVENT_FILES))
        self._events = SummaryWriter(str(self.folder))
        # Iterations that were logged after the checkpoint are run again, and a START event hides the first try.
        # Two, because TensorBoard's own server takes a folder's first for the beginning of the run.
        start = SessionLog(status=SessionLog.START)
        for _ in range(2 if resumed_after else 0):
            self._events.file_writer.add_event(Event(session_log=start), resumed_after + 1)
        return max(self.folder.glob(_EVENT_FILES), default=None) not in earlier

    def write(self, scalars: dict[str, float]) -> None:
        if self.hparams and not self._hparams_written:
            self._write_hparams(scalars)
        for tag, value in scalars.items():
            self._events.add_scalar(tag, value, self.iteration)
        self._events.flush()

    def _write_hparams(self, scalars: dict[str, float]) -> None:
        from torch.utils.tensorboard.summary import hparams

        # Not add_hparams, which starts a run of its own that has none of the curves.
        values = {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in self.hparams.items()
        }
        validated = [tag.replace("train/", "val/", 1) for tag in scalars if tag.startswith("train/")]
        for summary in hparams(values, dict.fromkeys([*scalars, *validated], 0)):
            self._events.file_writer.add_summary(summary)
        self._hparams_written = True

    def close(self, failed: bool = False) -> None:
        if self._events is not None:
            self._events.close()
            self._events = None


class EpisodeFiles(StageWriter):
    """``qlib.rl.utils.log.PickleWriter``: writes whole episodes, with their observations, actions, rewards and logs.

    Each stage of each iteration gets a file such as ``val-0003.pkl``, and none is overwritten. A stage's episodes
    stay in memory until it ends.

    Args:
        folder: Where the files go.
        loglevel: The lowest of Qlib's log levels that is written. Qlib logs the actions only at ``DEBUG``.
    """

    def __init__(self, folder: str | os.PathLike[str], loglevel: int = LogLevel.DEBUG) -> None:
        super().__init__(loglevel)
        self.folder = Path(folder)
        self._observations: dict[int, list[Any]] = {}
        self._episodes: list[dict[str, Any]] = []

    def on_env_all_ready(self) -> None:
        super().on_env_all_ready()
        self._episodes = []

    def on_env_reset(self, env_id: int, obs: object) -> None:
        super().on_env_reset(env_id, obs)
        self._observations[env_id] = [copy.deepcopy(obs)]

    def on_env_step(self, env_id: int, obs: object, rew: float, done: bool, info: dict[str, Any]) -> None:
        super().on_env_step(env_id, obs, rew, done, info)
        self._observations[env_id].append(copy.deepcopy(obs))
        if not done:
            return
        logs = self.episode_logs[env_id]
        episode = {
            "observations": self._observations.pop(env_id),
            "actions": [step.get("policy_act") for step in logs],
            "rewards": self.episode_rewards[env_id],
            "logs": [{name: step[name] for name in step if name not in ("obs", "policy_act")} for step in logs],
        }
        self._episodes.append(episode)

    def on_env_all_done(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        stem = f"{self.stage}-{self.iteration:04d}"
        names = itertools.chain([f"{stem}.pkl"], (f"{stem}-{n}.pkl" for n in itertools.count(2)))
        path = next(self.folder / name for name in names if not (self.folder / name).exists())
        stored = {
            "format": _EPISODES_FORMAT,
            "stage": self.stage,
            "iteration": self.iteration,
            "episodes": self._episodes,
        }
        with replacing(path) as draft, draft.open("wb") as file:
            pickle.dump(stored, file, protocol=4)
        self._episodes = []
