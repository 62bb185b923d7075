"""Quotes on other hours than China's, and indicators with pandas 1.5's types."""

from __future__ import annotations

from typing import Callable

import pandas as pd
from qlib.backtest import high_performance_ds as upstream

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib._trading_hours import has_other_hours

_OTHER_HOURS = "other"


def indicator_types() -> None:
    def init(original: Callable[..., None], self: upstream.PandasSingleMetric, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        if self.metric.empty and self.metric.dtype == object:
            self.metric = self.metric.astype(float)

    wrap(upstream.PandasSingleMetric, "__init__", init)


def follow_other_hours() -> None:
    """For ``market_hours``. Qlib takes 11:29 and 14:59 for the last bars of a session, whatever follows them."""
    wrap(upstream.NumpyQuote, "__init__", _init)
    wrap(upstream, "is_single_value", _is_single_value)


def _init(
    original: Callable[..., None], self: upstream.NumpyQuote, quote_df: pd.DataFrame, *args: object, **kwargs: object
) -> None:
    original(self, quote_df, *args, **kwargs)
    if self.freq < pd.Timedelta(1, "D") and has_other_hours(pd.DatetimeIndex(quote_df.index.unique("datetime"))):
        self.region = _OTHER_HOURS


def _is_single_value(
    original: Callable[..., bool],
    start_time: pd.Timestamp,
    end_time: pd.Timestamp,
    freq: pd.Timedelta,
    region: str = "cn",
) -> bool:
    return (
        bool(end_time - start_time < freq) if region == _OTHER_HOURS else original(start_time, end_time, freq, region)
    )
