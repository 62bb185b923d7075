"""A run: one config trained with one seed, perhaps on a walk-forward window, in ``runs/<config>/seed-<n>``."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qlib_rl_compat import files
from qlib_rl_compat.execution.market.errors import InputError, counted
from qlib_rl_compat.execution.project.store import folder

SPLITS = ("train", "valid", "test")


class Fold(NamedTuple):
    """One of `total` walk-forward windows. The first has the number 1."""

    number: int
    total: int

    @property
    def suffix(self) -> str:
        """What follows the config's name in the name of its runs."""
        return f".walk-{self.number}-of-{self.total}"

    def days(self, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
        """The dates of each split, from those of the project's own.

        The test periods tile the days after the project's training days, so that nothing which `prepare` took from
        those, such as the volume curve, comes from a test day. Training and validation together keep their length.
        """
        days = np.concatenate([train, valid, test])
        check_fold_count(self.total, len(train), len(valid), len(test))
        held_out = len(valid) + len(test)
        test_start = len(train) + held_out * (self.number - 1) // self.total
        test_stop = len(train) + held_out * self.number // self.total
        valid_start = test_start - min(len(valid), len(train) // 2)
        edges = test_start - len(train), valid_start, test_start, test_stop
        return {split: days[start:end] for split, start, end in zip(SPLITS, edges, edges[1:])}


def check_fold_count(total: int, train: int, valid: int, test: int) -> None:
    """Raise InputError unless splits of these numbers of days can give `total` windows."""
    if train < 2:
        raise InputError("--walk-forward needs at least 2 training days. Prepare again with a later --valid-from.")
    if not isinstance(total, numbers.Integral) or isinstance(total, bool) or not 1 <= total <= valid + test:
        raise InputError(
            f"--walk-forward {total}: give a whole number from 1 to {valid + test:,}, since each window needs a test "
            f"day, and the project has {counted(valid + test, 'day')} after its training days."
        )


def split_run_name(name: str) -> tuple[str, Fold | None]:
    """The config's name and the walk-forward window, if any, that make up the name of a run."""
    match = re.fullmatch(r"(.+)\.walk-(\d+)-of-(\d+)", name)
    return (match[1], Fold(int(match[2]), int(match[3]))) if match else (name, None)


@dataclasses.dataclass(frozen=True)
class Run:
    """The paths of a run, which need not exist."""

    project: Path
    name: str
    seed: int
    is_replacement: bool = False

    @property
    def config_name(self) -> str:
        """The run's name without its walk-forward window."""
        return split_run_name(self.name)[0]

    @property
    def fold(self) -> Fold | None:
        """The walk-forward window that it is trained on."""
        return split_run_name(self.name)[1]

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self.project / "runs" / self.name / f"seed-{self.seed}{'.new' if self.is_replacement else ''}"

    @property
    def replacement(self) -> Run:
        """Where ``--overwrite`` trains, so that this run stays whole until the new one is finished."""
        return dataclasses.replace(self, is_replacement=True)

    @property
    def lock(self) -> Path:
        """The lock that is held by the process that trains the run or its replacement."""
        return self.path.with_name(f".seed-{self.seed}.lock")

    @property
    def config(self) -> Path:
        """The settings that the run was trained with."""
        return self.path / "config.json"

    @property
    def latest(self) -> Path:
        """The checkpoint that a resume continues from."""
        return self.path / "checkpoints" / "latest.pth"

    @property
    def best(self) -> Path:
        """The weights that did best in validation. In a finished run, those that the results are of."""
        return self.path / "checkpoints" / "best.pth"

    @property
    def next_best(self) -> Path:
        """Better weights that wait to become `best`: for a checkpoint or, if the run has results, for new ones."""
        return self.path / "checkpoints" / "next_best.pth"

    @property
    def orders(self) -> Path:
        """The table with a row for each test order."""
        return self.path / "test.csv"

    @property
    def validation(self) -> Path:
        """The table with a row for each validation order."""
        return self.path / "valid.csv"

    @property
    def result(self) -> Path:
        """The summary of the run. It is written last, so a run that has it is finished."""
        return self.path / "result.json"

    @property
    def code(self) -> Path:
        """The user's own modules, as they were when the run was trained."""
        return self.path / "code"

    @property
    def events(self) -> Path:
        """TensorBoard's folder."""
        return self.path / "tensorboard"

    @property
    def holds_work(self) -> bool:
        """Whether there is a checkpoint or a result to lose."""
        return any(path.exists() for path in (self.latest, self.best, self.orders, self.result))

    @property
    def arriving(self) -> Path:
        """A whole set of new results, while they are moved to their places."""
        return self.path / ".results.arriving"

    @property
    def _drafts(self) -> Path:
        return self.path / ".results.drafts"

    def replace_results(self, contents: dict[Path, bytes]) -> None:
        """Write these files of the run, and remove those whose content is empty.

        One rename decides: before it, a failure or a kill leaves the earlier files, and after it `clear_leftovers`
        finishes the work.
        """
        self._drafts.mkdir()
        for path, content in contents.items():
            files.write_bytes(self._drafts / path.name, content)
            if path.exists():
                # On Windows this fails if another program has the file open, and nothing has changed yet.
                path.replace(path)
        self._drafts.rename(self.arriving)
        self._take_results()

    def _take_results(self) -> None:
        for path in (self.best, self.config, self.validation, self.orders, self.result):
            new = self.arriving / path.name
            if new.exists() and new.stat().st_size:
                new.replace(path)
            elif new.exists():
                path.unlink(missing_ok=True)
                new.unlink()
        shutil.rmtree(self.arriving)

    @property
    def _replaced(self) -> Path:
        return self.path.with_name(f".seed-{self.seed}.old")

    def take_replacement(self) -> None:
        """Put the finished replacement in this run's place. After a failure, `clear_leftovers` puts the run back."""
        if self.path.exists():
            self.path.rename(self._replaced)
        self.replacement.path.rename(self.path)

    def clear_leftovers(self) -> None:
        """Finish or undo what was half replaced, and remove drafts and a start that reached no checkpoint.

        The caller holds the run's lock.
        """
        if self._replaced.exists() and not self.path.exists():
            self._replaced.rename(self.path)
        shutil.rmtree(self._replaced, ignore_errors=True)
        for run in (self, self.replacement):
            shutil.rmtree(run._drafts, ignore_errors=True)
            if run.arriving.exists():
                run._take_results()
            folder.clear_drafts(run.path, "*", below=True)
        if not self.replacement.holds_work:
            shutil.rmtree(self.replacement.path, ignore_errors=True)
        if not self.holds_work:
            shutil.rmtree(self.events, ignore_errors=True)
            shutil.rmtree(self.code, ignore_errors=True)
            for remove in (self.next_best.unlink, self.config.unlink, self.latest.parent.rmdir, self.path.rmdir):
                with contextlib.suppress(OSError):
                    remove()


def _find(project: Path, pattern: str) -> list[Run]:
    matches = ((path.parent.name, re.fullmatch(pattern, path.name)) for path in project.glob("runs/*/*"))
    return [Run(project, *key) for key in sorted({(name, int(match[1])) for name, match in matches if match})]


def find_runs(project: Path) -> list[Run]:
    """Every run in the project, finished or not, by name and seed."""
    return _find(project, r"seed-(\d+)")


def find_traces(project: Path) -> list[Run]:
    """Every run in the project, and those of which only a lock or a leftover exists."""
    return _find(project, r"\.?seed-(\d+)(\.lock|\.new|\.old)?")
