"""Qlib's Checkpoint, EarlyStopping and MetricsWriter, safe against a crash and right after a resume."""

from __future__ import annotations

import contextlib
import csv
import itertools
import os
import shutil
import time
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.patching import replace, require, shadowing, wrap
from qlib_rl_compat.training import checkpoint_files
from qlib_rl_compat.training.logs import spreadsheet_safe

_TABLES = {"train_records": "train_result.csv", "valid_records": "validation_result.csv"}


def _publish_latest(saved: Path, latest: Path, link_target: str | None) -> None:
    with checkpoint_files.replacing(latest) as draft:
        if link_target is not None:
            try:
                draft.symlink_to(link_target)
                return
            except (OSError, NotImplementedError):
                pass  # Windows without the privilege, or a file system without links
        shutil.copyfile(saved, draft)


def save_atomically(module: ModuleType) -> None:
    require(module, "Checkpoint._save_checkpoint", "self", "trainer")
    require(module, "Checkpoint._new_checkpoint_name", "self", "trainer")

    @replace(module.Checkpoint, "_save_checkpoint")
    def save(self: Any, trainer: Any) -> None:
        name = self._new_checkpoint_name(trainer)
        saved, latest = self.dirpath / name, self.dirpath / "latest.pth"
        saved.parent.mkdir(parents=True, exist_ok=True)
        self._last_checkpoint_name, self._last_checkpoint_iter = name, trainer.current_iter
        self._last_checkpoint_time = time.time()
        checkpoint_files.save(trainer.state_dict(), saved)
        if self.save_latest and saved != latest:
            absolute = vars(self).get("_links_absolutely") and saved.is_absolute()
            target = str(saved) if absolute else os.path.relpath(saved, self.dirpath)
            _publish_latest(saved, latest, target if self.save_latest == "link" else None)

    @wrap(module.Checkpoint, "on_iter_end")
    def on_iter_end(original: Callable[..., None], self: Any, trainer: Any, vessel: Any) -> None:
        # Qlib's own tests pin the absolute link of a periodic save into an absolute folder, so that one stays.
        # If such a folder moves, `checkpoint_files.load` still finds the file.
        with shadowing(self, "_links_absolutely", True):
            original(self, trainer, vessel)


def _cell_value(text: str) -> float | str:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def _rows_on_disk(path: Path, most: int) -> list[dict[str, Any]]:
    """Without pandas, whose parser may change a float's last digit. The nameless first column counts the rows."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        rows = itertools.islice(csv.DictReader(file), most)
        return [{name: _cell_value(text) for name, text in row.items() if name and text} for row in rows]


def keep_state_on_resume(module: ModuleType) -> None:
    require(module, "EarlyStopping.on_fit_start", "self", "trainer", "vessel")
    writer = require(module, "MetricsWriter")

    @wrap(module.EarlyStopping, "on_fit_start")
    def start_stopping(original: Callable[..., None], self: Any, trainer: Any, vessel: Any) -> None:
        if not (trainer.current_iter and hasattr(self, "wait")):
            original(self, trainer, vessel)

    @replace(writer, "state_dict")
    def state_dict(self: Any) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TABLES}

    @replace(writer, "load_state_dict")
    def load_state_dict(self: Any, state_dict: dict[str, Any] | None) -> None:
        vars(self).update(state_dict or {})

    @wrap(writer, "on_fit_start")
    def start_writing(original: Callable[..., None], self: Any, trainer: Any, vessel: Any) -> None:
        original(self, trainer, vessel)
        if trainer.current_iter and not self.train_records:  # stock Qlib's checkpoints do not hold the rows
            validations = trainer.current_iter // (trainer.val_every_n_iters or trainer.current_iter + 1)
            for (name, file), rows in zip(_TABLES.items(), (trainer.current_iter, validations)):
                setattr(self, name, _rows_on_disk(self.dirpath / file, rows))


def write_metrics_safely(module: ModuleType) -> None:
    require(module, "MetricsWriter.__init__", "self", "dirpath")

    @wrap(module.MetricsWriter, "__init__")
    def init(original: Callable[..., None], self: Any, dirpath: Any) -> None:
        original(self, Path(dirpath))

    @wrap(module.MetricsWriter, "on_train_end")
    def on_train_end(original: Callable[..., None], self: Any, trainer: Any, vessel: Any) -> None:
        with shadowing(trainer, "metrics", spreadsheet_safe(trainer.metrics)):
            original(self, trainer, vessel)
