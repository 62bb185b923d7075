"""Each stock's pickle is read once and written out as an array, from which single days are read."""

from __future__ import annotations

import bisect
import functools
import hashlib
import io
import warnings
from array import array
from typing import IO, TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
import pandas as pd

from qlib_rl_compat.patches._upstream import runs_library_code_only
from qlib_rl_compat.patches.qlib.rl._lazy import Lazy
from qlib_rl_compat.patches.qlib.rl.data._caches import file_version
from qlib_rl_compat.patches.qlib.rl.data._shared_file import BUDGET_VARIABLE, budget, shared_file

if TYPE_CHECKING:
    from qlib.data.dataset import DatasetH

Unpickle = Callable[[IO[bytes]], "DatasetH"]
_TIME = "datetime"
_EPOCH = 719163  # the ordinal of 1970-01-01


class Clock:
    """A day's ticks as whole numbers, which are searched many times faster than a DatetimeIndex."""

    def __init__(self, stamps: bytes, dtype: np.dtype) -> None:
        self.index = pd.DatetimeIndex(np.frombuffer(stamps, dtype).copy(), name=_TIME)
        """Shared by all stocks that have these bars, so only views of it are given out."""
        self.nanoseconds = array("q", self.index.values.astype("M8[ns]").tobytes())
        self.is_unique = bool(np.diff(self.nanoseconds).all())
        self.stamp: Callable[[int], pd.Timestamp] = functools.lru_cache(maxsize=None)(self.index.__getitem__)

    def ticks_before(self, time: pd.Timestamp) -> int:
        """How many ticks are earlier than `time`."""
        return bisect.bisect_left(self.nanoseconds, time.value)

    def span(self, start: pd.Timestamp, end: pd.Timestamp) -> slice:
        """The ticks from `start` until a second before `end`, which is how Qlib leaves the end out."""
        return slice(self.ticks_before(start), bisect.bisect_right(self.nanoseconds, end.value - 10**9))


_clock = functools.lru_cache(maxsize=2048)(Clock)


class Day(Lazy):
    """Some columns of one day of one stock. It stands for a DataFrame."""

    def __init__(self, records: np.ndarray, names: list[str]) -> None:
        self.records, self.names = records, tuple(names)
        self.clock = _clock(records[_TIME].tobytes(), records.dtype[_TIME])

    @functools.cached_property
    def index(self) -> pd.DatetimeIndex:
        """The frame's own index."""
        return self.clock.index.view()

    @functools.cached_property
    def float32(self) -> np.ndarray | None:
        """The frame's values, which the caller must not change. None unless they are all floats."""
        if not self.names or any(dtype.kind != "f" for dtype in _types(self.records.dtype, self.names)):
            return None
        return self._matrix().astype(np.float32)

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether there is one bar for each tick, and every value is a float and not NaN."""
        return self.clock.is_unique and self.float32 is not None and not np.isnan(self.float32).any()

    def _matrix(self) -> np.ndarray:
        return np.array([self.records[name] for name in self.names]).reshape(len(self.names), len(self.records)).T

    def build(self) -> pd.DataFrame:
        if len(_types(self.records.dtype, self.names)) > 1:
            return pd.DataFrame({name: self.records[name] for name in self.names}, self.index, copy=True)
        labels = pd.Index(["", *self.names])[1:]  # sliced, so that it is an index of text even when empty
        return pd.DataFrame(self._matrix(), self.index, labels, copy=False)


@functools.lru_cache(maxsize=64)
def _types(record: Any, names: tuple[str, ...]) -> set[np.dtype]:
    return {record[name] for name in names}


def _records(dataset: DatasetH, stock: str) -> np.ndarray | None:
    """The stock's bars as one record each, or None for data that is anything but plain."""
    from qlib.data.dataset.handler import DataHandler

    handler = getattr(dataset, "handler", None)
    if not (isinstance(handler, DataHandler) and runs_library_code_only(handler) and runs_library_code_only(dataset)):
        return None
    frame = handler.fetch(level=None)
    index, names, types = frame.index, list(frame.columns), list(frame.dtypes)
    if (
        index.names != ["instrument", _TIME]
        or not index.is_monotonic_increasing
        or frame.columns.names != [None]
        or not all(isinstance(name, str) and name for name in names)
        or len({*names, "instrument", _TIME}) != len(names) + 2
        or not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types)
    ):
        return None
    times = index.get_level_values(_TIME)
    if not isinstance(times, pd.DatetimeIndex) or times.tz is not None or stock not in index.levels[0]:
        return None
    rows = index.codes[0] == index.levels[0].get_loc(stock)
    records = np.empty(
        rows.sum(), [(_TIME, times.dtype.str), *((name, dtype.str) for name, dtype in zip(names, types))]
    )
    records[_TIME] = times.values[rows]
    for name in names:
        records[name] = frame[name].to_numpy()[rows]
    return records if len(records) and (records[_TIME] == records[_TIME].astype("M8[s]")).all() else None


class _Layout(NamedTuple):
    """Where each of a stock's days lies in the shared file."""

    record: np.dtype
    days: array[int]
    offsets: array[int]


@functools.lru_cache(maxsize=None)
def _warn_once(message: str) -> None:
    # Not a RuntimeWarning: Qlib's commands hide those.
    warnings.warn(f"{message} Further stocks are unpickled for each order, which is slow.", stacklevel=2)


def _store(key: bytes, path: str, stock: str, unpickle: Unpickle) -> None:
    with open(path, "rb") as stream:
        records = _records(unpickle(stream), stock)
    if records is None:
        return
    if shared_file().size() + records.nbytes > budget():
        _warn_once(f"The stocks' arrays have reached {budget() >> 20} MB; raise {BUDGET_VARIABLE}.")
        return
    content = io.BytesIO()
    np.save(content, records)
    shared_file().add(key, content.getvalue())


@functools.lru_cache(maxsize=1 << 14)
def _layout(version: tuple[Any, ...], stock: str, unpickle: Unpickle) -> _Layout | None:
    key = hashlib.sha256(repr((version, stock)).encode()).digest()
    try:
        if budget() and not shared_file().find(key):
            _store(key, version[0], stock, unpickle)
        entry = shared_file().find(key)
    except OSError as error:
        _warn_once(f"A stock's array cannot be stored ({error}).")
        return None
    if entry is None:
        return None
    stored = np.load(io.BytesIO(shared_file().read(*entry)))
    days, firsts = np.unique(stored[_TIME].astype("M8[D]"), return_index=True)
    offsets = sum(entry) - stored.nbytes + np.append(firsts, len(stored)) * stored.itemsize
    return _Layout(stored.dtype, array("q", (days.astype(np.int64) + _EPOCH).tolist()), array("q", offsets.tolist()))


def read_day(path: str, stock: str, date: pd.Timestamp, unpickle: Unpickle) -> np.ndarray | None:
    """One day's records from a pickled data set, read-only. None if Qlib must read them itself."""
    layout, day = _layout(file_version(path), stock, unpickle), date.toordinal()
    if layout is None:
        return None
    position = bisect.bisect_left(layout.days, day)
    if position == len(layout.days) or layout.days[position] != day:
        return None
    start, stop = layout.offsets[position : position + 2]
    return np.frombuffer(shared_file().read(start, stop - start), layout.record)
