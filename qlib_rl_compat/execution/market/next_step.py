"""Where an order stands in its trading day at a given moment."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from qlib_rl_compat.execution.market.bars import FIELDS
from qlib_rl_compat.execution.market.clock import clock, date_text
from qlib_rl_compat.execution.market.days import Stock
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.one_order import OneOrder
from qlib_rl_compat.execution.market.trading_calendar import Calendar


class NextStep(NamedTuple):
    """The step that a decision is for."""

    day: int
    order: OneOrder
    """Within that day's hours."""
    tick: int | None
    """Its first bar, or None if the order cannot trade in it."""
    ended: int
    """The number of the day's bars that have ended."""
    warnings: list[str]


def on_day(order: OneOrder, calendar: Calendar, day: int) -> OneOrder:
    """On a short day, the order ends with the exchange's hours."""
    first, stop = calendar.open_bars(day)
    if first >= stop:
        raise InputError(f"{date_text(day)} is {calendar.closed(day)}.")
    return order._replace(first=max(order.first, first), stop=min(order.stop, stop))


def next_step(order: OneOrder, calendar: Calendar, moment: int, bars_per_step: int) -> NextStep:
    """The step that starts at the moment, or next after it. Within the order's last step, that one."""
    day, ended = calendar.position(moment)
    order, (opening, _) = on_day(order, calendar, day), calendar.open_bars(day)
    start = max(-(-ended // bars_per_step) * bars_per_step, opening)
    if order.first < ended < order.stop <= start:
        return NextStep(day, order, max((order.stop - 1) // bars_per_step * bars_per_step, order.first), ended, [])
    warnings = []
    if ended % bars_per_step and ended != order.first and opening < ended < order.stop:
        warnings.append(
            f"The time is within a step, at {clock(calendar.trading_day.minutes[ended])}. The result is for the step "
            "that follows, as if nothing traded until then. If that step is starting, pass its time as now."
        )
    tick = order.first if ended <= order.first else start
    is_due = tick < order.stop and tick // bars_per_step <= start // bars_per_step
    return NextStep(day, order, tick if is_due else None, ended, warnings)


def warnings_about(stock: Stock) -> list[str]:
    """For a `day_so_far`."""
    if np.isnan(stock.values[-2:, :, len(FIELDS) :]).all(axis=(0, 1)).any():
        unknown = f"A signal has no value for {stock.symbol}, and counts as its mean on the training days."
        return [*stock.warnings, unknown]
    return stock.warnings
