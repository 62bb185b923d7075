"""What pandas 1.5 did for Qlib's backtest and data preparation, on pandas 2 and 3."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.patching import replace, require, wrap


def indicator_series(module: ModuleType) -> None:
    require(module, "SingleData.to_series", "self")

    @replace(module.SingleData, "to_series")
    def to_series(self: Any) -> Any:
        labels = self.index.idx_list
        return pd.Series(self.data, index=pd.Index(labels) if len(labels) else pd.Index([], dtype=object))


class _PandasWithPositionalAxis:
    """Stands in for the name ``pd`` in one Qlib module. pandas itself is untouched."""

    def __getattr__(self, name: str) -> Any:
        return getattr(pd, name)

    @staticmethod
    def concat(objs: Any, axis: Any = 0, **options: Any) -> Any:
        return pd.concat(objs, axis=axis, **options)


def positional_concat(module: ModuleType) -> None:
    require(module, "pd.concat")
    vars(module)["pd"] = _PandasWithPositionalAxis()


def _append_rows(original: Any, df: Any, other: Any) -> Any:
    if len(df):
        return original(df, other)
    # On pandas 1.5 the empty frame lets floats keep their type and makes objects of the rest.
    rows = pd.DataFrame(other).set_index("datetime")
    rows = rows.astype({name: object for name, dtype in rows.dtypes.items() if dtype.kind != "f"})
    return rows.reindex(columns=df.columns.union(rows.columns, sort=False))


def simulator_history_types(module: ModuleType) -> None:
    simulator = require(module, "SingleAssetOrderExecutionSimple")
    require(simulator, "_dataframe_append", "df", "other")
    wrap(simulator, "_dataframe_append")(_append_rows)
    simulator._dataframe_append = staticmethod(simulator._dataframe_append)


def strategy_history_types(module: ModuleType) -> None:
    require(module, "dataframe_append", "df", "other")
    wrap(module, "dataframe_append")(_append_rows)


def fill_operators(module: ModuleType) -> None:
    for operator in ("FFillNan", "BFillNan"):
        require(module, f"{operator}._load_internal", "self", "instrument", "start_index", "end_index", "freq")

    @replace(module.FFillNan, "_load_internal")
    def forward(self: Any, instrument: str, start_index: int, end_index: int, freq: str) -> Any:
        return self.feature.load(instrument, start_index, end_index, freq).ffill()

    @replace(module.BFillNan, "_load_internal")
    def backward(self: Any, instrument: str, start_index: int, end_index: int, freq: str) -> Any:
        return self.feature.load(instrument, start_index, end_index, freq).bfill()


def valid_value(module: ModuleType) -> None:
    require(module, "get_valid_value", "series", "last")

    @replace(module, "get_valid_value")
    def get_valid_value(series: Any, last: bool = True) -> Any:
        return series.ffill().iloc[-1] if last else series.bfill().iloc[0]


class _WritableValues(pd.DataFrame):
    """A frame whose ``values`` may be written to: a copy, where pandas 3 gives a read-only view."""

    @property
    def values(self) -> Any:
        return np.array(self.to_numpy())


def feature_normalisation(module: ModuleType) -> None:
    require(module, "HighFreqNorm.__call__", "self", "df_features")

    @wrap(module.HighFreqNorm, "__call__")
    def normalise(original: Any, self: Any, df_features: Any) -> Any:
        return original(self, _WritableValues(df_features))
