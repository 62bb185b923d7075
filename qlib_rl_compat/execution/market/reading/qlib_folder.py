"""A Qlib data folder, read with Qlib's storage classes. qlib.init would change the caller's own Qlib."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Iterator

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import Options
from qlib_rl_compat.execution.market.reading.table import InputTable, blaming


def tables(folder: Path, options: Options) -> Iterator[InputTable]:
    """A table for each instrument, with the days on which it is listed."""
    from qlib.data.storage.file_storage import FileFeatureStorage, FileInstrumentStorage

    sizes = [int(path.stem[:-3]) for path in folder.glob("calendars/*") if re.fullmatch(r"\d+min\.txt", path.name)]
    if not sizes:
        raise InputError(f"{folder} has no calendar such as 1min.txt, but order execution needs intraday bars.")
    freq = f"{options.bar_size if options.bar_size in sizes else min(sizes)}min"

    class Instruments(FileInstrumentStorage):
        uri = property(lambda self: folder / "instruments" / self.file_name)

    class Feature(FileFeatureStorage):
        uri = property(lambda self: folder / "features" / self.file_name)

    market = market_in(folder, options)
    with blaming(str(folder)):
        calendar = pd.DatetimeIndex((folder / "calendars" / f"{freq}.txt").read_text().strip().splitlines())
        listings = Instruments(market or "all", freq).data

    def read(symbol: str, fields: list[str], rows: np.ndarray) -> Iterator[pd.DataFrame]:
        values = [Feature(symbol, name, freq)[rows[0] : rows[-1] + 1].reindex(rows) for name in fields]
        yield pd.DataFrame(dict(enumerate([symbol, calendar[rows], *map(np.asarray, values)])), index=rows + 1)

    days = calendar.to_numpy().astype("datetime64[D]").astype(np.int64)
    chosen = set() if market else set(map(str.upper, options.instruments))
    for symbol, spans in ((name, spans) for name, spans in listings.items() if not chosen or name.upper() in chosen):
        listed = np.array(spans, "datetime64[D]").astype(np.int64)
        first, last = np.maximum(listed[:, 0], options.start or 0), np.minimum(listed[:, 1], options.end or days[-1])
        rows = np.unique(np.concatenate([*map(np.arange, days.searchsorted(first), days.searchsorted(last, "right"))]))
        fields = sorted(p.name.split(".")[0] for p in (folder / "features" / symbol.lower()).glob(f"*.{freq}.bin"))
        if len(rows) and fields:
            header = ["instrument", "datetime", *(f"${name}" for name in fields)]
            yield InputTable(f"{folder}, {symbol}", header, len(rows), functools.partial(read, symbol, fields, rows))


def market_in(folder: Path, options: Options) -> str | None:
    """The list of instruments, such as csi300, that --instruments names in this folder."""
    name = options.instruments[0].lower() if len(options.instruments) == 1 else ""
    return name if (folder / "instruments" / f"{name}.txt").is_file() else None
