"""``RunningMeanStd`` works in the types that it had on NumPy 1."""

from __future__ import annotations

from typing import Callable

import numpy as np
from tianshou.utils import RunningMeanStd

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.policies.generation import means_04
from qlib_rl_compat.policies.promotion import AsInNumpy1, Numbers, unwrap


def running_statistics() -> None:
    wrap(RunningMeanStd, "update", _update)
    wrap(RunningMeanStd, "norm", _norm)


def _is_promoted_as_in_04(data: object) -> bool:
    return means_04() and (type(data) is np.ndarray or isinstance(data, np.number)) and data.dtype.kind in "biuf"


def _update(original: Callable[..., None], self: RunningMeanStd, data_array: np.ndarray) -> None:
    if not _is_promoted_as_in_04(data_array):
        original(self, data_array)
        return
    original(self, AsInNumpy1(data_array))
    self.mean = unwrap(self.mean)
    self.var = unwrap(self.var)


def _norm(original: Callable[..., Numbers], self: RunningMeanStd, data_array: Numbers) -> Numbers:
    return unwrap(original(self, AsInNumpy1(data_array) if _is_promoted_as_in_04(data_array) else data_array))
