"""A stock's bars as arrays, from Qlib's pickled data sets or from memory."""

from __future__ import annotations

import functools
import os
import pickle
import weakref
from pathlib import Path
from typing import NamedTuple

import cachetools
import numpy as np
import pandas as pd
from qlib.data.dataset.handler import DataHandler
from qlib.rl.data import native

from qlib_rl_compat.engine.data.history import StockHistory
from qlib_rl_compat.provenance import is_library_code, runs_library_code_only

DAY_NANOSECONDS = 86_400 * 10**9
PRICE, VOLUME = "$close0", "$volume0"
CACHED_BYTES = 1 << 30
_FETCHING = ("fetch", "_fetch_data", "_get_df_by_key")
"""The methods through which Qlib's loader gets a day's bars from a data handler."""

_in_memory: weakref.WeakValueDictionary[Path, DaysInMemory] = weakref.WeakValueDictionary()
_stocks: cachetools.LRUCache[object, StockDays] = cachetools.LRUCache(
    CACHED_BYTES, lambda stock: stock.values.nbytes + stock.times.nbytes
)


class UnreadableDataError(ValueError):
    """The file is not of the plain kind whose days can be read as arrays."""


class StockDays:
    """One stock's bars of any number of days.

    Args:
        times: The start of each bar, in nanoseconds and in rising order.
        values: A row for each bar.
        columns: The names of its columns.
        is_float32: For each column, whether Qlib would read it as float32.
        forecast_bars: How many of the last bars have not been seen, and hold a forecast.
    """

    def __init__(
        self,
        times: np.ndarray,
        values: np.ndarray,
        columns: tuple[str, ...],
        is_float32: list[bool],
        forecast_bars: int = 0,
    ) -> None:
        self.times = times
        self.values = values
        self.columns = columns
        self.is_float32 = is_float32
        self.forecast_bars = forecast_bars
        self.days, starts = np.unique(times // DAY_NANOSECONDS, return_index=True)
        self._edges = np.append(starts, len(times))
        """The first bar of each day, and then the end of the last day."""

    def find(self, days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Look up days, which are counted from 1970.

        Returns:
            Each day's position among the stock's days, its first bar, and its number of bars, which is 0 if the stock
            lacks that day.
        """
        position = np.searchsorted(self.days, days, "left")
        following = np.searchsorted(self.days, days, "right")
        return position, self._edges[position], self._edges[following] - self._edges[position]

    def only(self, columns: tuple[str, ...]) -> StockDays:
        """The same days with these columns."""
        if columns == self.columns:
            return self
        chosen = [self.columns.index(name) for name in columns]
        is_float32 = [self.is_float32[each] for each in chosen]
        return StockDays(self.times, self.values[:, chosen], columns, is_float32, self.forecast_bars)

    def frame(self, position: int) -> pd.DataFrame:
        """The day at this position among the stock's days, as Qlib's loader gives it."""
        bars = slice(*self._edges[position : position + 2])
        index = pd.DatetimeIndex(self.times[bars].astype("M8[ns]"), name="datetime")
        frame = pd.DataFrame(self.values[bars].copy(), index, list(self.columns))
        if any(self.is_float32) and not all(self.is_float32):
            return frame.astype({name: np.float32 for name, narrow in zip(self.columns, self.is_float32) if narrow})
        return frame

    @functools.cached_property
    def history(self) -> StockHistory:
        """Volatility and volume forecasts from earlier bars. The columns must include the price and the volume."""
        price, volume = (self.values[:, self.columns.index(name)] for name in (PRICE, VOLUME))
        return StockHistory(price, volume, self._edges, self.forecast_bars)


class DaysInMemory:
    """For as long as this lives, the engine finds these days in `folder`, and looks for no file there."""

    def __init__(self, folder: Path) -> None:
        self.stocks: dict[tuple[str, str], StockDays] = {}
        """By the name of the subfolder, backtest or feature, and the symbol."""
        _in_memory[folder] = self


class StockFiles(NamedTuple):
    """A folder with a pickled data set for each stock, and the columns that are wanted from them."""

    folder: Path
    columns: tuple[str, ...]

    def file(self, stock: str) -> Path:
        """The path of a stock's pickle, as Qlib names it."""
        return self.folder / f"{stock}.pkl"

    def stock(self, stock: str) -> StockDays:
        """A stock's days, from memory or from its file, which is read again only when it has changed.

        Raises:
            FileNotFoundError: The stock is unknown.
            UnreadableDataError: Only Qlib's own code can read the file.
        """
        given = _in_memory.get(self.folder.parent) if _in_memory else None
        if given is not None and (self.folder.name, stock) in given.stocks:
            return given.stocks[self.folder.name, stock].only(self.columns)
        path = f"{self.folder}{os.sep}{stock}.pkl"
        status = os.stat(path)
        version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        days: StockDays = _read(path, version, stock, self.columns)
        return days


def quotes_in(data_dir: str | Path, columns: tuple[str, ...] = ()) -> StockFiles:
    """The files that Qlib's simple simulator trades against. The price and the volume come before other `columns`."""
    return StockFiles(Path(data_dir, "backtest"), tuple(dict.fromkeys((PRICE, VOLUME, *columns))))


def is_qlibs_provider(provider: object) -> bool:
    """Whether this is Qlib's own provider of features, unchanged, so that the engine can read its files itself."""
    return type(provider) is native.HandlerProcessedDataProvider and runs_library_code_only(provider)


def features_of(provider: native.HandlerProcessedDataProvider) -> StockFiles:
    """The files that the provider reads: today's columns, then yesterday's."""
    columns = (*provider.feature_columns_today, *provider.feature_columns_yesterday)
    return StockFiles(Path(provider.data_dir, "backtest" if provider.backtest else "feature"), columns)


@cachetools.cached(_stocks)
def _read(path: str, version: tuple[int, ...], stock: str, columns: tuple[str, ...]) -> StockDays:
    """A stock's bars in one of Qlib's pickled data sets. `version` only tells the cache when the file has changed."""
    unpickle = getattr(native, "restricted_pickle_load", pickle.load)  # Qlib has the former after 0.9.7.
    with open(path, "rb") as stream:
        handler = getattr(unpickle(stream), "handler", None)
    if not isinstance(handler, DataHandler):
        raise UnreadableDataError(f"{path}, which is in Qlib's older format and holds no data handler")
    if not all(is_library_code(getattr(handler, name, None)) for name in _FETCHING):
        raise UnreadableDataError(f"{path}, because its {type(handler).__name__} fetches bars in a way of its own")

    frame = handler.fetch(level=None)
    index = frame.index
    if index.names != ["instrument", "datetime"] or getattr(index.levels[1], "tz", "no times") is not None:
        raise UnreadableDataError(f"{path}, whose rows are not indexed by instrument and by a datetime without a zone")
    for name in columns:
        if name not in frame.columns:
            raise KeyError(f"{path} has no column {name}. It has {', '.join(map(str, frame.columns))}.")

    stock_code = index.levels[0].get_indexer([stock])[0]
    (rows,) = np.nonzero(index.codes[0] == stock_code)
    all_times = index.levels[1].to_numpy().astype("M8[ns]", copy=False).view(np.int64)
    times = all_times[index.codes[1][rows]]
    if (np.diff(times) < 0).any() or (times % 10**9).any():
        raise UnreadableDataError(f"{path}, whose bars are not in time order or not on whole seconds")

    wanted = frame if columns == tuple(frame.columns) else frame[list(columns)]
    if any(dtype.kind not in "fiub" for dtype in wanted.dtypes):
        raise UnreadableDataError(f"{path}, one of whose columns does not hold numbers")
    is_float32 = [dtype == np.float32 for dtype in wanted.dtypes]
    values = wanted.to_numpy(np.float32 if all(is_float32) else np.float64).take(rows, axis=0)
    return StockDays(times, values, columns, is_float32)
