"""Finding the tables in files, folders, archives, Qlib data folders and DataFrames."""

from __future__ import annotations

import bz2
import functools
import gzip
import io
import itertools
import lzma
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Callable, Iterator
from urllib.parse import unquote

import numpy as np
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import ReadingOptions, Source
from qlib_rl_compat.execution.market.reading import formats
from qlib_rl_compat.execution.market.reading.symbols import COMPRESSIONS
from qlib_rl_compat.execution.market.reading.table import ColumnRoles, InputTable, NoTableError, Opener, errors_naming

UNPACK: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}
BY_MAGIC = {b"PAR1": formats.parquet_table, b"ARRO": formats.feather_table, b"FEA1": formats.first_feather_table}
FORMATS = "csv|tsv|txt|parquet|pq|feather|arrow|xls[xm]?|json|jsonl|ndjson|zip"
DATA_FILE = re.compile(rf"(?i)[^.~].*\.({FORMATS}|{COMPRESSIONS})")


class TableFinder:
    """Opens the tables that have the given roles. `limit` is the most rows that need counting."""

    def __init__(self, roles: ColumnRoles, options: ReadingOptions, limit: int) -> None:
        self.roles, self.options, self.limit = roles, options, limit
        self.passed_over: dict[str, InputError | None] = {}  # what holds no such table, by name, with the reason

    def tables(self, source: Source) -> Iterator[InputTable]:
        """Every table in the source. A folder, an archive or a workbook may hold other things too."""
        if isinstance(source, pd.DataFrame):
            yield self.roles.assign(formats.frame_table("the DataFrame", source))
            return
        matches = [] if source.exists() else sorted(source.parent.glob(source.name))  # Windows leaves patterns to us.
        for path in matches or [source]:
            earlier = len(self.passed_over)
            is_qlibs = (path / "calendars").is_dir() and (path / "features").is_dir()
            found = map(self.roles.assign, qlib_tables(path, self.options)) if is_qlibs else self._path(path)
            if (first := next(found, None)) is None:
                reasons = filter(None, [*self.passed_over.values()][earlier:])
                raise next(reasons, InputError(f"{path}: there are no bars there, or none of those asked for."))
            yield from itertools.chain([first], found)

    def _path(self, path: Path) -> Iterator[InputTable]:
        """The tables in a file, or in a folder's files. If those hold none, the tables in the folders below it."""
        if not path.is_dir():
            yield from self._file(path, lambda: path.open("rb"))
            return
        entries, has_tables = sorted(path.iterdir()), False
        files = (entry for entry in entries if DATA_FILE.fullmatch(entry.name) and entry.is_file())
        for found in itertools.chain.from_iterable(map(self._path, files)):
            has_tables = True
            yield found
        for below in (entry for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__"))):
            if has_tables:
                self.passed_over[str(below)] = None
            else:
                yield from self._path(below)

    def _file(self, path: Path, opener: Opener) -> Iterator[InputTable]:
        """The tables in a file. Its first bytes tell how it is packed: a.parquet.gz is compressed only within."""
        name = str(path)
        path = path.with_name(re.sub(rf"(?i)(?<=.)\.({COMPRESSIONS})(?=$|\.\w+$)", "", path.name))
        suffix = path.suffix.lower()
        as_text = functools.partial(formats.text_table, roles=self.roles, names=self.options.names, limit=self.limit)
        with errors_naming(name):
            with opener() as file:
                magic = file.read(4)
            if magic[:3] in UNPACK:
                yield from self._file(path, lambda: UNPACK[magic[:3]](opener()))
            elif suffix == ".zip":
                for member in (m for m in zipfile.ZipFile(name).namelist() if DATA_FILE.fullmatch(Path(m).name)):
                    yield from self._file(path / member, functools.partial(_unzipped, name, member))
            elif magic in (formats.XLSX, formats.XLS):
                sheets = formats.sheets(name, opener, magic, self.limit)
                for title, cells in sheets.items():
                    own = path if len(sheets) == 1 else path / f"{title}.csv"  # The title may be the symbol.
                    sheet = functools.partial(io.BytesIO, cells)
                    yield from self._opened(own, as_text, f"{name}, sheet {title}", sheet, "utf_8")
            elif magic in BY_MAGIC:
                yield from self._opened(path, BY_MAGIC[magic], name, opener)
            elif suffix in (".json", ".jsonl", ".ndjson"):
                yield from self._opened(path, formats.json_table, name, opener, self.options.encoding, self.limit)
            else:
                yield from self._opened(path, as_text, name, opener, self.options.encoding)

    def _opened(
        self, path: Path, open_table: Callable[..., InputTable], name: str, *arguments: object
    ) -> Iterator[InputTable]:
        """The table ``open_table(name, *arguments)``, with its roles assigned. Without those, it is passed over."""
        try:
            found = open_table(name, *arguments)
            header = list(self.options.names) if len(self.options.names) == len(found.header) else found.header
            # A partitioned folder keeps columns in its names, as in symbol=AAA.
            parts = (part.partition("=") for part in path.parent.parts)
            keys = {k: unquote(v) for k, _, v in parts if v and k not in header and self.roles.candidates([k])}
            whole = self.roles.assign(replace(found, path=path, header=[*header, *keys]))
        except NoTableError as error:
            self.passed_over[name] = error
            return

        def read() -> Iterator[pd.DataFrame]:
            for frame in found.read():
                for position, value in enumerate(keys.values(), len(header)):
                    frame[frame.shape[1]], frame[position] = frame.get(position, ""), value
                yield frame

        yield replace(whole, read=read)


def qlib_tables(folder: Path, options: ReadingOptions) -> Iterator[InputTable]:
    """A table for each instrument of a Qlib data folder, with the days on which it is listed.

    Qlib's storage classes are pointed at the folder, because `qlib.init` would change the caller's own Qlib.
    """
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
    with errors_naming(str(folder)):
        calendar = pd.DatetimeIndex((folder / "calendars" / f"{freq}.txt").read_text().strip().splitlines())
        listings = Instruments(market or "all", freq).data

    def read(symbol: str, fields: list[str], rows: np.ndarray) -> Iterator[pd.DataFrame]:
        values = [Feature(symbol, name, freq)[rows[0] : rows[-1] + 1].reindex(rows) for name in fields]
        yield pd.DataFrame(dict(enumerate([symbol, calendar[rows], *map(np.asarray, values)])), index=rows + 1)

    days = calendar.to_numpy().astype("datetime64[D]").astype(np.int64)
    chosen = set() if market else set(map(str.upper, options.instruments))
    for symbol, spans in listings.items():
        if chosen and symbol.upper() not in chosen:
            continue
        listed = np.array(spans, "datetime64[D]").astype(np.int64)
        first, last = np.maximum(listed[:, 0], options.start or 0), np.minimum(listed[:, 1], options.end or days[-1])
        rows = np.unique(np.concatenate([*map(np.arange, days.searchsorted(first), days.searchsorted(last, "right"))]))
        fields = sorted(p.name.split(".")[0] for p in (folder / "features" / symbol.lower()).glob(f"*.{freq}.bin"))
        if len(rows) and fields:
            header = ["instrument", "datetime", *(f"${name}" for name in fields)]
            yield InputTable(f"{folder}, {symbol}", header, len(rows), functools.partial(read, symbol, fields, rows))


def market_in(folder: Path, options: ReadingOptions) -> str | None:
    """The list of instruments, such as csi300, that --instruments names in this folder."""
    name = options.instruments[0].lower() if len(options.instruments) == 1 else ""
    return name if (folder / "instruments" / f"{name}.txt").is_file() else None


def _unzipped(archive: str, member: str) -> IO[bytes]:
    return zipfile.ZipFile(archive).open(member)
