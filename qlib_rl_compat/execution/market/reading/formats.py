"""Each format as an `InputTable`: delimited text, workbooks, JSON, Parquet, Feather and DataFrames.

Rows are counted first, and then read a chunk at a time, so that memory holds little more than the bars' arrays.
"""

from __future__ import annotations

import csv
import functools
import io
import itertools
import json
import re
import warnings
import zipfile
from dataclasses import replace
from typing import TYPE_CHECKING, Iterable, Iterator, Sequence

import charset_normalizer
import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.market.reading import table
from qlib_rl_compat.execution.market.reading.table import BLOCK, ColumnRoles, InputTable, NoTableError, Opener

if TYPE_CHECKING:
    import pyarrow
    from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet  # type: ignore[import-untyped]

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030"]
SEPARATORS = ",;\t|， "
HEADER_WITHIN_LINES = 100
LONGEST_HEADER = 100_000  # characters
MOST_COLUMNS = 20_000
MOST_CELLS = 2_000_000  # in a chunk
SPARE_FIELDS = 6  # A row that fills one of these is named. pandas would refuse the whole file for it.
# The rows of vendors that write no header: Binance, NinjaTrader, MetaTrader 4 and MetaTrader 5.
HEADERLESS = {
    r"\d{13}(\d{3})?(,[\d.]+){5},\d{13}(\d{3})?(,[\d.]+){5}": (
        "time open high low close volume close_time quote_volume count taker_buy_volume taker_buy_quote_volume ignore"
    ),
    r"\d{8} \d{6}(;[\d.,]+){5}": "time open high low close volume",
    r"\d{4}\.\d\d\.\d\d\W\d\d:\d\d(:\d\d)?([,;\t][\d.]+){5}": "date time open high low close volume",
    r"\d{4}\.\d\d\.\d\d\W\d\d:\d\d(:\d\d)?([,;\t][\d.]+){7}": "date time open high low close tickvol volume spread",
}

XLSX, XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
MOST_UNPACKED_BYTES = 500_000_000  # a full sheet of bars has about 350 MB
LITERAL = r'((?:"[^"]*"|\\.)*)'  # text in a cell's number format
# A cell's number format that pads with zeros, between two optional texts.
_match_padding = functools.lru_cache(maxsize=256)(re.compile(rf"{LITERAL}(000+){LITERAL}(?:_.|;.*)*").fullmatch)
LARGEST_WHOLE_FILE = 50_000_000  # bytes, of the formats that can only be loaded whole
BETWEEN_RECORDS = re.compile(r"[\s,]*")


def text_table(
    name: str, opener: Opener, encoding: str | None, roles: ColumnRoles, names: Sequence[str], limit: int
) -> InputTable:
    """The table in a text file, whose columns are `names` if any are given. Counting its rows stops past `limit`."""
    lines, quotes = _count(name, opener, limit + HEADER_WITHIN_LINES)
    encoding = encoding or _encoding(opener)
    with io.TextIOWrapper(opener(), encoding) as text:
        head = text.read(BLOCK).replace("\0", "").replace("\ufeff", "")
    top = [line[:LONGEST_HEADER] for line in head.split("\n")[:HEADER_WITHIN_LINES]]
    header, above, separator = _find_header(name, top, roles, names)
    tickers = None
    if header[0] == "Price":  # yfinance writes a line of tickers above or below the fields.
        for number in range(max(above - 2, 0), min(above + 1, len(top))):
            if _cells(top[number], separator)[:1] == ["Ticker"]:
                tickers, above = _cells(top[number], separator), max(above, number + 1)

    def read() -> Iterator[pd.DataFrame]:
        width = len(header) + SPARE_FIELDS
        with io.TextIOWrapper(opener(), encoding) as text:
            list(itertools.islice(text, above))
            frames = pd.read_csv(
                text,
                chunksize=min(table.CHUNK_ROWS, MOST_CELLS // width),
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                quoting=csv.QUOTE_NONE if quotes == 1 else csv.QUOTE_MINIMAL,  # A lone quote opens no field.
                engine="c" if separator.isascii() else "python",
            )
            for frame in frames:
                yield frame.set_axis(frame.index + above + 1, axis=0)

    found = InputTable(name, header, lines - above, read, None, "line", separator, encoding)
    return _by_ticker(found, tickers) if tickers else found


def _count(name: str, opener: Opener, limit: int) -> tuple[int, int]:
    """The numbers of lines and of quotes in a text file, whose encoding is not known yet."""
    lines, quotes, last = 0, 0, b"\n"
    with opener() as file:
        while lines <= limit and (block := file.read(BLOCK)):
            pairs = block.count(b"\r\n") + block.count(b"\r\0\n")
            ends = block.count(b"\n") + block.count(b"\r") - pairs
            if not ends and len(block) == BLOCK:
                fault = InputError if lines else NoTableError
                raise fault(f"{name}, line {lines + 1}: the line is longer than 1 MB, so it is no row of a table.")
            lines, quotes, last = lines + ends, quotes + block.count(b'"'), block
    return (lines if last.endswith(b"\n") else lines + 1), quotes


def _encoding(opener: Opener) -> str:
    """The encoding of the file's first megabyte."""
    with opener() as file:
        head = file.read(BLOCK)
    if len(head) == BLOCK:  # Cut it between two characters.
        end = max(head.rfind(b"\n"), head.rfind(b"\r"))
        head = head[: end + end % 2]
    match = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=100).best()
    if match is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16, GBK or Windows-1252")
    return match.encoding


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_header(name: str, top: list[str], roles: ColumnRoles, names: Sequence[str]) -> tuple[list[str], int, str]:
    """The columns' names, the number of lines above the rows, and the separator."""
    if not "".join(top).strip():
        raise NoTableError(f"{name} is empty.")
    most_roles, best = 0, None
    # The header is the line that names the most roles, under the separator that makes it so.
    for separator, (number, line) in itertools.product(SEPARATORS, enumerate(top, 1)):
        # A title in plain words can name roles too, so spaces count only when nothing else does.
        if separator in line and re.search(r"[^\W\d]{2}", line) and (separator != " " or most_roles < 2):
            named = len(roles.candidates(_cells(line, separator)))
            if named > most_roles:
                most_roles, best = named, (_cells(line, separator), number, separator)
    known = [layout.split() for row, layout in HEADERLESS.items() if any(re.fullmatch(row, t.strip()) for t in top)]
    if best and len(best[0]) > MOST_COLUMNS:
        raise InputError(f"{name}, line {best[1]}: there are more than {MOST_COLUMNS:,} columns, the most in a table.")
    if best and not names and (most_roles > 2 or not known):
        return best
    if not (names or known):
        fix = "Without a header, list them as in --names datetime,close,volume. With one, see --column and --encoding."
        raise NoTableError(f"{name}: none of the first {HEADER_WITHIN_LINES} lines names the columns. {fix}")
    header = list(names or known[0])
    fits = {mark: sum(len(_cells(line, mark)) == len(header) for line in top) for mark in SEPARATORS}
    if not any(fits.values()):
        raise InputError(f"{name}: no line has {len(header)} fields, for the names {','.join(header)} (--names).")
    return header, 0, max(fits, key=fits.__getitem__)


def _by_ticker(wide: InputTable, tickers: Sequence[str]) -> InputTable:
    """yfinance has the time, and then each field once for each ticker. Give it one row for each ticker instead."""
    fields = list(dict.fromkeys(wide.header[1:]))
    place = {key: position for position, key in enumerate(zip(tickers, wide.header))}
    picks = {ticker: [0, 0, *(place[ticker, name] for name in fields)] for ticker in tickers[1:]}
    header = ["symbol", "datetime", *fields]

    def read() -> Iterator[pd.DataFrame]:
        for frame in wide.read():
            for ticker, pick in picks.items():
                yield frame[pick].set_axis(header, axis=1).assign(symbol=ticker).set_axis(range(len(pick)), axis=1)

    return replace(wide, header=header, rows=wide.rows * len(picks), read=read)


def sheets(name: str, opener: Opener, magic: bytes, limit: int) -> dict[str, bytes]:
    """Each sheet of a workbook by its title, as CSV in UTF-8. Raises InputError past `limit` rows.

    `pd.read_excel` cannot read an .xlsx file for us. It loses the format that shows 1 as 000001, and builds every
    cell up to the furthest one, so that a stray cell in a small file can exhaust the memory.
    """
    if magic == XLS:  # at most 65,536 rows of 256 cells
        frames = pd.read_excel(opener(), sheet_name=None, header=None, dtype=object, na_filter=False)
        return {title: frame.to_csv(header=False, index=False).encode() for title, frame in frames.items()}
    import openpyxl  # type: ignore[import-untyped]

    with opener() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles
        if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED_BYTES:
            size = f"{MOST_UNPACKED_BYTES // 10**6} MB"
            raise InputError(f"{name} unpacks to more than {size}, the most in a workbook. Save it as CSV or Parquet.")
        found, room = {}, limit + HEADER_WITHIN_LINES
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets:
            found[sheet.title], count = _as_csv(sheet, room + 1)
            room -= count
            if room < 0:
                raise InputError(f"{name} has more than {limit:,} rows, the most in one project. Use fewer.")
        return found


def _as_csv(sheet: ReadOnlyWorksheet, most_rows: int) -> tuple[bytes, int]:
    """A sheet as CSV, and its number of rows. A column that is empty in the first rows has no name, and is skipped."""
    sheet.reset_dimensions()  # Some programs write wrong ones.
    top = sheet.iter_rows(max_row=HEADER_WITHIN_LINES, values_only=True)
    columns = sorted({column for row in top for column, value in enumerate(row) if value is not None})
    text, count = io.StringIO(), 0
    writer = csv.writer(text)
    for row in itertools.islice(sheet.iter_rows(max_col=columns[-1] + 1), most_rows) if columns else ():
        writer.writerow([_shown(row[column]) for column in columns])
        count += 1
    return text.getvalue().encode(), count


def _shown(cell: ReadOnlyCell) -> object:
    """The cell's value. A code such as 000001 or 0700.HK is often a number, with the rest in the cell's format."""
    if not isinstance(cell.value, (int, float)) or cell.value % 1 or not (match := _match_padding(cell.number_format)):
        return cell.value
    before, zeros, after = (re.sub(r'["\\]', "", part) for part in match.groups())
    return f"{before}{int(cell.value):0{len(zeros)}d}{after}"


def frame_table(name: str, frame: pd.DataFrame) -> InputTable:
    """The frame's columns, and its index if that says anything."""
    if set(frame.index.names) - {None, *frame.columns} or (frame.index.dtype.kind == "M" and not frame.index.name):
        frame = frame.rename_axis([name or "" for name in frame.index.names]).reset_index(allow_duplicates=True)
    if "Ticker" in frame.columns.names:
        fields, tickers = (frame.columns.get_level_values(level) for level in ("Price", "Ticker"))
        return _by_ticker(frame_table(name, frame.set_axis(fields, axis=1)), tickers)
    header = [str(next(filter(None, key[::-1]), "") if isinstance(key, tuple) else key) for key in frame.columns]
    chunks = [frame[start : start + table.CHUNK_ROWS] for start in range(0, len(frame), table.CHUNK_ROWS)]
    return InputTable(name, header, len(frame), lambda: _numbered(chunks))


def parquet_table(name: str, opener: Opener) -> InputTable:
    """A Parquet file. `pd.read_parquet` cannot count it, or read it in parts."""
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
    """A file of Feather's version 1, which can only be loaded whole."""
    return frame_table(name, pd.read_feather(_whole(name, opener, "Feather 1", "Parquet")))


def json_table(name: str, opener: Opener, encoding: str | None, limit: int) -> InputTable:
    """A list of records, one record on each line, or pandas' object of columns. Counting stops past `limit`.

    `pd.read_json` can only load a list whole, in many times the memory of its bars, and pyarrow cannot read one.
    So records are decoded one by one, whether they stand in a list or on lines.
    """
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
        blocks = iter(functools.partial(file.read, BLOCK), b"")
        counts = itertools.accumulate(block.count(b"{") or block.count(b"[") for block in blocks)
        if any(count > limit + 1 for count in counts):
            raise InputError(f"{name} has more than {limit:,} records, the most in one project. Use fewer.")
    keys, rows = pd.Index([]), 0
    for frame in chunks():  # A record may lack keys that others have.
        keys, rows = keys.union(frame.columns, sort=False), rows + len(frame)
    return InputTable(name, [*map(str, keys)], rows, lambda: _numbered(each.reindex(columns=keys) for each in chunks()))


def _records(name: str, text: io.TextIOBase) -> Iterator[object]:
    """The JSON values up to the end of the list or of the text."""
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
    """The content of a file of a `kind` that can only be loaded whole. A large one needs a `better` format."""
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
