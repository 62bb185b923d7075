"""HighFreqNorm on pandas 3, and with nothing to fit."""

from __future__ import annotations

import os
from typing import Callable

import numpy as np
import pandas as pd
from qlib.contrib.data.highfreq_processor import HighFreqNorm
from qlib.data.dataset.utils import fetch_df_by_index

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


def fitting_period() -> None:
    wrap(HighFreqNorm, "fit", _fit)


def _fit(original: Callable[..., None], self: HighFreqNorm, df_features: pd.DataFrame) -> None:
    # Checked first: Qlib saves NaN statistics before it fails, and the next run takes them for a finished fit.
    start, end = self.fit_start_time, self.fit_end_time
    if self.norm_groups and not os.path.exists(self.feature_save_dir):
        problem = f"HighFreqNorm has no bars in its fitting period, fit_start_time={start} to fit_end_time={end}."
        if df_features.empty:
            raise ValueError(
                f"{problem} The handler loaded none at all. Check its instruments, start_time and end_time. "
                "HighFreqGeneralHandler uses up the data's first 2 * day_length bars, and TimeRangeFlt then drops "
                "each stock that does not cover its whole range, so the data must begin that much earlier."
            )
        if fetch_df_by_index(df_features, slice(start, end), level="datetime").empty:
            times = df_features.index.get_level_values("datetime")
            raise ValueError(f"{problem} The bars run from {times.min()} to {times.max()}. Choose a period in them.")
    original(self, df_features)
