"""The two operators that fill gaps, without ``fillna(method=...)``."""

from __future__ import annotations

import pandas as pd
from qlib.contrib.ops.high_freq import BFillNan, FFillNan

from qlib_rl_compat.patches._changes import replace


def fill_operators() -> None:
    def forward(self: FFillNan, instrument: str, start_index: int, end_index: int, freq: str) -> pd.Series:
        return self.feature.load(instrument, start_index, end_index, freq).ffill()

    def backward(self: BFillNan, instrument: str, start_index: int, end_index: int, freq: str) -> pd.Series:
        return self.feature.load(instrument, start_index, end_index, freq).bfill()

    replace(FFillNan, "_load_internal", forward)
    replace(BFillNan, "_load_internal", backward)
