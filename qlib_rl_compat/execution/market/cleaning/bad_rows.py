"""Bad rows of bars: each is mended or dropped, and named. Many in one place mean that the file is misread."""

from __future__ import annotations

from typing import Callable, Mapping

import numpy as np

from qlib_rl_compat.execution.market.bars import CLOSE, HIGH, LOW, VOLUME, Bars
from qlib_rl_compat.execution.market.clock import DAY_SECONDS, stamp_text
from qlib_rl_compat.execution.market.errors import InputError, counted, some

LARGEST = 1e30  # Qlib stores float32, and volumes are summed.
MOST_BAD_ROWS, MOST_BAD_SHARE = 10, 0.05
DROPPED = "Dropped the row"
Reporter = Callable[[np.ndarray, str, str, str], None]


def are_too_many(bad: int, rows: int) -> bool:
    """Whether so many bad rows are more likely a misreading than flaws."""
    return bad > max(MOST_BAD_ROWS, MOST_BAD_SHARE * rows)


def is_price(values: np.ndarray) -> np.ndarray:
    """Whether each number is positive and within range."""
    return np.asarray((values > 1 / LARGEST) & (values < LARGEST))


def have_no_trades(values: np.ndarray) -> np.ndarray:
    """Vendors write a bar without trades as a row with no prices, or with one price and an empty volume."""
    is_flat = np.isnan(values[:, VOLUME]) & (values[:, HIGH] == values[:, LOW])
    return np.asarray(is_flat | ~(np.abs(values[:, : VOLUME + 1]) > 1 / LARGEST).any(axis=1))


def mend(values: np.ndarray, fields: list[str], mark: str, report: Reporter) -> None:
    """Mend in place the rows of `values`, which has a column for each of `fields`. `mark` is the decimal mark.

    ``report(rows, field, cause, remedy)`` is told of each fault, and is to drop the rows if the remedy is DROPPED.
    """
    values[np.abs(values[:, VOLUME]) <= 1 / LARGEST, VOLUME] = 0  # Some feeds write no volume as 6e-39.
    valid = is_price(values)
    valid[:, VOLUME] |= values[:, VOLUME] == 0
    report(~valid[:, CLOSE], "close", f"not a positive number with the decimal mark {mark!r}", DROPPED)
    report(~valid[:, VOLUME], "volume", f"not a number from 0 with the decimal mark {mark!r}", DROPPED)
    for column, field in enumerate(fields):
        cells = values[:, column]
        if column < CLOSE:
            report(~valid[:, column], field, "not a positive number", "Used the close")
            np.copyto(cells, values[:, CLOSE], where=~valid[:, column])
        elif column > VOLUME:
            wrong = ~valid[:, column] & ~np.isnan(cells) if field == "factor" else np.abs(cells) >= LARGEST
            report(wrong, field, "not a usable number", "Used the value before it")
            cells[wrong] = np.nan


def swap_high_and_low(values: np.ndarray) -> np.ndarray:
    """Put right the rows whose high is below their low, and return which they are."""
    rows = np.asarray(values[:, HIGH] < values[:, LOW])
    values[rows, HIGH], values[rows, LOW] = values[rows, LOW], values[rows, HIGH]
    return rows


def sort_without_duplicates(bars: Bars, where: Callable[[int], str], spellings: Mapping[str, set[str]]) -> None:
    """Sort by symbol and time. Of bars with one time, that with the most volume is the most complete, and stays."""
    key = bars.sort_key()
    if (key[1:] > key[:-1]).all():
        return
    rows = np.lexsort((bars.values[:, VOLUME], key))
    key.sort()
    repeats = np.flatnonzero(key[1:] == key[:-1])
    del key
    lesser, greater = rows[repeats], rows[repeats + 1]
    differs = (np.nan_to_num(bars.values[lesser]) != np.nan_to_num(bars.values[greater])).any(axis=1)
    rivals, sizes = np.bincount(bars.symbol[lesser[differs]]), np.bincount(bars.symbol)
    for row, other in zip(lesser[differs], greater[differs]):
        code = bars.symbol[row]
        symbol, time = bars.symbols[code], stamp_text(bars.stamp[row])
        cause = f"{where(row)}: a second bar for {symbol} at {time}, unlike that in {where(other)}"
        if are_too_many(rivals[code], sizes[code]):
            raise InputError(f"{cause}, and many more like it. {_fix_for_duplicates(bars, spellings[symbol])}")
        bars.bad_rows.append(f"{cause}. {DROPPED}.")
    if not differs.all():
        bars.notes.append(f"Dropped {counted(int((~differs).sum()), 'exact duplicate')}.")
    bars.take(np.delete(rows, repeats))


def _fix_for_duplicates(bars: Bars, spellings: set[str]) -> str:
    """The likeliest fix for a symbol with many pairs of bars at one time."""
    if not (bars.stamp % DAY_SECONDS).any():
        return "No bar has a time of day: name that column with --column time=NAME."
    if len(spellings) > 1:
        return f"{some(sorted(spellings))} differ only in case, which Qlib's file names ignore. Rename all but one."
    return (
        "Give bars of one size and one source. If they are different stocks, pass --column symbol=NAME, and if they "
        "are single trades (ticks), --volume-kind trade."
    )
