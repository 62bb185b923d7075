"""Dates and times, in one column or two, as seconds on the exchange's clock."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading.table import Chunk, Table

DAY = 86_400
DATE_ORDERS = ("ymd", "dmy", "mdy")
FIRST_YEAR, LAST_YEAR = 1971, 2199
ABSENT = -(10**9)
"""In place of a day or an offset from UTC that a cell does not give."""
SPREADSHEET_EPOCH = 25_569
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
ISO_COLUMN = re.compile(r"(?:20\d\d-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?\n)+", re.ASCII)
CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(:(?P<second>\d\d?)([.,]\d+)?)? *(?P<half>[ap]m)? *"
    r"((?P<utc>z|utc|gmt)?((?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?|(?P<zone>[a-z_/]{3,}))"
)


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


@functools.lru_cache(maxsize=1 << 16)
def _day(text: str, order: str) -> int | None:
    """Days since 1970. `order` matters only where the text leaves it open."""
    text = _tidy(text)
    parts = [text[:4], text[4:6], text[6:]] if re.fullmatch(r"\d{8}", text) else re.findall(r"\d+", text)
    named = [MONTHS.index(word[:3]) + 1 for word in re.findall(r"[a-z]{3,}", text) if word[:3] in MONTHS]
    if len(named) == 1 and len(parts) == 2:
        parts, order = [parts[0], str(named[0]), parts[1]], "dmy"
    if len(parts) != 3:
        return None
    fields = dict(zip("ymd" if len(parts[0]) == 4 else order, parts))
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year += 2000 if year < FIRST_YEAR % 100 else 1900
    try:
        date = datetime.date(year, int(fields["m"]), int(fields["d"]))
    except (ValueError, OverflowError):
        return None
    return (date - datetime.date(1970, 1, 1)).days if FIRST_YEAR <= year <= LAST_YEAR else None


@functools.lru_cache(maxsize=1 << 17)
def _clock(text: str, named_zones: bool) -> tuple[int, int] | None:
    """Seconds since midnight, and the offset from UTC."""
    match = CLOCK.fullmatch(_tidy(text).lstrip("t_"))
    if not match or (match["zone"] and not named_zones):
        return None
    hour, minute, second = (int(match[field] or 0) for field in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    seconds = hour * 3600 + minute * 60 + second
    if minute > 59 or second > 59 or seconds > DAY:
        return None
    if match["sign"]:
        return seconds, int(match["sign"] + "1") * (int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60)
    return seconds, 0 if match["utc"] else ABSENT


def _split(cell: str) -> tuple[str, str]:
    """The date and the time of day; either may be empty."""
    colon = cell.find(":")
    if colon >= 0:
        cut = max(colon - 2, 0)
        return cell[:cut], cell[cut:]
    match = re.fullmatch(r"((?:19|20)\d{6})[ T_-]?(\d\d)(\d\d)(?:(\d\d)(?:\d{3})?)?(Z?)", cell.strip())
    return (match[1], f"{match[2]}:{match[3]}:{match[4] or 0}{match[5]}") if match else (cell, "")


def _fraction_of_day(number: float) -> int:
    """Spreadsheets round the fraction, so a time close to a whole minute is that minute."""
    seconds = number % 1 * DAY
    minute = round(seconds / 60) * 60
    return minute if abs(seconds - minute) < 4.5 else round(seconds)


class StampReader:
    """Reads the time columns of one table. `offsets` collects the offsets from UTC that were left unconverted."""

    def __init__(self, table: Table, order: str | None, timezone: str | None) -> None:
        self.table = table
        self.timezone = timezone
        self.roles = [role for role in ("time", "date") if role in table.roles]
        self.order = order or self._find_order()
        self.offsets: set[int] = set()

    @functools.cached_property
    def _clock_digits(self) -> int:
        """For times written as numbers: 1000 is 10:00 beside 930, but 00:10:00 beside 93000."""
        cells = {cell for chunk in self.table.chunks() for cell in chunk.cells["time"]}
        longest = max(len(cell.strip().partition(".")[0]) for cell in cells)
        return 4 if longest <= 4 else 6 if longest <= 6 else 9

    def _find_order(self) -> str:
        """The one order of day, month and year under which every date is valid."""
        orders, doubt = list(DATE_ORDERS), None
        for chunk in self.table.chunks():
            for cells in (chunk.cells[role] for role in self.roles if chunk.cells[role].dtype == object):
                for cell in pd.unique(cells):
                    days = {order: _day(_split(cell)[0], order) for order in orders}
                    valid = [order for order in orders if days[order] is not None]
                    if len(valid) == 1:
                        return valid[0]
                    orders = valid or orders
                    if doubt is None and len({days[order] for order in valid}) > 1:
                        doubt = cell, chunk.lines[cells == cell][0]
            if doubt is None and len(orders) == len(DATE_ORDERS):
                break  # These dates start with the year or name the month.
        if doubt is None:
            return orders[0]
        flags = " or ".join(f"--date-order {order}" for order in orders)
        raise self.table.error(doubt[1], f"the date in {doubt[0]!r} can be read in more than one way. Pass {flags}.")

    def read(self, chunk: Chunk) -> Any:
        day, seconds, offset = self._column(chunk, self.roles[0])
        if len(self.roles) == 2 and (day == ABSENT).any():
            day = np.where(day == ABSENT, self._column(chunk, "date")[0], day)
        if (day == ABSENT).any():
            raise self.table.error(
                chunk.lines[day == ABSENT][0], "there is a time but no date. Name its column with --column date=NAME."
            )
        stamps = day * DAY + seconds
        aware = offset != ABSENT
        if self.timezone is None:
            self.offsets.update(pd.unique(offset[aware]).tolist())
        elif aware.any():
            utc = pd.to_datetime((stamps - offset)[aware], unit="s", utc=True)
            stamps[aware] = _seconds(utc.tz_convert(self.timezone).tz_localize(None))
        return stamps

    def _column(self, chunk: Chunk, role: str) -> Any:
        """Three rows: the day, the seconds since midnight and the offset from UTC."""
        cells = chunk.cells[role]
        if cells.dtype != object:
            return self._typed_column(chunk, role)
        if ISO_COLUMN.fullmatch("\n".join([*cells, ""])):  # the usual form, which NumPy reads much faster
            with contextlib.suppress(ValueError):
                seconds = cells.astype("datetime64[s]").astype(np.int64)
                return np.stack([*np.divmod(seconds, DAY), np.full(len(cells), ABSENT)])
        codes, distinct = pd.factorize(cells)
        parsed = [self._parse(cell, role) for cell in distinct]
        if None in parsed:
            code = parsed.index(None)
            raise self.table.error(
                chunk.lines[codes == code][0],
                f"{self.table.name(role) or role} is {distinct[code]!r}, which is not a valid date or time"
                f"{'' if self.order == 'ymd' else ' in the order ' + self.order}. Write it like 2024-01-31 09:30.",
            )
        return np.array(parsed, dtype=np.int64)[codes].T

    def _typed_column(self, chunk: Chunk, role: str) -> Any:
        times = pd.DatetimeIndex(chunk.cells[role])
        bad = ~((times.year >= FIRST_YEAR) & (times.year <= LAST_YEAR))
        if bad.any():
            cause = f"{self.table.name(role)} is {times[bad][0]}, not a time from {FIRST_YEAR} to {LAST_YEAR}."
            raise self.table.error(chunk.lines[bad][0], cause)
        local = _seconds(times.tz_localize(None))
        offset = np.full(len(local), ABSENT) if times.tz is None else local - _seconds(times.tz_convert(None))
        return np.stack([*np.divmod(local, DAY), offset])

    def _parse(self, cell: str, role: str) -> tuple[int, int, int] | None:
        date, time = _split(cell)
        if not time and re.fullmatch(r"\d+([.,]\d+)?", cell.strip()):
            return self._parse_number(cell.strip().replace(",", "."), role == "time" and len(self.roles) == 2)
        day = _day(date, self.order) if date.strip() or not time else ABSENT
        clock = _clock(time, self.timezone is None) if time else (0, ABSENT)
        return None if day is None or clock is None else (day, *clock)

    def _parse_number(self, text: str, beside_date: bool) -> tuple[int, int, int] | None:
        whole, _, fraction = text.partition(".")
        if len(whole) in (10, 13, 16, 19):
            return (*divmod(int(whole[:10]), DAY), 0)
        if beside_date and not int(whole) and fraction:
            return ABSENT, _fraction_of_day(float(text)), ABSENT
        if beside_date and not fraction.strip("0") and len(whole) <= self._clock_digits:
            digits = whole.zfill(self._clock_digits)
            clock = _clock(f"{digits[:2]}:{digits[2:4]}:{digits[4:6] or 0}", False)
            return None if clock is None else (ABSENT, *clock)
        if len(whole) == 5 and int(whole) > SPREADSHEET_EPOCH + 365:
            return int(whole) - SPREADSHEET_EPOCH, _fraction_of_day(float(text)), ABSENT
        day = _day(whole, self.order)
        return None if day is None else (day, 0, ABSENT)


def _seconds(times: pd.DatetimeIndex) -> Any:
    return times.to_numpy().astype("datetime64[s]").astype(np.int64)


def check_timezone(name: str) -> None:
    try:
        pd.Timestamp(0, tz="UTC").tz_convert(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {name}: no such time zone. Use a name like America/New_York.") from None


def date_text(day: Any) -> str:
    return str(np.datetime64(int(day), "D"))


def stamp_text(stamp: int) -> str:
    return str(np.datetime64(int(stamp), "s")).replace("T", " ")
