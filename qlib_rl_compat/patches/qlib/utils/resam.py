"""Resampling without ``fillna(method=...)``, and on other hours than China's."""

from __future__ import annotations

from typing import Callable

import numpy as np
import pandas as pd
from qlib.utils import resam as upstream
from qlib.utils.time import Freq

from qlib_rl_compat.patches._changes import replace, wrap
from qlib_rl_compat.patches.qlib._trading_hours import has_other_hours


def last_valid_value() -> None:
    def get_valid_value(series: pd.Series, last: bool = True) -> object:
        return series.ffill().iloc[-1] if last else series.bfill().iloc[0]

    replace(upstream, "get_valid_value", get_valid_value)


def step_calendar() -> None:
    from qlib_rl_compat.patches.qlib.rl.data import integration

    integration.wrap_init_qlib()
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
