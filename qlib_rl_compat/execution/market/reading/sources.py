"""Files, folders and DataFrames as tables."""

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
from typing import IO, Any, Callable, Iterator, Union
from urllib.parse import unquote

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.options import Options
from qlib_rl_compat.execution.market.reading import columns, qlib_folder, table, text
from qlib_rl_compat.execution.market.reading.table import InputTable

Source = Union[Path, pd.DataFrame]
UNPACK: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DATA_FILE = re.compile(r"(?i)[^.~].*\.(csv|tsv|txt|parquet|pq|feather|arrow|xls[xm]?|json|jsonl|ndjson|zip|gz|bz2|xz)")


class Sources:
    """Opens tables that have the given roles, and takes notes on what it passes over."""

    def __init__(self, roles: columns.Roles, options: Options, limit: int) -> None:
        self.roles, self.options, self.limit = roles, options, limit
        self.passed_over: dict[str, InputError | None] = {}

    def tables(self, source: Source) -> Iterator[InputTable]:
        """Every table in the source. A folder, an archive or a workbook may hold other things too."""
        if isinstance(source, pd.DataFrame):
            yield self.roles.assign(_frame_table("the DataFrame", source))
            return
        # Windows leaves patterns to the program.
        for path in [source] if source.exists() else sorted(source.parent.glob(source.name)) or [source]:
            known, is_qlibs = len(self.passed_over), all((path / n).is_dir() for n in ("calendars", "features"))
            found = map(self.roles.assign, qlib_folder.tables(path, self.options)) if is_qlibs else self._path(path)
            if (first := next(found, None)) is None:
                complaints = filter(None, [*self.passed_over.values()][known:])
                raise next(complaints, InputError(f"{path}: there are no bars there, or none of those asked for."))
            yield from itertools.chain([first], found)

    def _path(self, path: Path) -> Iterator[InputTable]:
        """Of a folder: its files or, if they hold no data, those below it."""
        if not path.is_dir():
            yield from self._file(path, lambda: path.open("rb"))
        else:
            entries, is_leaf = sorted(path.iterdir()), False
            for found in (t for p in entries if DATA_FILE.fullmatch(p.name) and p.is_file() for t in self._path(p)):
                is_leaf = True
                yield found
            for below in (each for each in entries if each.is_dir() and not each.name.startswith((".", "__"))):
                self.passed_over.update({str(below): None} if is_leaf else {})
                yield from () if is_leaf else self._path(below)

    def _file(self, path: Path, opener: text.Opener) -> Iterator[InputTable]:
        name, suffix = str(path), path.suffix.lower()
        as_text = functools.partial(text.text_table, roles=self.roles, names=self.options.names, limit=self.limit)
        with table.blaming(name):
            with opener() as file:
                magic = file.read(4)
            if suffix in UNPACK:
                yield from self._file(path.with_suffix(""), lambda: UNPACK[suffix](opener()))
            elif suffix == ".zip":
                for member in (m for m in zipfile.ZipFile(path).namelist() if DATA_FILE.fullmatch(Path(m).name)):
                    yield from self._file(path / member, functools.partial(_unzipped, path, member))
            elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                sheets = pd.read_excel(opener(), sheet_name=None, header=None, dtype=object, na_filter=False)
                for title, sheet in sheets.items():
                    cells = functools.partial(io.BytesIO, sheet.to_csv(header=False, index=False).encode())
                    own = path if len(sheets) == 1 else path / f"{title}.csv"
                    yield from self._checked(own, as_text, f"{name}, sheet {title}", cells, "utf_8")
            elif magic == b"PAR1":
                yield from self._checked(path, _parquet_table, name, opener)
            elif magic in (b"ARRO", b"FEA1"):
                yield from self._checked(path, _frame_table, name, pd.read_feather(opener()))
            elif suffix in (".json", ".jsonl", ".ndjson"):
                yield from self._checked(path, _json_table, name, opener, self.options.encoding)
            else:
                yield from self._checked(path, as_text, name, opener, self.options.encoding)

    def _checked(
        self, path: Path, open_table: Callable[..., InputTable], name: str, *arguments: object
    ) -> Iterator[InputTable]:
        try:
            found = open_table(name, *arguments)
            header = list(self.options.names) if len(self.options.names) == len(found.header) else found.header
            # A partitioned folder keeps columns in its names, as in symbol=AAA.
            parts = (part.partition("=") for part in path.parent.parts)
            keys = {k: unquote(v) for k, _, v in parts if v and k not in header and self.roles.candidates([k])}
            whole = self.roles.assign(replace(found, path=path, header=[*header, *keys]))
        except columns.NoTableError as error:
            self.passed_over[name] = error
            return

        def read() -> Iterator[pd.DataFrame]:
            for frame in found.read():
                for position, value in enumerate(keys.values(), len(header)):
                    frame[frame.shape[1]], frame[position] = frame.get(position, ""), value
                yield frame

        yield replace(whole, read=read)


def _unzipped(archive: Path, member: str) -> IO[bytes]:
    return zipfile.ZipFile(archive).open(member)


def _frame_table(name: str, frame: pd.DataFrame) -> InputTable:
    if set(frame.index.names) - {None, *frame.columns} or (frame.index.dtype.kind == "M" and not frame.index.name):
        frame = frame.rename_axis([name or "" for name in frame.index.names]).reset_index(allow_duplicates=True)
    if "Ticker" in frame.columns.names:
        fields, tickers = (frame.columns.get_level_values(level) for level in ("Price", "Ticker"))
        return table.by_ticker(_frame_table(name, frame.set_axis(fields, axis=1)), tickers)
    header = [str(next(filter(None, key[::-1]), "") if isinstance(key, tuple) else key) for key in frame.columns]
    starts = range(0, len(frame), table.CHUNK_ROWS)
    return InputTable(
        name, header, len(frame), lambda: (table.numbered(frame[n : n + starts.step], n + 1) for n in starts)
    )


def _json_table(name: str, opener: text.Opener, encoding: str | None) -> InputTable:
    with io.TextIOWrapper(opener(), encoding or "utf-8-sig") as file:
        content = file.read()
    if not (kind := re.match(r"\s*(\[|(?P<lines>\{.*\}\s*\{)|\{[^{}\[]*\{)", content)):
        raise columns.NoTableError(f"{name}: this is not a list of records.")
    as_written = {"dtype": False, "convert_dates": False, "precise_float": True, "lines": bool(kind["lines"])}
    return _frame_table(name, pd.read_json(io.StringIO(content), **as_written))


def _parquet_table(name: str, opener: text.Opener) -> InputTable:
    import pyarrow.parquet

    def read() -> Iterator[pd.DataFrame]:
        with opener() as file:
            first = 1
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(table.CHUNK_ROWS, use_threads=False):
                yield table.numbered(batch.to_pandas(ignore_metadata=True, use_threads=False), first)
                first += batch.num_rows

    with opener() as file:
        parquet = pyarrow.parquet.ParquetFile(file)
        return InputTable(name, parquet.schema_arrow.names, parquet.metadata.num_rows, read)
