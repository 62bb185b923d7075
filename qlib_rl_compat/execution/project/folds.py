"""Walk-forward training: windows that roll over a project's days."""

from __future__ import annotations

import numbers
import re
from typing import NamedTuple

import numpy as np

from qlib_rl_compat.execution.market.errors import InputError, counted

SPLITS = ("train", "valid", "test")


class Fold(NamedTuple):
    """One of `total` windows. The first has the number 1."""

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
        check(self.total, len(train), len(valid), len(test))
        first, stop = (
            len(train) + (len(valid) + len(test)) * number // self.total for number in (self.number - 1, self.number)
        )
        edges = first - len(train), first - min(len(valid), len(train) // 2), first, stop
        return {split: days[start:end] for split, start, end in zip(SPLITS, edges, edges[1:])}


def check(total: int, train: int, valid: int, test: int) -> None:
    """Raise InputError unless splits of these numbers of days can give `total` windows."""
    if train < 2:
        raise InputError("--walk-forward needs at least 2 training days. Prepare again with a later --valid-from.")
    if not isinstance(total, numbers.Integral) or isinstance(total, bool) or not 1 <= total <= valid + test:
        raise InputError(
            f"--walk-forward {total}: give a whole number from 1 to {valid + test:,}, since each window needs a test "
            f"day, and the project has {counted(valid + test, 'day')} after its training days."
        )


def parse(name: str) -> tuple[str, Fold | None]:
    """The config and the window in the name of a run."""
    match = re.fullmatch(r"(.+)\.walk-(\d+)-of-(\d+)", name)
    return (match[1], Fold(int(match[2]), int(match[3]))) if match else (name, None)
