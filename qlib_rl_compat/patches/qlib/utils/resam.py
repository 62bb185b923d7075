"""Resampling: with NumPy 1's and pandas 1.5's results, from bars of any size, and on other hours than China's."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pandas as pd
from qlib.utils import resam as upstream
from qlib.utils.time import Freq

from qlib_rl_compat.patches._changes import replace, wrap
from qlib_rl_compat.patches.qlib._numbers import widen
from qlib_rl_compat.patches.qlib._trading_hours import has_other_hours


def last_valid_value() -> None:
    def get_valid_value(series: pd.Series, last: bool = True) -> object:
        return series.ffill().iloc[-1] if last else series.bfill().iloc[0]

    replace(upstream, "get_valid_value", get_valid_value)


def sampled_numbers() -> None:
    def resam_ts_data(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        return widen(original(*args, **kwargs))

    wrap(upstream, "resam_ts_data", resam_ts_data)


def benchmark_bars() -> None:
    wrap(upstream, "get_higher_eq_freq_feature", _from_stored_bars)


def follow_other_hours() -> None:
    """For ``market_hours``. Qlib groups bars into steps by China's sessions."""
    wrap(upstream, "resam_calendar", _resam_calendar)


def _resam_calendar(
    original: Callable[..., object],
    calendar_raw: np.ndarray,
    freq_raw: str | Freq,
    freq_sam: str | Freq,
    region: str | None = None,
) -> object:
    bar, step = Freq(freq_raw), Freq(freq_sam)
    if region in (None, "cn") and bar.base == step.base == Freq.NORM_FREQ_MINUTE and bar.count <= step.count:
        stamps = pd.DatetimeIndex(calendar_raw).unique().sort_values()
        if has_other_hours(stamps):
            # Count bars from each day's first, as the simulators do.
            days = stamps.normalize()
            traded = (np.arange(len(stamps)) - days.searchsorted(days)) * bar.count
            return stamps[traded % step.count < bar.count].to_numpy(dtype=object)
    return original(calendar_raw, freq_raw, freq_sam, region)


def _from_stored_bars(
    original: Callable[..., object],
    instruments: object,
    fields: list[str],
    start_time: pd.Timestamp | str | None = None,
    end_time: pd.Timestamp | str | None = None,
    freq: str = "day",
    disk_cache: int = 1,
) -> object:
    """Where Qlib's last resort, one-minute bars, is missing too: the longest stored bars that make up a step."""
    try:
        return original(instruments, fields, start_time, end_time, freq, disk_cache)
    except (ValueError, KeyError):
        from qlib.data.storage.file_storage import FileCalendarStorage

        step, stored = Freq(freq), FileCalendarStorage(freq, future=False).support_freq
        sizes = [bar.count for bar in stored if bar.base == Freq.NORM_FREQ_MINUTE]
        fitting = [size for size in sizes if step.base != Freq.NORM_FREQ_MINUTE or step.count % size == 0]
        if not fitting or 1 in sizes:
            raise
    return original(instruments, fields, start_time, end_time, f"{max(fitting)}min", disk_cache)
