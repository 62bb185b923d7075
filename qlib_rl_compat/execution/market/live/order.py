"""A single order: its arguments, checked, and where it stands in its trading day at a given moment."""

from __future__ import annotations

import datetime
import numbers
import re
from typing import NamedTuple, Union

import numpy as np

from qlib_rl_compat.execution.market.clock import DAY_SECONDS, MINUTES, clock, date_text, hours_text
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.order_file import BUY, DIRECTIONS, LARGEST_AMOUNT
from qlib_rl_compat.execution.market.trading_calendar import Calendar
from qlib_rl_compat.execution.market.trading_day import TradingDay

TimeOfDay = Union[str, datetime.time, None]


class LiveOrder(NamedTuple):
    """An order that may trade from the day's bar `first` up to, but without, its bar `stop`."""

    amount: float
    buying: bool
    first: int
    stop: int
    risk_aversion: float | None
    """None stands for the config's."""
    lot_size: int | None
    """None stands for the config's."""

    def within(self, first: int, stop: int) -> LiveOrder:
        """The same order, limited to these bars. Its window may then be empty."""
        return self._replace(first=max(self.first, first), stop=min(self.stop, stop))

    def on_day(self, calendar: Calendar, day: int) -> LiveOrder:
        """The same order, limited to the exchange's hours on a day. Raises InputError on a holiday."""
        first, stop = calendar.open_bars(day)
        if first >= stop:
            raise InputError(f"{date_text(day)} is {calendar.closed(day)}.")
        return self.within(first, stop)


def check_order(
    amount: float,
    direction: str | int,
    start: TimeOfDay,
    end: TimeOfDay,
    risk_aversion: float | None,
    lot_size: int | None,
    day: TradingDay,
) -> LiveOrder:
    """Read the arguments of a call as a row of an orders file is read. Raises InputError for a bad one."""
    if not isinstance(amount, numbers.Real) or not 0 < amount <= LARGEST_AMOUNT:
        raise InputError(f"amount is {amount!r}, but must be a number above 0 and at most {LARGEST_AMOUNT:,.0f}.")
    word = getattr(direction, "value", direction)  # of Qlib's OrderDir
    side = DIRECTIONS.get(str(word).strip().lower())
    if side is None:
        raise InputError(f"direction is {direction!r}. Write buy or sell (or 1 for buy, 0 for sell).")
    if risk_aversion is not None and not (isinstance(risk_aversion, numbers.Real) and 0 <= risk_aversion < np.inf):
        raise InputError(f"risk_aversion is {risk_aversion!r}, but must be a number from 0.")
    opening, closing = _minute("start", start, day), _minute("end", end, day)
    if closing == day.origin:  # where one trading day gives way to the next
        closing += MINUTES
    first = int(np.searchsorted(day.minutes, opening))
    stop = int(np.searchsorted(day.minutes + day.bar_size, closing, side="right"))
    if first >= stop:
        raise InputError(f"The window from start={start!r} to end={end!r} holds no bar of {hours_text(day.sessions)}.")
    return LiveOrder(float(amount), side == BUY, first, stop, risk_aversion, lot_size)


def _minute(name: str, time: TimeOfDay, day: TradingDay) -> float:
    """A time of day on the scale of `day.minutes`. None gives the start of the trading day."""
    if time is None:
        return day.origin
    match = re.fullmatch(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?", str(time).strip())
    if not match:
        raise InputError(f"{name} is {time!r}, but must be a time of day like '10:30'.")
    since_midnight = int(match[1]) * 60 + int(match[2]) + int(match[3] or 0) / 60
    return (since_midnight - day.origin) % MINUTES + day.origin


class NextStep(NamedTuple):
    """The step that a decision is for."""

    day: int
    order: LiveOrder
    """Within that day's hours."""
    tick: int | None
    """Its first bar, or None if the order cannot trade in it."""
    ended: int
    """The number of the day's bars that have ended."""
    warnings: list[str]


def next_step(order: LiveOrder, calendar: Calendar, moment: int, bars_per_step: int, may_begin: bool) -> NextStep:
    """The step that starts at the stamp `moment`, or next after it. Within the order's last step, that one.

    Where a market never closes, one day ends at the moment that the next begins. `may_begin` chooses the next.
    """
    if may_begin and (moment - calendar.trading_day.origin * 60) % DAY_SECONDS == 0:
        moment += 1
    day, ended = calendar.position(moment)
    order = order.on_day(calendar, day)
    opening, _ = calendar.open_bars(day)
    start = max(ended + -ended % bars_per_step, opening)
    if order.first < ended < order.stop <= start:
        last_start = (order.stop - 1) // bars_per_step * bars_per_step
        return NextStep(day, order, max(last_start, order.first), ended, [])
    warnings = []
    if ended % bars_per_step and ended != order.first and opening < ended < order.stop:
        warnings.append(
            f"The time is within a step, at {clock(calendar.trading_day.minutes[ended])}. The result is for the step "
            "that follows, as if the order filled nothing until then. If that step is starting, pass its time as now."
        )
    tick = order.first if ended <= order.first else start
    is_due = tick < order.stop and tick // bars_per_step <= start // bars_per_step
    return NextStep(day, order, tick if is_due else None, ended, warnings)
