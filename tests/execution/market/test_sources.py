"""Every kind of source gives the same data as a plain CSV."""

import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import prepare
from qlib_rl_compat.execution.market.reading import bars as bar_reader
from qlib_rl_compat.execution.market.reading import formats
from qlib_rl_compat.execution.market.reading import table as table_reader
from qlib_rl_compat.execution.market.reading.symbols import symbol_in
from tests.execution.project.bars import contents, csv_text, make_bars, orders, save, table

BARS = make_bars(["AAA", "BBB"], days=8, first="2024-01-26")
ONE = BARS[BARS["symbol"] == "AAA"].drop(columns="symbol")
FIELDS = ["open", "high", "low", "close", "volume"]


def data(source, **options):
    return contents(prepare(source, out="p", overwrite=True, **options).path / "data")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    file = save(BARS, folder / "bars.csv")
    return {
        symbol: contents(prepare(file, out=folder / f"{symbol}", symbol=symbol).path / "data")
        for symbol in (None, "AAA")
    }


def yfinance(bars):
    wide = bars.set_index(["datetime", "symbol"]).rename(columns=str.title).unstack()
    return wide.rename_axis(index="Datetime", columns=["Price", "Ticker"])


def sheets(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Bars"]}).to_excel(book, sheet_name="Read me")
        for symbol, bars in BARS.groupby("symbol"):
            bars.drop(columns="symbol").to_excel(book, sheet_name=symbol, index=False, startrow=2)


def with_a_stray_cell(path):
    book = openpyxl.Workbook()
    for row in [list(BARS), *BARS.astype({"datetime": str}).to_numpy().tolist()]:
        book.active.append(row)
    for cell in ("XFD1", "Z9", "XFD120", "XFD5000"):
        book.active[cell] = "a remark"
    book.save(path)


def formatted(bars, column, layout):
    book = openpyxl.Workbook()
    for row in [list(bars), *bars.to_numpy().tolist()]:
        book.active.append(row)
    for cell in book.active[column][1:]:
        cell.number_format = layout
    book.save("a.xlsx")
    return "a.xlsx"


def archive(path):
    with zipfile.ZipFile(path, "w") as zipped:
        zipped.writestr("__MACOSX/._AAA.csv", b"\0\5")
        for symbol, bars in BARS.groupby("symbol"):
            zipped.writestr(f"bars/{symbol}.csv", csv_text(bars.drop(columns="symbol")))


def split_by(layout):
    def write(folder):
        save("Bars, one file for each period.", f"{folder}/README.txt")
        for (symbol, name), bars in BARS.groupby(["symbol", BARS["datetime"].dt.strftime(layout)]):
            day_first = bars.assign(datetime=bars["datetime"].dt.strftime("%d/%m/%Y %H:%M"))
            save(day_first.drop(columns="symbol"), f"{folder}/{name.format(symbol)}.csv")

    return write


WRITERS = {
    **dict.fromkeys(("a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip"), lambda path: BARS.to_csv(path, index=False)),
    "unpacked on the way.csv.gz": lambda path: save(BARS, path),
    "packed.csv": lambda path: BARS.to_csv(path, index=False, compression="gzip"),
    "archive.zip": archive,
    "one.xlsx": lambda path: BARS.to_excel(path, index=False),
    "sheets.xlsx": sheets,
    "stray.xlsx": with_a_stray_cell,
    "a.json": lambda path: BARS.to_json(path, orient="records", date_format="iso", indent=1),
    "lines.jsonl.gz": lambda path: BARS.to_json(path, orient="records", date_format="iso", lines=True),
    "columns.json": lambda path: BARS.to_json(path, date_format="iso"),
    "yfinance.csv": lambda path: yfinance(BARS).to_csv(path),
    "by ticker.csv": lambda path: yfinance(BARS).swaplevel(axis=1).to_csv(path),
    "months": split_by("{}-15m-%Y-%m"),
    "tree": split_by("{}/%Y/%m"),
    "days": split_by("%Y-%m-%d/{}"),
    "partitions": split_by("symbol={}/year=%Y/part-%m"),
}
ARROW_WRITERS = {
    "a.feather": BARS.to_feather,
    "partitions": lambda path: BARS.to_parquet(path, partition_cols=["symbol"]),
    "a.parquet.gz": lambda path: BARS.to_parquet(path, compression="gzip"),
    "bytes.parquet": BARS.assign(symbol=[symbol.encode() for symbol in BARS["symbol"]]).to_parquet,
    "durations.parquet": BARS.assign(
        date=BARS["datetime"].dt.normalize(), datetime=BARS["datetime"] - BARS["datetime"].dt.normalize()
    ).to_parquet,
}


@pytest.mark.each_numpy
@pytest.mark.parametrize("name", WRITERS)
def test_files(name, clean):
    WRITERS[name](name)
    assert data(name) == clean[None]


@pytest.mark.parametrize("name", ARROW_WRITERS)
def test_arrow_files(name, clean):
    try:
        ARROW_WRITERS[name](name)
    except ImportError:  # pyarrow 26 installs beside NumPy 1, and then refuses to load.
        with pytest.raises(ValueError, match='pip install "pyarrow<26"'):
            data(save("ARROW1", "a.feather"))
    else:
        assert data(name) == clean[None]


@pytest.mark.parametrize("name", ["a.json", "lines.jsonl.gz"])
def test_json_is_read_in_pieces(name, clean, monkeypatch):
    monkeypatch.setattr(formats, "BLOCK", 400)
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 50)
    WRITERS[name](name)
    assert data(name) == clean[None]


@pytest.mark.parametrize("decimals", [5, 6])
def test_times_just_before_the_minute_are_that_minute(decimals, clean):
    serials = ((BARS["datetime"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(decimals)
    formatted(BARS.assign(datetime=serials), "B", "yyyy-mm-dd hh:mm")
    frame = pd.read_excel("a.xlsx")
    date = frame["datetime"].dt.normalize()
    assert (frame["datetime"] < BARS["datetime"]).any()
    for source in ("a.xlsx", frame, frame.assign(date=date, datetime=frame["datetime"] - date)):
        assert data(source) == clean[None]


@pytest.mark.parametrize(
    ("layout", "symbol"), [("000000", "000700"), ('0000".HK"', "0700.HK"), (r"\S\Z000000", "SZ000700"), ("0.00", "700")]
)
def test_a_symbol_is_what_the_workbook_shows(layout, symbol):
    assert prepare(formatted(BARS[:64].assign(symbol=700), "A", layout), out="p").manifest["symbols"] == [symbol]


def test_a_key_that_only_late_records_have(monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 50)
    text = BARS.to_json(orient="records", date_format="iso")[:-2] + ', "late": "}, ]"}]'
    assert "Unused columns (--feature, --column): 'late'" in str(prepare(save(text, "a.json"), out="p"))


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [
        ("a.json", (bar_reader, "MAX_BARS"), "more than 100 records"),
        ("columns.json", (formats, "LARGEST_WHOLE_FILE"), "Save it as a list of records"),
        ("stray.xlsx", (bar_reader, "MAX_BARS"), "more than 100 rows"),
        ("one.xlsx", (formats, "MOST_UNPACKED_BYTES"), "Save it as CSV"),
    ],
)
def test_a_file_past_its_limit_is_refused(name, limit, message, monkeypatch):
    monkeypatch.setattr(*limit, 100)
    WRITERS[name](name)
    with pytest.raises(ValueError, match=message):
        data(name)


@pytest.mark.parametrize(
    "frame",
    [
        BARS,
        BARS.astype(str),
        BARS.convert_dtypes(),
        BARS.set_index(["symbol", "datetime"]).rename_axis(["instrument", "datetime"]).add_prefix("$"),
        BARS.set_index(["datetime", "symbol"]).sort_index(),
        BARS.set_index("datetime").rename_axis(None),
        yfinance(BARS),
    ],
)
def test_dataframes(frame, clean):
    before = frame.copy()
    assert data(frame) == clean[None]
    pd.testing.assert_frame_equal(frame, before)


def test_a_dataframe_without_a_symbol(clean):
    with pytest.raises(ValueError, match="--symbol"):
        data(ONE)
    assert data(ONE, symbol="AAA") == clean["AAA"]


def test_a_symbol_is_picked_from_files_that_are_named_for_theirs(clean):
    WRITERS["tree"]("bars")
    assert data("bars", symbol="AAA") == clean["AAA"]


def timed(*layouts):
    return pd.concat([*(ONE["datetime"].dt.strftime(layout) for layout in layouts), ONE[FIELDS]], axis=1)


MILLISECONDS = (ONE["datetime"] - pd.Timestamp(0)) // pd.Timedelta(milliseconds=1)
HEADERLESS = {
    "Binance": (ONE.assign(datetime=MILLISECONDS, end=MILLISECONDS + 899_999, **dict.fromkeys("abcde", 0)), ","),
    "NinjaTrader": (timed("%Y%m%d %H%M%S"), ";"),
    "MetaTrader 4": (timed("%Y.%m.%d", "%H:%M"), ","),
    "MetaTrader 5": (timed("%Y.%m.%d", "%H:%M:%S").assign(real=0, spread=2), "\t"),
}


@pytest.mark.parametrize("vendor", HEADERLESS)
def test_vendors_that_write_no_header(vendor, clean):
    frame, separator = HEADERLESS[vendor]
    assert data(save(csv_text(frame, header=False, sep=separator), "AAA.txt")) == clean["AAA"]


def test_other_files_without_a_header_need_names(clean):
    file = save(csv_text(ONE.iloc[:, ::-1], header=False), "AAA.csv")
    with pytest.raises(ValueError, match="--names"):
        data(file)
    assert main(["prepare", file, "--out", "q", "--names", "volume,close,low,high,open,datetime"]) == 0
    assert contents("q/data") == clean["AAA"]


def test_a_header_that_is_one_name_short_needs_names(clean):
    file = save("Date,Open,High,Low,Close,Volume\n" + csv_text(timed("%Y-%m-%d", "%H:%M"), header=False), "AAA.csv")
    with pytest.raises(ValueError, match="--names"):
        data(file)
    assert data(file, names="date,time,open,high,low,close,volume") == clean["AAA"]


def test_tick_volume_serves_only_where_there_is_no_other(clean):
    assert data(ONE.assign(tick_volume=ONE["volume"], volume=0), symbol="AAA") == clean["AAA"]
    assert data(ONE.assign(tick_volume=7), symbol="AAA") == clean["AAA"]


@pytest.mark.one_stack
@pytest.mark.parametrize(
    ("path", "symbol"),
    [
        ("BTCUSDT-5m-2024-01.csv", "BTCUSDT"),
        ("AAPL_2024-01-01_2024-03-31.csv", "AAPL"),
        ("AAPL_Jan2024.csv", "AAPL"),
        ("202401_AAPL.csv", "AAPL"),
        ("data/AAPL/5min/2024/01/2024-01-02.parquet", "AAPL"),
        ("AAPL/2024/data.csv", "AAPL"),
        ("2024/01/AAPL.csv", "AAPL"),
        *(
            (f"store/{name}.csv", name)
            for name in ("IF2401", "002024", "200011", "2330", "ABC-A", "05", "3M", "M1", "MIN")
        ),
        *(
            (f"{name}.csv", "AAPL")
            for name in ("AAPL_5min", "AAPL_5m", "AAPL 5 mins", "AAPL_M5", "AAPL5min", "AAPL, 5")
        ),
        *((f"{name}.csv", "AAPL") for name in ("5min_AAPL", "AAPL_intraday_1min_2024", "AAPL/5min", "AAPL/bars/1m")),
        ("3M_5min.csv", "3M"),
        ("600000.SH_5分钟.csv", "600000.SH"),
    ],
)
def test_symbols_in_paths(path, symbol):
    assert symbol_in(Path(path), ["2024"]) == symbol


def test_instruments_start_and_end_apply_to_files_too():
    chosen = BARS[(BARS["symbol"] == "BBB") & BARS["datetime"].between("2024-01-29", "2024-02-03")]
    assert data(BARS, instruments=["bbb"], start="2024-01-29", end="2024-02-02") == data(chosen)
    assert "no bars for CCC (--instruments)" in str(prepare(BARS, out="q", instruments="AAA,CCC"))


@pytest.fixture
def qlib_folder():
    return prepare(BARS, out="first").path / "data" / "bin"


def test_a_qlib_folder(qlib_folder, clean):
    assert data(qlib_folder) == clean[None]
    assert data(qlib_folder, instruments="aaa") == clean["AAA"]
    (qlib_folder / "instruments" / "few.txt").write_text("AAA\t2024-01-29\t2024-12-31\n")
    chosen = ONE[ONE["datetime"].between("2024-01-29", "2024-02-03")]
    assert data(qlib_folder, instruments="few", end="2024-02-02") == data(chosen, symbol="AAA")
    with pytest.raises(ValueError, match="no bars"):
        data(qlib_folder, instruments="csi300")
    (qlib_folder / "calendars" / "15min.txt").rename(qlib_folder / "calendars" / "day.txt")
    with pytest.raises(ValueError, match="needs intraday bars"):
        data(qlib_folder)


def test_qlibs_factor_gives_real_shares_and_hides_a_split(qlib_folder):
    """The stored bars are adjusted ones: a share really cost twice as much, until a split on the fifth day."""
    factor = np.repeat([0.5, 1.0], 32)
    np.array([0, *factor], "<f4").tofile(qlib_folder / "features" / "aaa" / "factor.15min.bin")
    data(qlib_folder)
    quotes = table("p", "backtest", "AAA")
    assert quotes["$close0"].tolist() == (ONE["close"] / factor)[8:].tolist()
    assert quotes["$volume0"].tolist() == (ONE["volume"] * factor)[8:].tolist()
    pd.testing.assert_frame_equal(table("p", "feature", "AAA"), table("first", "feature", "AAA"), atol=1e-5)
    amounts = [orders(out, "train").query("instrument == 'AAA'")["amount"][::2] for out in ("p", "first")]
    np.testing.assert_allclose(amounts[0] / amounts[1], [0.5, 0.5, 0.5, 1, 1], atol=1e-3)
