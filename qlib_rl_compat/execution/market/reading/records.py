"""DataFrames, JSON, Parquet and Feather as tables. Files are counted first, and then read a chunk at a time."""

from __future__ import annotations

import functools
import io
import itertools
import json
import re
from typing import TYPE_CHECKING, Iterable, Iterator

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading import table
from qlib_rl_compat.execution.market.reading.columns import NoTableError
from qlib_rl_compat.execution.market.reading.table import BLOCK, InputTable, Opener

if TYPE_CHECKING:
    import pyarrow

LARGEST_WHOLE_FILE = 50_000_000  # bytes, of the formats that can only be loaded whole
BETWEEN_RECORDS = re.compile(r"[\s,]*")


def frame_table(name: str, frame: pd.DataFrame) -> InputTable:
    """The frame's columns, and its index if that says anything."""
    if set(frame.index.names) - {None, *frame.columns} or (frame.index.dtype.kind == "M" and not frame.index.name):
        frame = frame.rename_axis([name or "" for name in frame.index.names]).reset_index(allow_duplicates=True)
    if "Ticker" in frame.columns.names:
        fields, tickers = (frame.columns.get_level_values(level) for level in ("Price", "Ticker"))
        return table.by_ticker(frame_table(name, frame.set_axis(fields, axis=1)), tickers)
    header = [str(next(filter(None, key[::-1]), "") if isinstance(key, tuple) else key) for key in frame.columns]
    size = table.CHUNK_ROWS
    return InputTable(
        name, header, len(frame), lambda: _numbered(frame[n : n + size] for n in range(0, len(frame), size))
    )


def parquet_table(name: str, opener: Opener) -> InputTable:
    """A Parquet file."""
    import pyarrow.parquet

    def read() -> Iterator[pd.DataFrame]:
        with opener() as file:
            yield from _frames(pyarrow.parquet.ParquetFile(file).iter_batches(table.CHUNK_ROWS, use_threads=False))

    with opener() as file:
        parquet = pyarrow.parquet.ParquetFile(file)
        return InputTable(name, parquet.schema_arrow.names, parquet.metadata.num_rows, read)


def feather_table(name: str, opener: Opener) -> InputTable:
    """An Arrow file, which is Feather since its version 2. `pd.read_feather` cannot count it, or read it in parts."""
    import pyarrow.dataset
    import pyarrow.ipc

    def read() -> Iterator[pd.DataFrame]:
        with opener() as file:
            arrow = pyarrow.ipc.open_file(file, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
            batches, size = map(arrow.get_batch, range(arrow.num_record_batches)), table.CHUNK_ROWS
            yield from _frames(batch.slice(n, size) for batch in batches for n in range(0, batch.num_rows, size))

    with opener() as file:
        fragment = pyarrow.dataset.IpcFileFormat().make_fragment(file)
        return InputTable(name, fragment.physical_schema.names, fragment.count_rows(), read)


def first_feather_table(name: str, opener: Opener) -> InputTable:
    """Feather's version 1."""
    return frame_table(name, pd.read_feather(_whole(name, opener, "Feather 1", "Parquet")))


def json_table(name: str, opener: Opener, encoding: str | None, limit: int) -> InputTable:
    """A list of records, one on each line, or pandas' object of columns. Counting stops past `limit`."""
    encoding = encoding or "utf-8-sig"
    with io.TextIOWrapper(opener(), encoding) as text:
        kind = re.match(r"\s*((?P<list>\[)|\{[^\n]*?\}\s*\{|(?P<columns>\{[^{}\[]*\{))", text.read(BLOCK))
    if not kind:
        raise NoTableError(f"{name}: this is not a list of records.")
    if kind["columns"]:
        content = _whole(name, opener, "JSON by columns", "a list of records").getvalue().decode(encoding)
        return frame_table(name, pd.DataFrame(json.loads(content)).rename_axis(""))  # The keys may be the times.

    def chunks() -> Iterator[pd.DataFrame]:
        with io.TextIOWrapper(opener(), encoding) as text:
            text.read(kind.end() if kind["list"] else 0)
            records = _records(name, text)
            while chunk := list(itertools.islice(records, table.CHUNK_ROWS)):
                yield pd.DataFrame(chunk)

    with opener() as file:
        counts = itertools.accumulate(
            b.count(b"{") or b.count(b"[") for b in iter(functools.partial(file.read, BLOCK), b"")
        )
        if any(count > limit + 1 for count in counts):
            raise InputError(f"{name} has more than {limit:,} records, the most in one project. Use fewer.")
    keys, rows = pd.Index([]), 0
    for frame in chunks():  # A record may lack keys that others have.
        keys, rows = keys.union(frame.columns, sort=False), rows + len(frame)
    return InputTable(name, [*map(str, keys)], rows, lambda: _numbered(each.reindex(columns=keys) for each in chunks()))


def _records(name: str, text: io.TextIOBase) -> Iterator[object]:
    """The values up to the end of the list or of the text. pandas and pyarrow can only load a JSON list whole."""
    decoder, buffer, position = json.JSONDecoder(), "", 0
    while True:
        if len(buffer) - position < BLOCK and (block := text.read(BLOCK)):
            buffer, position = buffer[position:] + block, 0
        position = BETWEEN_RECORDS.match(buffer, position).end()  # type: ignore[union-attr]
        if buffer[position : position + 1] in ("", "]"):
            if buffer[position + 1 :].strip() or text.read(BLOCK).strip():
                raise InputError(f"{name} goes on after its list of records. Give each list a file of its own.")
            return
        record, position = decoder.raw_decode(buffer, position)
        yield record


def _whole(name: str, opener: Opener, kind: str, better: str) -> io.BytesIO:
    with opener() as file:
        content = file.read(LARGEST_WHOLE_FILE + 1)
    if len(content) > LARGEST_WHOLE_FILE:
        raise InputError(
            f"{name} has more than {LARGEST_WHOLE_FILE // 10**6} MB, the most in {kind}. Save it as {better}."
        )
    return io.BytesIO(content)


def _frames(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[pd.DataFrame]:
    return _numbered(batch.to_pandas(ignore_metadata=True, use_threads=False) for batch in batches)


def _numbered(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """With positions for columns, and row numbers that run on from 1."""
    first = 1
    for frame in frames:
        yield frame.set_axis(range(frame.shape[1]), axis=1).set_axis(pd.RangeIndex(first, first + len(frame)), axis=0)
        first += len(frame)
