"""A stock's pickled data set as arrays, from which the days of many orders are taken at once."""

from __future__ import annotations

import functools
import os
import pickle
from pathlib import Path
from typing import NamedTuple

import cachetools
import numpy as np
import pandas as pd
from qlib.data.dataset.handler import DataHandler
from qlib.rl.data import native

from qlib_rl_compat.engine import baselines
from qlib_rl_compat.engine.costs import volatilities
from qlib_rl_compat.provenance import runs_library_code_only

DAY = 86_400 * 10**9
PRICE, VOLUME = "$close0", "$volume0"
CACHED_BYTES = 1 << 30


class UnreadableDataError(ValueError):
    """The file is not of the plain kind whose days can be read as arrays."""


class Table(NamedTuple):
    """Where a kind of data is, and which of its columns are wanted."""

    folder: Path
    columns: tuple[str, ...]

    def file(self, stock: str) -> Path:
        """As Qlib names it."""
        return self.folder / f"{stock}.pkl"

    def stock(self, stock: str) -> StockDays:
        """Read once, and again when the file has changed."""
        path = f"{self.folder}{os.sep}{stock}.pkl"
        status = os.stat(path)
        version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        days: StockDays = _read(path, version, stock, self.columns)
        return days


class StockDays:
    def __init__(self, frame: pd.DataFrame, times: np.ndarray) -> None:
        self.times = times
        self.is_float32 = [dtype == np.float32 for dtype in frame.dtypes]
        self.values = frame.to_numpy(np.float32 if all(self.is_float32) else np.float64).copy()
        self.days, starts = np.unique(times // DAY, return_index=True)
        self._edges = np.append(starts, len(times))

    def find(self, days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each day's position among the stock's days, its first bar and its number of bars, which may be 0."""
        position, following = (np.searchsorted(self.days, days, side) for side in ("left", "right"))
        return position, self._edges[position], self._edges[following] - self._edges[position]

    def usual_volume(self, day: int, width: int) -> np.ndarray:
        """The volume curve of the days before this one, if the second column is the volume."""
        position = int(np.searchsorted(self.days, day))
        edges = self._edges[max(position - baselines.VOLUME_DAYS, 0) : position + 1]
        return baselines.usual_volume(self.values[edges[0] : edges[-1], 1], np.diff(edges), width)

    @functools.cached_property
    def volatility(self) -> np.ndarray:
        """Of each day, if the first column is the price."""
        return volatilities(self.values[:, 0], self._edges[:-1])


_stocks: cachetools.LRUCache[object, StockDays] = cachetools.LRUCache(
    CACHED_BYTES, lambda stock: stock.values.nbytes + stock.times.nbytes
)


@cachetools.cached(_stocks)
def _read(path: str, version: tuple[int, ...], stock: str, columns: tuple[str, ...]) -> StockDays:
    with open(path, "rb") as stream:
        handler = getattr(getattr(native, "restricted_pickle_load", pickle.load)(stream), "handler", None)
    if not isinstance(handler, DataHandler):
        raise UnreadableDataError(f"{path}, which is in Qlib's older format and holds no data handler")
    if not runs_library_code_only(handler):
        raise UnreadableDataError(f"{path}, because its {type(handler).__name__} is not one of Qlib's own handlers")
    frame = handler.fetch(level=None)
    index = frame.index
    if index.names != ["instrument", "datetime"] or getattr(index.levels[1], "tz", "no times") is not None:
        raise UnreadableDataError(f"{path}, whose rows are not indexed by instrument and by a datetime without a zone")
    for name in columns:
        if name not in frame.columns:
            raise KeyError(f"{path} has no column {name}. It has {', '.join(map(str, frame.columns))}.")
    (rows,) = np.nonzero(index.codes[0] == index.levels[0].get_indexer([stock])[0])
    times = index.levels[1].to_numpy().astype("M8[ns]").view(np.int64)[index.codes[1][rows]]
    if (np.diff(times) < 0).any() or (times % 10**9).any():
        raise UnreadableDataError(f"{path}, whose bars are not in time order or not on whole seconds")
    return StockDays(frame[list(columns)].iloc[rows], times)
