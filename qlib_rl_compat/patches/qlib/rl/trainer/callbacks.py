"""Qlib's Checkpoint, EarlyStopping and MetricsWriter, safe against a crash and right after a resume."""

from __future__ import annotations

import contextlib
import copy
import csv
import itertools
import os
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from qlib.rl.trainer.callbacks import Checkpoint, EarlyStopping, MetricsWriter

from qlib_rl_compat import files
from qlib_rl_compat.patches._changes import assign, replace, wrap
from qlib_rl_compat.tracking.writers import spreadsheet_safe
from qlib_rl_compat.training import checkpoint_files

if TYPE_CHECKING:
    from qlib.rl.trainer import Trainer, TrainingVesselBase

_TABLES = {"train_records": "train_result.csv", "valid_records": "validation_result.csv"}


def atomic_checkpoints() -> None:
    replace(Checkpoint, "_save_checkpoint", _save_checkpoint)


def resumed_callbacks() -> None:
    # A rerun calls `_on_rerun` after ``on_fit_start``, in which EarlyStopping forgets what it has just loaded.
    assign(EarlyStopping, "_on_rerun", lambda self, state_dict: self.load_state_dict(state_dict))
    wrap(MetricsWriter, "on_fit_start", _start_writing)
    assign(MetricsWriter, "state_dict", lambda self: {name: getattr(self, name) for name in _TABLES})
    assign(MetricsWriter, "_on_rerun", _load_rows)


def metrics_writer() -> None:
    wrap(MetricsWriter, "__init__", lambda original, self, dirpath: original(self, Path(dirpath)))
    wrap(MetricsWriter, "on_train_end", _write_training_row)


def _save_checkpoint(self: Checkpoint, trainer: Trainer) -> None:
    name = self._new_checkpoint_name(trainer)
    saved, latest = self.dirpath / name, self.dirpath / "latest.pth"
    saved.parent.mkdir(parents=True, exist_ok=True)
    self._last_checkpoint_name, self._last_checkpoint_iter = name, trainer.current_iter
    self._last_checkpoint_time = time.time()
    checkpoint_files.save(trainer.state_dict(), saved)
    if not self.save_latest or saved == latest:
        return
    with files.replacing(latest) as draft:
        if self.save_latest == "link":
            # Qlib's own tests pin the absolute link of periodic saves into an absolute folder, so that one stays.
            # If such a folder moves, `checkpoint_files.load` still finds the file.
            absolute = saved.is_absolute() and (self.every_n_iters, self.time_interval) != (None, None)
            with contextlib.suppress(OSError, NotImplementedError):  # Windows without the privilege, or a FAT disk
                draft.symlink_to(str(saved) if absolute else os.path.relpath(saved, self.dirpath))
        if not draft.is_symlink():
            shutil.copyfile(saved, draft)


def _load_rows(self: MetricsWriter, state_dict: object) -> None:
    if isinstance(state_dict, dict):  # a subclass may save something else
        vars(self).update({name: state_dict[name] for name in _TABLES if name in state_dict})


def _start_writing(
    original: Callable[..., None], self: MetricsWriter, trainer: Trainer, vessel: TrainingVesselBase
) -> None:
    original(self, trainer, vessel)
    if trainer.current_iter and not self.train_records:  # Qlib would overwrite the folder's earlier rows
        validations = trainer.current_iter // (trainer.val_every_n_iters or trainer.current_iter + 1)
        for (name, file), rows in zip(_TABLES.items(), (trainer.current_iter, validations)):
            setattr(self, name, _rows_on_disk(self.dirpath / file, rows))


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


def _write_training_row(
    original: Callable[..., None], self: MetricsWriter, trainer: Trainer, vessel: TrainingVesselBase
) -> None:
    shown = copy.copy(trainer)
    shown.metrics = spreadsheet_safe(trainer.metrics)
    original(self, shown, vessel)
    if any(list(spreadsheet_safe(row)) != list(row) for row in self.train_records[-1:]):
        raise RuntimeError(
            "This MetricsWriter wrote a name that a spreadsheet would run as a formula, which the patch metrics_writer "
            "could not prevent. Rename the metric, or set QLIB_RL_COMPAT=-metrics_writer."
        )
