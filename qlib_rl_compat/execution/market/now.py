"""The moment of a live call, on the clock of the bars."""

from __future__ import annotations

import datetime
import re
from typing import Sequence

import pandas as pd

from qlib_rl_compat.execution.market.bars import Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.errors import InputError

# pandas would add the computer's date to a time alone, drop a zone such as EST, and read UTC+8 as UTC-8.
_DATE_AND_TIME = re.compile(r".*\d{4}.*\d:\d\d(\.\d+)? *([ap]m)? *(z|utc|gmt|[+-]\d\d(:?\d\d)?)?", re.IGNORECASE)
_NAME_THE_ZONE = "Name it, as in load(..., timezone='America/New_York'), or give now on the bars' clock with no zone."


def seconds_of(now: str | datetime.datetime, zone: str | None, sources: Sequence[object], bars: Bars) -> int:
    """As the stamps of `bars`, which were read from `sources`. `zone` is the exchange's, if it is known."""
    time = _parsed(now)
    if time.tzinfo is not None:
        time = time.tz_convert(zone or _zone_of(bars, sources, time)).tz_localize(None)
    return int(time.value // 10**9)


def _parsed(now: str | datetime.datetime) -> pd.Timestamp:
    try:
        if _DATE_AND_TIME.fullmatch(str(now).strip()):
            return pd.Timestamp(now)
    except (ValueError, TypeError):
        pass
    raise InputError(f"now is {now!r}, but must be a date and a time like '2024-01-31 10:30' or '2024-01-31 15:30Z'.")


def _zone_of(bars: Bars, sources: Sequence[object], time: pd.Timestamp) -> datetime.tzinfo:
    if bars.last_offset is None:
        raise InputError(f"now is {time}, but neither the project nor the bars say their time zone. {_NAME_THE_ZONE}")
    offset = datetime.timedelta(seconds=bars.last_offset)
    last = pd.Timestamp((int(bars.stamp[-1]) - bars.last_offset) * 10**9, tz="UTC")
    for zone in _column_zones(sources):
        if last.tz_convert(zone).utcoffset() == offset:
            return zone
    # An offset holds only until the clocks change.
    if abs((time - last).total_seconds()) > DAY_SECONDS and time.utcoffset() != offset:
        raise InputError(
            f"now is {time}, more than a day from the last bar. The bars do not say their time zone, and its clocks "
            f"may have changed. {_NAME_THE_ZONE}"
        )
    return datetime.timezone(offset)


def _column_zones(sources: Sequence[object]) -> list[datetime.tzinfo]:
    zones = []
    for frame in sources:
        if isinstance(frame, pd.DataFrame):
            levels = frame.index.levels if isinstance(frame.index, pd.MultiIndex) else [frame.index]
            kinds = [*frame.dtypes, *(level.dtype for level in levels)]
            zones += [kind.tz for kind in kinds if isinstance(kind, pd.DatetimeTZDtype)]
    return zones
