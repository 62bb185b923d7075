"""Single trades in place of bars."""

from __future__ import annotations

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, VOLUME, Bars, merged


def have_irregular_times(stamps: np.ndarray) -> bool:
    """Bars keep to a grid, even if many are missing. Trades fall on any second."""
    gaps = np.diff(stamps[:100_000])
    return len(gaps) >= 10 and np.gcd.reduce(gaps) == 1 and (stamps[:100_000] % 60 != 0).mean() > 0.5


def sort(bars: Bars, file: np.ndarray) -> None:
    """Sort by symbol and time. Trades of one second keep their order, and equal ones count, unless files overlap."""
    key = bars.sort_key()
    steps = np.diff(key)
    is_newest_first = (steps < 0).sum() > (steps > 0).sum()
    rows = len(key) - 1 - np.argsort(key[::-1], kind="stable") if is_newest_first else np.argsort(key, kind="stable")
    key, file = key[rows], file[rows]
    shared = np.flatnonzero(np.isin(key, key[1:][(np.diff(key) == 0) & (np.diff(file) != 0)]))
    if len(shared):
        price, size = (bars.values[rows[shared], column] for column in (CLOSE, VOLUME))
        trades = pd.DataFrame({"key": key[shared], "price": price, "size": size})
        trades["nth"] = trades.groupby([file[shared], "key", "price", "size"]).cumcount()
        copies = shared[trades.duplicated().to_numpy()]
        rows = np.delete(rows, copies)
        if len(copies):
            bars.notes.append(f"Dropped {len(copies):,} trades that another file has too.")
    bars.take(rows)


def merge_into_minutes(bars: Bars) -> None:
    """Replace the trades with bars of one minute, stamped at their start."""
    count = len(bars.stamp)
    bars.stamp -= bars.stamp % 60
    first = np.flatnonzero(np.diff(bars.sort_key(), prepend=-1))
    bars.symbol, bars.stamp, bars.values = bars.symbol[first], bars.stamp[first], merged(bars.values, first)
    bars.notes.append(f"Took the {count:,} rows for single trades, and merged them into bars (--volume-kind).")
