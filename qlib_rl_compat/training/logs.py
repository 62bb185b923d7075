"""Qlib's log writers lose no number, make their folders, and write text as text."""

from __future__ import annotations

import functools
import numbers
import re
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Mapping

import numpy as np

from qlib_rl_compat.patching import require, shadowing, wrap

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_float(value: Any) -> Any:
    """A number of any type as a float, the only kind that the writers see. Anything else as it is."""
    if type(value) in (float, str):
        return value
    if isinstance(value, float):
        return float(value)
    single = value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value
    is_time = getattr(getattr(value, "dtype", None), "kind", "") in ("m", "M")
    return float(single) if isinstance(single, (numbers.Real, Decimal, np.bool_)) and not is_time else value


@functools.lru_cache(maxsize=1024)
def _as_text(name_or_text: Any) -> Any:
    is_formula = isinstance(name_or_text, str) and _FORMULA.match(name_or_text) and not _NUMBER.fullmatch(name_or_text)
    return f"'{name_or_text}" if is_formula else name_or_text


def spreadsheet_safe(row: Mapping[str, Any]) -> dict[str, Any]:
    return {_as_text(name): _as_text(value) if isinstance(value, str) else value for name, value in row.items()}


def accept_any_number(module: ModuleType) -> None:
    writers = [require(module, name) for name in ("LogBuffer", "ConsoleWriter", "CsvWriter")]
    require(module, "LogCollector.add_scalar")

    @wrap(module.LogCollector, "add_scalar")
    def add_scalar(original: Callable[..., None], self: Any, name: str, scalar: Any, *args: Any, **kwargs: Any) -> None:
        original(self, name, as_float(scalar), *args, **kwargs)

    for writer in writers:

        @wrap(writer, "log_episode")
        def log_episode(original: Callable[..., None], self: Any, length: int, rewards: Any, contents: Any) -> None:
            original(
                self,
                length,
                rewards,
                [{name: v if type(v) is float else as_float(v) for name, v in step.items()} for step in contents],
            )


def write_csv_safely(module: ModuleType) -> None:
    require(module, "CsvWriter.__init__", "self", "output_dir", "loglevel")

    @wrap(module.CsvWriter, "__init__")
    def init(original: Callable[..., None], self: Any, output_dir: Any, *args: Any, **kwargs: Any) -> None:
        Path(output_dir).mkdir(parents=True, exist_ok=True)
        original(self, Path(output_dir), *args, **kwargs)

    @wrap(module.CsvWriter, "on_env_all_done")
    def on_env_all_done(original: Callable[..., None], self: Any) -> None:
        self.output_dir.mkdir(parents=True, exist_ok=True)
        with shadowing(self, "all_records", [spreadsheet_safe(row) for row in self.all_records]):
            original(self)


def save_plain_state(module: ModuleType) -> None:
    require(module, "LogBuffer.state_dict", "self")

    @wrap(module.LogWriter, "state_dict")
    def writer_state(original: Callable[..., dict[str, Any]], self: Any) -> dict[str, Any]:
        # Episodes under way are never resumed, and their logs may hold objects of any class.
        unfinished: dict[str, Any] = {
            "episode_lengths": {},
            "episode_rewards": {},
            "episode_logs": {},
            "active_env_ids": [],
        }
        return {**original(self), **unfinished}

    @wrap(module.LogWriter, "load_state_dict")
    def load_state_dict(original: Callable[..., None], self: Any, state_dict: dict[str, Any]) -> None:
        original(self, {**state_dict, "active_env_ids": set(state_dict["active_env_ids"])})

    @wrap(module.LogBuffer, "state_dict")
    def buffer_state(original: Callable[..., dict[str, Any]], self: Any) -> dict[str, Any]:
        return {**original(self), "aggregated_metrics": dict(self._aggregated_metrics)}


def copy_logger_list(module: ModuleType) -> None:
    @wrap(require(module, "Trainer"), "__init__")
    def init(original: Callable[..., None], self: Any, *, loggers: Any = None, **kwargs: Any) -> None:
        original(self, loggers=list(loggers) if isinstance(loggers, (list, tuple)) else loggers, **kwargs)
