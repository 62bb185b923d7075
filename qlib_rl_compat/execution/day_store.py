"""Each stock's pickle is read once and written out as an array, from which single days are read.

The arrays are files, so all workers share one copy, in memory that the operating system can reclaim.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import hashlib
import os
import uuid
import warnings
from array import array
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.execution import scratch
from qlib_rl_compat.execution.data_caches import fingerprint

TIME = "datetime"
_EPOCH = 719163  # The ordinal of 1970-01-01.


class _Layout(NamedTuple):
    """Where each day lies in a stock's array file."""

    file: str
    record: Any
    days: Any
    offsets: Any


def _records(handler: Any, stock: str) -> Any:
    """The stock's bars as one record each, or None for data that is anything but plain."""
    from qlib.data.dataset.handler import DataHandler, DataHandlerLP

    if getattr(type(handler), "fetch", None) not in (DataHandler.fetch, DataHandlerLP.fetch):
        return None
    frame = handler.fetch(level=None)
    index, names, types = frame.index, list(frame.columns), list(frame.dtypes)
    if (
        index.names != ["instrument", TIME]
        or not index.is_monotonic_increasing
        or frame.columns.names != [None]
        or not all(isinstance(name, str) and name for name in names)
        or len({*names, "instrument", TIME}) != len(names) + 2
        or not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types)
    ):
        return None
    times = index.get_level_values(TIME)
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None or stock not in index.levels[0]:
        return None
    rows = index.codes[0] == index.levels[0].get_loc(stock)
    records = np.empty(rows.sum(), [(TIME, times.dtype.str), *((name, dtype.str) for name, dtype in zip(names, types))])
    records[TIME] = times.values[rows]
    for name in names:
        records[name] = frame[name].to_numpy()[rows]
    return records if (records[TIME] == records[TIME].astype("M8[s]")).all() else None


@functools.lru_cache(maxsize=None)
def _warn_once(message: str) -> None:
    # Not a RuntimeWarning: Qlib's commands hide those.
    warnings.warn(f"{message} Further stocks are unpickled for each order, which is slow.", stacklevel=2)


def _write(file: Path, records: Any) -> None:
    if not scratch.reserve(records.nbytes):
        if scratch.budget():
            _warn_once(f"The stocks' arrays have reached {scratch.budget() >> 20} MB; raise {scratch.BUDGET_VARIABLE}.")
        return
    draft = file.with_name(uuid.uuid4().hex)
    try:
        with draft.open("wb") as stream:
            np.save(stream, records)
        os.replace(draft, file)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        if not file.exists():  # On Windows, another worker may have been first and have it open.
            raise


@functools.lru_cache(maxsize=1 << 14)
def _layout(source: tuple[Any, ...], stock: str, unpickle: Callable[[Any], Any]) -> _Layout | None:
    name = hashlib.sha256(repr((source, stock, pd.__version__)).encode()).hexdigest()
    try:
        file = scratch.folder() / f"{name}.npy"
        if not file.exists():
            with open(source[0], "rb") as stream:
                records = _records(getattr(unpickle(stream), "handler", None), stock)
            if records is not None and len(records):
                _write(file, records)
            if not file.exists():
                return None
        stored = np.load(file, mmap_mode="r")
    except OSError as error:
        _warn_once(f"A stock's array cannot be stored ({error}).")
        return None
    days, firsts = np.unique(np.asarray(stored[TIME]).astype("M8[D]"), return_index=True)
    offsets = stored.offset + np.append(firsts, len(stored)) * stored.itemsize
    ordinals = days.astype(np.int64) + _EPOCH
    return _Layout(str(file), stored.dtype, array("q", ordinals.tolist()), array("q", offsets.tolist()))


def read_day(path: str, stock: str, date: Any, unpickle: Callable[[Any], Any]) -> Any:
    """One day's records from a pickled data set; None if Qlib must read them itself."""
    layout = _layout(fingerprint(path), stock, unpickle)
    if layout is None:
        return None
    day = date.toordinal()
    position = bisect.bisect_left(layout.days, day)
    if position == len(layout.days) or layout.days[position] != day:
        return None
    start, stop = layout.offsets[position : position + 2]
    try:
        with open(layout.file, "rb", buffering=0) as stream:
            stream.seek(start)
            return np.frombuffer(stream.read(stop - start), layout.record)
    except OSError:  # Someone has cleaned the temporary folder.
        _layout.cache_clear()
        return None
