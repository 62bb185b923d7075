"""pandas 2 does not take Qlib's own Index class for an index."""

from __future__ import annotations

import pandas as pd
from qlib.utils.index_data import SingleData

from qlib_rl_compat.patches._changes import replace


def index_series() -> None:
    def to_series(self: SingleData) -> pd.Series:
        labels = self.index.idx_list
        return pd.Series(self.data, index=pd.Index(labels) if len(labels) else pd.Index([], dtype=object))

    replace(SingleData, "to_series", to_series)
