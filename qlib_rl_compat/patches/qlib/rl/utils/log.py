"""Qlib's log writers lose no number, make their folders, and write text as text. The three empty ones get a body."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np
from qlib.rl.utils import log as upstream
from qlib.rl.utils.log import ConsoleWriter, CsvWriter, LogBuffer, LogCollector, LogWriter

from qlib_rl_compat.patches._changes import decorate, record, wrap
from qlib_rl_compat.patches._upstream import ShapeError, label, require, require_known
from qlib_rl_compat.tracking.writers import as_float, spreadsheet_safe

_SEEN_AS_THEY_ARE = {float, str}


def any_number() -> None:
    decorate(LogCollector, "add_scalar", _add_scalar)
    for writer in (LogBuffer, ConsoleWriter, CsvWriter):
        wrap(writer, "log_episode", _log_episode)


def short_means() -> None:
    require_known(LogWriter, "aggregation")
    wrap(LogWriter, "aggregation", _aggregation)


def csv_writer() -> None:
    wrap(CsvWriter, "__init__", _make_folder)
    wrap(CsvWriter, "on_env_all_done", _write_table)


def plain_log_state() -> None:
    wrap(LogWriter, "state_dict", _writer_state)
    wrap(LogWriter, "load_state_dict", _load_writer_state)
    wrap(LogBuffer, "state_dict", _buffer_state)


def writers() -> None:
    from qlib_rl_compat.tracking.mlflow import MlflowRun
    from qlib_rl_compat.tracking.writers import EpisodeFiles, EventFiles

    for name, base in (("TensorboardWriter", EventFiles), ("MlflowWriter", MlflowRun), ("PickleWriter", EpisodeFiles)):
        writer = require(upstream, name)
        if any(map(inspect.isfunction, vars(writer).values())):
            raise ShapeError(f"this Qlib has a {name} of its own")
        record(label(writer, "__bases__"), functools.partial(setattr, writer, "__bases__", writer.__bases__))
        writer.__bases__ = (base,)


def _add_scalar(original: Callable[..., None]) -> Callable[..., None]:
    def add_scalar(self: LogCollector, name: str, scalar: object, *args: object, **kwargs: object) -> None:
        original(self, name, scalar if isinstance(scalar, float) else as_float(scalar), *args, **kwargs)

    return add_scalar


def _log_episode(
    original: Callable[..., None], self: LogWriter, length: int, rewards: list[float], contents: list[dict[str, Any]]
) -> None:
    if {type(value) for step in contents for value in step.values()} - _SEEN_AS_THEY_ARE:
        contents = [{name: as_float(value) for name, value in step.items()} for step in contents]
    original(self, length, rewards, contents)


def _aggregation(original: Callable[..., object], array: Sequence[Any], name: str | None = None) -> object:
    if type(array) is list and len(array) == 1:
        return np.float64(0.0 + array[0]) if type(array[0]) is float else original(array, name)
    if type(array) is not list or set(map(type, array)) != {float}:
        return original(array, name)
    total = np.add.reduce(array)
    return total if name == "reward" else total / len(array)


def _make_folder(
    original: Callable[..., None], self: CsvWriter, output_dir: Path | str, *args: object, **kwargs: object
) -> None:
    Path(output_dir).mkdir(parents=True, exist_ok=True)
    original(self, Path(output_dir), *args, **kwargs)


def _write_table(original: Callable[..., None], self: CsvWriter) -> None:
    self.output_dir.mkdir(parents=True, exist_ok=True)
    records = self.all_records
    self.all_records = [spreadsheet_safe(row) for row in records]
    try:
        original(self)
    finally:
        self.all_records = records


def _writer_state(original: Callable[..., dict[str, Any]], self: LogWriter) -> dict[str, Any]:
    # Episodes under way are never resumed, and their logs may hold objects of any class.
    return {**original(self), "episode_lengths": {}, "episode_rewards": {}, "episode_logs": {}, "active_env_ids": []}


def _load_writer_state(original: Callable[..., None], self: LogWriter, state_dict: dict[str, Any]) -> None:
    original(self, {**state_dict, "active_env_ids": set(state_dict["active_env_ids"])})


def _buffer_state(original: Callable[..., dict[str, Any]], self: LogBuffer) -> dict[str, Any]:
    return {**original(self), "aggregated_metrics": dict(self._aggregated_metrics)}
