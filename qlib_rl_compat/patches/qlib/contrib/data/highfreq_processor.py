"""HighFreqNorm on pandas 3."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pandas as pd
from qlib.contrib.data.highfreq_processor import HighFreqNorm

from qlib_rl_compat.patches._changes import wrap


class _WritableValues(pd.DataFrame):
    """A frame whose ``values`` may be written to: a copy, where pandas 3 gives a read-only view."""

    @property
    def values(self) -> np.ndarray:
        return np.array(self.to_numpy())


def feature_normalisation() -> None:
    def normalise(original: Callable[..., pd.DataFrame], self: HighFreqNorm, df_features: pd.DataFrame) -> pd.DataFrame:
        return original(self, _WritableValues(df_features))

    wrap(HighFreqNorm, "__call__", normalise)
