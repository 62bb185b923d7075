"""Cells as people write them: numbers, dates and times."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import unicodedata
from typing import Iterable, Sequence

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.clock import DAY_SECONDS
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import ReadingOptions
from qlib_rl_compat.execution.market.reading.symbols import MONTH
from qlib_rl_compat.execution.market.reading.table import InputTable, distinct

UNREADABLE = -np.inf
NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--"}
SPELLING = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})([{mark}]\d*)?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
}

DATE_LAYOUTS = {"ymd": ["%y %m %d"], "dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"]}
TIME_ROLES = ("date", "time", "start", "end")
PLAIN_DATES = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
EARLIEST_DAY, LATEST_DAY = 365, 84_005  # 1971 to 2199
ABSENT = -(10**9)
"""In place of a day, a time or an offset from UTC that a cell does not give."""
SPREADSHEET_EPOCH = 25_569  # a spreadsheet's number for 1970-01-01
ISO_COLUMN = re.compile(r"(?:20\d\d-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?\n)+\n", re.ASCII)
TIME_OF_DAY = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>[0-5]?\d)(:(?P<second>[0-5]?\d)([.,](?P<fraction>\d+))?)? *(?P<half>[ap]m)? *"
    r"((?P<utc>z|utc|gmt)?((?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?|[a-z_/]{3,})"
)


def _number(cell: str, mark: str) -> float:
    """A cell's number under a decimal mark: NaN if it holds no value, and UNREADABLE if it holds something else."""
    text = unicodedata.normalize("NFKC", cell).strip(" \t\n$¥€£").lower()
    if text not in NO_VALUE and SPELLING[mark].fullmatch(text):
        with contextlib.suppress(ValueError):
            return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
    return np.nan if text in NO_VALUE else UNREADABLE


def find_decimal_mark(table: InputTable, positions: Sequence[int]) -> str:
    """The mark of most of the first numbers that can be read in one way only, such as 10,5 or 1,234.5."""
    doubt, ungrouped = None, False
    for chunk in table.chunks():
        votes = []
        for cell in (cell for p in positions if chunk[p].dtype.kind not in "fiu" for cell in distinct(chunk[p])[1]):
            ungrouped = ungrouped or (cell.isdigit() and len(cell) > 3)
            point, comma = (0.0, 0.0) if cell.isdigit() else (_number(cell, "."), _number(cell, ","))
            if (point == UNREADABLE) != (comma == UNREADABLE):
                votes.append("." if comma == UNREADABLE else ",")
            elif abs(point - comma) > 0:
                doubt = doubt or (cell, chunk.index[(chunk[list(positions)].astype(str) == cell).any(axis=1)][0])
            if len(votes) == 9:
                break
        # Prices with three decimals are common, and a comma-separated file all but rules out a decimal comma.
        if doubt and "." in doubt[0] and (table.separator == "," or ungrouped):
            votes.append(".")
        if votes:
            return max(".,", key=votes.count)
    if doubt is None:
        return "."
    cause = f"{doubt[0]!r} may hold a decimal mark or a thousands separator. Pass --decimal point or --decimal comma."
    raise InputError(f"{table.where(doubt[1])}: {cause}")


def read_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """The column as float64, with NaN for a cell that holds no value and UNREADABLE for one that holds no number."""
    if mark == "." or cells.dtype.kind in "fiu":
        with contextlib.suppress(ValueError, TypeError):
            return np.asarray(cells.to_numpy().astype(np.float64))
    codes, texts = distinct(cells)
    return np.asarray(np.array([_number(text, mark) for text in texts])[codes])


@functools.lru_cache(maxsize=1 << 16)
def _day(text: str, order: str) -> int | None:
    """Days since 1970. `order` matters only where the text leaves it open."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1 \2 \3", unicodedata.normalize("NFKC", text).strip().lower())
    if re.search(r"\b(?!mon|tue|wed|thu|fri|sat|sun|" + MONTH + ")[a-z]{3}", text):  # a remark with a date in it
        return None
    words = " ".join(re.findall(rf"\d+|{MONTH}", text))
    for layout in (*PLAIN_DATES, *DATE_LAYOUTS[order]):
        with contextlib.suppress(ValueError):
            day = (datetime.datetime.strptime(words, layout) - datetime.datetime(1970, 1, 1)).days
            return day if EARLIEST_DAY <= day <= LATEST_DAY else None
    return None


@functools.lru_cache(maxsize=1 << 17)
def _time_of_day(text: str) -> tuple[float, int] | None:
    """A time as seconds since midnight, and its offset from UTC. None if the text is no time."""
    match = TIME_OF_DAY.fullmatch(unicodedata.normalize("NFKC", text).strip().lower().lstrip("t_"))
    if not match:
        return None
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    seconds, offset = hour * 3600 + minute * 60 + second, ABSENT
    if match["sign"] or match["utc"]:
        offset = (int(match["hours"] or 0) * 3600 + int(match["minutes"] or 0) * 60) * (
            -1 if match["sign"] == "-" else 1
        )
    return (seconds + float(f"0.{match['fraction'] or 0}"), offset) if seconds <= DAY_SECONDS else None


def _split(cell: str) -> tuple[str, str]:
    """The date and the time of day; either may be empty."""
    if (colon := cell.find(":")) >= 0:
        return cell[: max(colon - 2, 0)], cell[max(colon - 2, 0) :]
    match = re.fullmatch(r"((?:19|20)\d{6})[ T_-]?(\d\d)(\d\d)(?:(\d\d)(?:\d{3})?)?(Z?)", cell.strip())
    return (match[1], f"{match[2]}:{match[3]}:{match[4] or 0}{match[5]}") if match else (cell, "")


def _seconds(times: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(times.to_numpy().astype("datetime64[s]").astype(np.int64))


def _whole_seconds(seconds: np.ndarray) -> np.ndarray:
    """Round times that keep to a grid, since a spreadsheet holds 09:30 as 09:29:59.97. Others are cut off."""
    fractional = seconds[seconds % 1 > 0]
    is_near = (np.abs((fractional + 0.5) % 1 - 0.5) < 0.05) | (np.abs((fractional + 30) % 60 - 30) < 0.5)
    rounding = np.round if is_near.sum() >= 0.9 * len(fractional) else np.floor
    return np.asarray(rounding(seconds), np.int64)


def find_date_order(tables: Iterable[InputTable]) -> str:
    """The one order of day, month and year under which the dates in the tables are valid."""
    orders, doubt = list(DATE_LAYOUTS), None
    for table in tables:
        for chunk in table.chunks():
            for cells in (chunk[i] for i in table.columns(*TIME_ROLES) if chunk[i].dtype.kind not in "Mmfiu"):
                for date in dict.fromkeys(_split(text)[0] for text in distinct(cells)[1] if not text.isdigit()):
                    orders = [order for order in orders if _day(date, order) is not None] or orders
                    if len(orders) == 1:
                        return orders[0]
                    if doubt is None and len({_day(date, order) for order in orders}) > 1:
                        line = cells.index[cells.astype(str).str.startswith(date)][0]
                        doubt = f"{table.where(line)}: {date.strip()!r}"
            if doubt is None and len(orders) == len(DATE_LAYOUTS):
                return "ymd"  # These dates start with the year or name the month.
        table.first_chunk = []
    if doubt is None:
        return orders[0]
    raise InputError(f"{doubt} can be read as several dates. Pass {' or '.join(f'--date-order {o}' for o in orders)}.")


class StampReader:
    """Reads the time columns of one table, whose dates have day, month and year in the given `order`."""

    def __init__(self, table: InputTable, order: str, options: ReadingOptions) -> None:
        self.table, self.order, self.options = table, order, options
        self.zone: datetime.tzinfo | None = None  # that of a time column's type, unless it is only a fixed offset
        self._digits = functools.lru_cache(maxsize=None)(self._clock_digits)

    def read(self, chunk: pd.DataFrame, time: int, date: int | None = None) -> np.ndarray:
        """Three rows: the day and the seconds since midnight on the exchange's clock, and the offset as written.

        Each is ABSENT where the columns at the positions `time` and `date` do not give it readably.
        """
        day, second, offset = self._column(chunk[time], date is not None)
        if date is not None and (day == ABSENT).any():
            day = np.where(day == ABSENT, self._column(chunk[date], False)[0], day)
        whole, has_offset = (day != ABSENT) & (second != ABSENT), offset != ABSENT
        source, target = self.options.source_timezone, self.options.timezone
        for rows, zone in ((whole & has_offset, "UTC"), (whole & ~has_offset, source)):
            if target and zone and rows.any():
                stamps = (day * DAY_SECONDS + second - offset * has_offset)[rows].astype("datetime64[s]")
                times = pd.DatetimeIndex(stamps).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
                local = np.divmod(_seconds(times.tz_convert(target).tz_localize(None)), DAY_SECONDS)
                day[rows], second[rows] = np.where(times.isna(), ABSENT, local)
        return np.stack([day, second, offset])

    def _column(self, cells: pd.Series, beside_date: bool) -> np.ndarray:
        """As `read`, for one column and with no conversion. Beside a date column, a number may be a time of day."""
        absent = np.full(len(cells), ABSENT)
        if cells.dtype.kind == "m":
            return np.stack([absent, _whole_seconds(cells.dt.total_seconds().fillna(ABSENT).to_numpy()), absent])
        if cells.dtype.kind == "M":
            times = pd.DatetimeIndex(cells)
            self.zone = None if times.tz is None or times.tz.utcoffset(None) else times.tz
            day, second = np.divmod(local := _seconds(times.tz_localize(None)), DAY_SECONDS)
            second = _whole_seconds(second + times.microsecond.fillna(0).to_numpy() / 1e6)
            offset = absent if times.tz is None else local - _seconds(times.tz_convert(None))
            return np.where((day >= EARLIEST_DAY) & (day <= LATEST_DAY), [day, second, offset], ABSENT)
        codes, texts = distinct(cells)
        if (codes >= 0).all() and ISO_COLUMN.fullmatch("\n".join([*texts, ""])):  # which NumPy reads much faster
            with contextlib.suppress(ValueError):
                return self._column(pd.Series(np.array(texts[:-1], "datetime64[s]")[codes]), False)
        parsed = [self._parse(text, cells.name if beside_date else None) or (ABSENT,) * 3 for text in texts]
        day, second, offset = np.array(parsed, np.float64)[codes].T
        return np.stack([day, _whole_seconds(second), offset]).astype(np.int64)

    def _parse(self, cell: str, position: int | None) -> tuple[int, float, int] | None:
        """A cell's day, seconds and offset, or None. `position` is its column, if a date column stands beside it."""
        date, time = _split(cell)
        if not time and (number := re.fullmatch(r"(\d+)(?:[.,](\d+))?", cell.strip())):
            whole, part = number[1], float(f"0.{number[2] or 0}") * DAY_SECONDS
            # Spreadsheets round the fraction of the day, so a time close to a whole minute is that minute.
            seconds = round(part / 60) * 60 if abs(part - round(part / 60) * 60) < 4.5 else round(part)
            if len(whole) in (10, 13, 16, 19):  # Unix time, from seconds to nanoseconds
                day, second = divmod(int(whole[:10]), DAY_SECONDS)
                return day, second + float(f"0.{whole[10:]}{number[2] or 0}"), 0
            if position is not None and not int(whole):
                return ABSENT, seconds, ABSENT
            if position is not None and not part and len(whole) <= 9:
                digits = whole.zfill(self._digits(position))
                date, time = "", f"{digits[:2]}:{digits[2:4]}:{digits[4:6] or 0}"
            elif len(whole) == 5 and int(whole) > SPREADSHEET_EPOCH + EARLIEST_DAY:
                return int(whole) - SPREADSHEET_EPOCH, seconds, ABSENT
            else:
                date = whole
        dated = _day(date, self.order) if date.strip() or not time else ABSENT
        clock: tuple[float, int] | None = _time_of_day(time) if time else (0, ABSENT)
        return None if dated is None or clock is None else (dated, *clock)

    def _clock_digits(self, position: int) -> int:
        """The digits in a column of times written as numbers: 1000 is 10:00 beside 930, but 00:10 beside 93000."""
        cells = {text.strip().partition(".")[0] for c in self.table.chunks() for text in distinct(c[position])[1]}
        longest = max(len(cell) for cell in cells if cell.isdigit() or not cell)
        return 4 if longest <= 4 else 6 if longest <= 6 else 9
