"""Where an order stands in its trading day at a given moment."""

from __future__ import annotations

import datetime
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.bars import FIELDS, VOLUME
from qlib_rl_compat.execution.market.clock import clock, date_text
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.one_order import OneOrder
from qlib_rl_compat.execution.market.trading_calendar import Calendar

LONG_WEEKEND = 4  # days from one trading day to the next


class NextStep(NamedTuple):
    """The step that a decision is for."""

    day: int
    order: OneOrder
    """Within that day's hours."""
    tick: int | None
    """Its first bar, or None if the order cannot trade in it."""
    warnings: list[str]


def seconds_of(now: str | datetime.datetime, zone: str | None) -> int:
    """The moment on the exchange's clock."""
    try:
        if not re.search(r"\d{4}", str(now)):  # pandas would add the computer's date
            raise ValueError(now)
        time = pd.Timestamp(now)
        return int((time.tz_convert(zone) if time.tzinfo and zone else time).tz_localize(None).value // 10**9)
    except (ValueError, TypeError):
        raise InputError(f"now is {now!r}, but must be a date and a time like '2024-01-31 10:30'.") from None


def on_day(order: OneOrder, calendar: Calendar, day: int) -> OneOrder:
    """On a short day, the order ends with the exchange's hours."""
    first, stop = calendar.open_bars(day)
    if first >= stop:
        raise InputError(f"{date_text(day)} is {calendar.closed(day)}.")
    return order._replace(first=max(order.first, first), stop=min(order.stop, stop))


def next_step(order: OneOrder, calendar: Calendar, moment: int, bars_per_step: int, may_roll_over: bool) -> NextStep:
    """The step that starts at the moment, or next after it. With `may_roll_over`, that may be on the next day."""
    day, ended = calendar.position(moment)
    (opening, closing), warnings = calendar.open_bars(day), []
    start = max(-(-ended // bars_per_step) * bars_per_step, opening)
    if ended % bars_per_step and ended != order.first and opening < ended < closing:
        warnings.append(
            f"The time is within a step, at {clock(calendar.trading_day.minutes[ended])}. The result is for the step "
            "that follows, as if nothing traded until then. If that step is starting, pass its time as now."
        )
    if start >= closing and may_roll_over:
        day = calendar.day_after(day)
        start = ended = calendar.open_bars(day)[0]
    order = on_day(order, calendar, day)
    tick = order.first if ended <= order.first else start
    is_due = tick < order.stop and tick // bars_per_step <= start // bars_per_step
    return NextStep(day, order, tick if is_due else None, warnings)


def gaps(stock: Stock, calendar: Calendar, tick: int) -> list[str]:
    """Warnings for a `day_so_far` whose bars may be stale. A stock that did not trade looks the same."""
    (yesterday, today), found = stock.days[-2:].tolist(), []
    if calendar.day_after(yesterday) < today if calendar.exchange else today - yesterday > LONG_WEEKEND:
        found.append(f"The last day with trades in {stock.symbol} before {date_text(today)} is {date_text(yesterday)}.")
    if tick and not stock.values[-1, :, VOLUME].any():
        found.append(f"There are no trades in {stock.symbol} on {date_text(today)} so far.")
    found = [f"{each} If it did trade, add those bars." for each in found]
    if np.isnan(stock.values[-2:, :, len(FIELDS) :]).all(axis=(0, 1)).any():
        found.append(f"A signal has no value for {stock.symbol}, and counts as its mean on the training days.")
    return found
