"""A history's columns have the types that pandas 1.5 gave them."""

from __future__ import annotations

from typing import Callable

import pandas as pd

from qlib_rl_compat.patches._changes import wrap


def strategy_history_types() -> None:
    from qlib.rl.order_execution import utils as upstream

    wrap(upstream, "dataframe_append", append_rows)


def append_rows(original: Callable[..., pd.DataFrame], df: pd.DataFrame, other: object) -> pd.DataFrame:
    """On pandas 1.5 the empty frame lets floats keep their type, and makes objects of the rest."""
    if len(df):
        return original(df, other)
    rows = pd.DataFrame(other).set_index("datetime")
    rows = rows.astype({name: object for name, dtype in rows.dtypes.items() if dtype.kind != "f"})
    return rows.reindex(columns=df.columns.union(rows.columns, sort=False))
