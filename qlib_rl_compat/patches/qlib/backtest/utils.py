"""A step ends where the next begins, and the calendar's last has no next."""

from __future__ import annotations

from typing import Callable

import pandas as pd
from qlib.backtest.utils import TradeCalendarManager
from qlib.utils.time import Freq, epsilon_change

from qlib_rl_compat.patches._changes import wrap


def last_day() -> None:
    wrap(TradeCalendarManager, "get_step_time", _get_step_time)


def _get_step_time(
    original: Callable[..., object], self: TradeCalendarManager, trade_step: int | None = None, shift: int = 0
) -> object:
    try:
        return original(self, trade_step, shift)
    except IndexError:
        step = self.get_trade_step() if trade_step is None else trade_step
        if self.start_index + step - shift != len(self._calendar) - 1:
            raise
    count, unit = Freq.parse(self.freq)
    length = pd.DateOffset(days=1) if unit == Freq.NORM_FREQ_MINUTE else pd.DateOffset(**{f"{unit}s": count})
    start = self._calendar[-1]
    return start, epsilon_change(start.normalize() + length)
