"""The arguments that describe a single order, checked."""

from __future__ import annotations

import datetime
import numbers
import re
from typing import NamedTuple, Union

import numpy as np

from qlib_rl_compat.execution.market.clock import MINUTES, hours_text
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.order_file import BUY, DIRECTIONS, LARGEST_AMOUNT
from qlib_rl_compat.execution.market.trading_day import TradingDay

TimeOfDay = Union[str, datetime.time, None]


class OneOrder(NamedTuple):
    """`first` and `stop` are positions among the day's bars."""

    amount: float
    buying: bool
    first: int
    stop: int
    risk_aversion: float | None
    """None stands for the config's."""


def check_order(
    amount: float, direction: str | int, start: TimeOfDay, end: TimeOfDay, risk_aversion: float | None, day: TradingDay
) -> OneOrder:
    """As a row of an orders file is read. `direction` may also be Qlib's OrderDir."""
    if not isinstance(amount, numbers.Real) or not 0 < amount <= LARGEST_AMOUNT:
        raise InputError(f"amount is {amount!r}, but must be a number above 0 and at most {LARGEST_AMOUNT:,.0f}.")
    side = DIRECTIONS.get(str(getattr(direction, "value", direction)).strip().lower())
    if side is None:
        raise InputError(f"direction is {direction!r}. Write buy or sell (or 1 for buy, 0 for sell).")
    if risk_aversion is not None and not (isinstance(risk_aversion, numbers.Real) and 0 <= risk_aversion < np.inf):
        raise InputError(f"risk_aversion is {risk_aversion!r}, but must be a number from 0.")
    opening, closing = _minute("start", start, day), _minute("end", end, day)
    first = int(np.searchsorted(day.minutes, opening))
    stop = int(np.searchsorted(day.minutes + day.bar_size, closing + MINUTES * (closing == day.origin), side="right"))
    if first >= stop:
        raise InputError(f"The window from start={start!r} to end={end!r} holds no bar of {hours_text(day.sessions)}.")
    return OneOrder(float(amount), side == BUY, first, stop, risk_aversion)


def _minute(name: str, time: TimeOfDay, day: TradingDay) -> float:
    if time is None:
        return day.origin
    match = re.fullmatch(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?", str(time).strip())
    if not match:
        raise InputError(f"{name} is {time!r}, but must be a time of day like '10:30'.")
    return (int(match[1]) * 60 + int(match[2]) + int(match[3] or 0) / 60 - day.origin) % MINUTES + day.origin
