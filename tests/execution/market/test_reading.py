"""Files as people save them give the same project as a clean one, or a message with the file, line and cause."""

import csv
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qlib_rl_compat.execution import prepare
from qlib_rl_compat.execution.market.reading import bars as bar_reader
from qlib_rl_compat.execution.market.reading import symbols
from qlib_rl_compat.execution.market.reading import table as table_reader
from tests.execution.project.bars import contents, csv_text, make_bars, save, table

pytestmark = pytest.mark.each_numpy

BARS = make_bars()
TEXT = csv_text(BARS)
LINES = TEXT.splitlines(keepends=True)
PRICES = ["open", "high", "low", "close"]
CHINESE = ["股票代码", "时间", "开盘价", "最高价", "最低价", "收盘价", "成交量(股)"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return contents(prepare(save(BARS, folder / "bars.csv"), out=folder / "project").path)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(table_reader, "CHUNK_ROWS", 16)


def dated(layout):
    return BARS.assign(datetime=BARS["datetime"].dt.strftime(layout))


def in_two_columns(date, time):
    return dated(time).rename(columns={"datetime": "Time"}).assign(Date=BARS["datetime"].dt.strftime(date))


def grouped(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return BARS.assign(**{c: [f"{v:,}".translate(marks) for v in BARS[c]] for c in [*PRICES, "volume"]})


def changed(line, **cells):
    bars = BARS.astype(str)
    for column, cell in cells.items():
        bars.loc[line - 2, column] = cell
    return bars


SINCE_1970 = (BARS["datetime"] - pd.Timestamp(0)).dt.total_seconds().astype("int64")
SAME = {
    "semicolons": csv_text(BARS, sep=";"),
    "tabs": csv_text(BARS, sep="\t"),
    "pipes": csv_text(BARS, sep="|"),
    "spaces": csv_text(in_two_columns("%Y-%m-%d", "%H:%M"), sep=" "),
    "spaces after commas": TEXT.replace(",", ", "),
    "quotes": csv_text(BARS, quoting=csv.QUOTE_ALL),
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "decimal commas": csv_text(BARS, sep=";", decimal=","),
    "quoted decimal commas": csv_text(BARS, decimal=","),
    "three decimals": csv_text(BARS, sep=";", float_format="%.3f"),
    "thousands commas": grouped(",", "."),
    "thousands points": csv_text(grouped(".", ","), sep=";"),
    "thousands spaces": csv_text(grouped("\xa0", ","), sep=";"),
    "upper case": TEXT.upper(),
    "other names": BARS.set_axis(["<TICKER>", "Time Stamp", "$open", "H", "Low Price", "Last", "Vol."], axis=1),
    "other columns": BARS.assign(amount=0, price=1, note="two\nlines").iloc[:, ::-1],
    "an unnamed index": BARS.set_index("datetime").rename_axis(None).to_csv().replace("\r", ""),
    "title rows": 'sep=,\nOpen high low close volume by date\nSymbol,all\n"unclosed\n\n' + TEXT,
    "units, totals and a footer": "".join([LINES[0], ",,CNY,CNY,CNY,CNY,\n", *LINES[1:], "Total,,,,,,99\n来源:某处\n"]),
    "a footer with a date": TEXT + "Exported 03/04/2024\n",
    "a remark with a date in the time column": csv_text(BARS.iloc[:, 1:].assign(symbol=BARS["symbol"]))
    + "Saved 03/04/2024\n",
    "full-width commas": TEXT.replace(",", "，"),
    "a price without a volume": TEXT + "000001,2024-01-20 09:30:00,5,5,5,5,\n",
    "mixed line ends": TEXT.replace("\n", "\r", 50),
    "blank rows": "".join([*LINES[:9], "\n", "  \n", ",,,,,,\n", *LINES[9:], "\n"]),
    "files joined end to end": "".join([*LINES[:40], LINES[0], *LINES[30:]]),
    "any row order": BARS.sample(frac=1, random_state=0),
    "protected zeros": BARS.assign(symbol='="' + BARS["symbol"] + '"'),
    "rows without prices": TEXT + "000001,2024-01-20 09:30:00,,,,,0\n",
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "month names": dated("%a, %d %b %Y %H:%M"),
    "Chinese dates": BARS.assign(
        datetime=[f"{t.year}年{t.month}月{t.day}日 {t.hour}:{t.minute}" for t in BARS["datetime"]]
    ),
    "no padding": BARS.assign(datetime=[f"{t.year}-{t.month}-{t.day} {t.hour}:{t.minute}:0" for t in BARS["datetime"]]),
    "digits only": dated("%Y%m%d%H%M%S000"),
    "an offset": dated("%Y-%m-%dT%H:%M:%S.000+08:00"),
    "spreadsheet serials": BARS.assign(datetime=(SINCE_1970 / 86400 + 25569).round(5)),
    "two columns": in_two_columns("%Y/%m/%d", "%H:%M:%S"),
    "two columns of numbers": in_two_columns("%Y%m%d", "%H%M").astype({"Time": int}),
    "two columns with seconds": in_two_columns("%d.%m.%Y", "%H%M%S").astype({"Time": int}),
    "a date beside a full time": in_two_columns("%Y-%m-%d", "%Y%m%d%H%M%S"),
}


@pytest.mark.parametrize("form", SAME)
def test_same_project(form, clean):
    assert contents(prepare(save(SAME[form]), out="p").path) == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-be"])
def test_encodings(encoding, clean):
    assert contents(prepare(save(BARS.set_axis(CHINESE, axis=1), encoding=encoding), out="p").path) == clean


@pytest.mark.parametrize(
    "stamps",
    [(SINCE_1970 - 8 * 3600) * 1000, (BARS["datetime"] - pd.Timedelta(hours=8)).dt.strftime("%Y-%m-%dT%H:%MZ")],
)
def test_utc(stamps, clean):
    file = save(BARS.assign(datetime=stamps))
    assert contents(prepare(file, out="p", timezone="Asia/Shanghai").path) == clean
    assert "Times are in UTC" in str(prepare(file, out="q"))


def test_daylight_saving():
    bars = make_bars(first="2024-03-06")
    local = bars["datetime"].dt.tz_localize("America/New_York")
    expected = contents(prepare(save(bars), out="naive").path)
    assert contents(prepare(save(bars.assign(datetime=local)), out="offsets").path) == expected
    for zone in ("UTC", "Asia/Kolkata"):
        file = save(bars.assign(datetime=local.dt.tz_convert(zone)))
        assert contents(prepare(file, out=zone, timezone="America/New_York").path) == expected
        with pytest.raises(ValueError, match=r"daylight saving.*--timezone"):
            prepare(file, out="p")


def test_one_file_for_each_stock(clean):
    for symbol, bars in BARS.groupby("symbol"):
        save(bars.drop(columns="symbol"), f"stocks/{symbol}.CSV")
    assert contents(prepare("stocks", out="p").path) == clean
    assert contents(prepare(["stocks/600000.CSV", "stocks/0*.CSV"], out="q").path) == clean


@pytest.mark.parametrize(
    "frame",
    [
        BARS,
        BARS.set_index(["symbol", "datetime"]),
        BARS.set_index("datetime").rename_axis(None).tz_localize("Asia/Shanghai"),
        BARS.assign(date=BARS["datetime"].dt.date, datetime=BARS["datetime"].dt.time).astype({"symbol": "category"}),
    ],
)
def test_parquet(frame, clean):
    try:
        frame.to_parquet("bars.parquet")
    except ImportError:  # pyarrow 26 installs beside NumPy 1, and then refuses to load.
        with pytest.raises(ValueError, match='pip install "pyarrow<26"'):
            prepare(save("PAR1", "bars.parquet"), out="p")
    else:
        assert contents(prepare("bars.parquet", out="p").path) == clean


def test_flags_settle_what_is_ambiguous():
    bars = make_bars(first="2024-02-01")
    expected = contents(prepare(save(bars), out="clean").path)
    file = save(bars.assign(datetime=bars["datetime"].dt.strftime("%d/%m/%Y %H:%M")))
    with pytest.raises(ValueError, match=r"bars.csv, line 2: .*01/02/2024.*--date-order dmy or --date-order mdy"):
        prepare(file, out="p")
    assert contents(prepare(file, out="p", date_order="dmy").path) == expected

    file = save(csv_text(bars.assign(**dict.fromkeys(PRICES, "1,250"), volume=100), sep=";"))
    with pytest.raises(ValueError, match=r"line 2: '1,250'.*--decimal"):
        prepare(file, out="q")
    for decimal, price in (("comma", 1.25), ("point", 1250)):
        assert set(table(prepare(file, out=decimal, decimal=decimal).path, "backtest", "000001")["$close0"]) == {price}


def test_symbol_and_column():
    file = save(
        BARS[BARS["symbol"] == "000001"].drop(columns="symbol").rename(columns={"volume": "count"}).assign(vol=0)
    )
    with pytest.raises(ValueError, match=r"(?s)no volume.*--column volume=NAME"):
        prepare(file, out="p")
    named = prepare(file, out="p", symbol="000001", columns={"volume": "COUNT"})
    assert contents(named.path) == contents(prepare(save(BARS), out="q", symbol="000001").path)
    with pytest.raises(ValueError, match=r"no column 'volum'.*Did you mean 'volume'"):
        prepare(file, out="r", columns={"volume": "volum"})


def without(line):
    return BARS.drop(index=line - 2)


def close_for(line, column):
    return changed(line, **{column: str(BARS["close"][line - 2])})


BAD_ROWS = {
    "line 36: close is '0', not a positive number": (changed(36, close="0"), without(36)),
    "line 36: close is '#DIV/0!'": (changed(36, close="#DIV/0!"), without(36)),
    "line 2: close is '1001,5'": (changed(2, close="1001,5"), without(2)),
    "line 36: volume is '-1'": (changed(36, volume="-1"), without(36)),
    "line 36: low is '-3', not a positive number. Used the close": (changed(36, low="-3"), close_for(36, "low")),
    "line 36: open is ''": (changed(36, open=""), close_for(36, "open")),
    "line 36: high is 'inf'": (changed(36, high="inf"), close_for(36, "high")),
    "below the low. Swapped them": (changed(36, high=str(BARS["low"][34]), low=str(BARS["high"][34])), BARS),
    "line 36: datetime is '2024-02-30 09:30'": (changed(36, datetime="2024-02-30 09:30"), without(36)),
    "line 36: datetime is ''": (changed(36, datetime=""), without(36)),
    "line 36: symbol is ''": (changed(36, symbol=""), without(36)),
    "line 36: symbol is '0\\t1'": (changed(36, symbol="0\t1"), without(36)),
    "line 9: close is '0'": ("Title\n\n" + csv_text(changed(7, close="0")), without(7)),
    "line 98: a second bar for 000001 at 2024-01-10 09:45:00": (TEXT + LINES[2].replace("12037", "7"), BARS),
    "more than the header's 7 fields": (TEXT.replace(",12037", ",12,037", 1), without(3)),
    "line 3: volume is '\"12037'": (TEXT.replace(",12037", ',"12037', 1), without(3)),
    "line 97: close is ''": (TEXT[: TEXT.rindex(",", 0, TEXT.rindex(","))], without(97)),
}


@pytest.mark.parametrize("message", BAD_ROWS)
def test_a_bad_row_is_mended_or_dropped_and_named(message):
    flawed, mended = BAD_ROWS[message]
    assert message in str(prepare(save(flawed), out="p"))
    assert contents("p") == contents(prepare(save(mended), out="q").path)


def test_every_bad_row_is_listed():
    bars = make_bars(days=30)
    bars.loc[3:200:16, "open"] = 0
    assert "bad_rows.txt lists all 13 rows" in str(prepare(save(bars), out="p"))
    assert len(Path("p/bad_rows.txt").read_text().splitlines()) == 13


REFUSED = {
    "line 2: close is '0', not a positive number with the decimal mark '.'. Too many rows": BARS.assign(close=0),
    "which is below the low. Too many rows": BARS.rename(columns={"high": "low", "low": "high"}),
    "and many more like it": BARS.drop(columns="symbol"),
    "stray quote": '"Title"\n' + TEXT.replace(",12037", ',"12037', 1),
    "no column is named like 'volume'": BARS.rename(columns={"volume": "count"}),
    "could each be the close": BARS.assign(Close=1),
    "none of the first 100 lines names the columns": "".join(LINES[1:]),
    "there are no bars": LINES[0],
    "is empty": "",
    "line 3: the line is longer than 1 MB": "".join(LINES[:2]) + "1," * 1_100_000,
    "more than 20,000 columns": LINES[0].strip() + ",x" * 20_000,
    "cannot be read": "PK\x03\x04",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises(ValueError, match=r"^bars\.csv.*" + re.escape(message)):
        prepare(save(REFUSED[message]), out="p")
    assert not Path("p").exists()


def test_the_limit_is_checked_before_any_row_is_parsed(monkeypatch):
    monkeypatch.setattr(bar_reader, "MAX_BARS", len(BARS))
    prepare(save(BARS), out="p")
    with pytest.raises(ValueError, match=r"more.csv takes the input past 96 rows"):
        prepare([save(changed(2, close="bad")), save("".join(LINES[:2]), "more.csv")], out="q")


def test_symbols_stay_inside_the_project():
    hostile = ["../../../../up", "/root", "../", "C:\\x", "con", "=1+1", "btc/usd", "NA"]
    prepared = prepare(save(make_bars(hostile, days=4)), out="a/b/c/d/p")
    assert prepared.manifest["symbols"] == sorted(
        ["_._.._.._.._UP", "_ROOT", "_._", "C__X", "_CON", "_1+1", "BTC_USD", "NA"]
    )
    assert all(name == "bars.csv" or name.startswith("a/b/c/d/p/") for name in contents("."))
    with pytest.raises(ValueError, match="'A_B' and 'A/B' would share the file name"):
        prepare(save(make_bars(["a/b", "a_b"])), out="q")


@given(st.text(min_size=1) | st.text("./\\:a\0 ", min_size=1))
def test_a_safe_symbol_is_one_plain_file_name(symbol):
    name = symbols.as_file_name(symbol)
    assert not set(name) & set('/\\:*?"<>|\0\t\n ') and not name.startswith(".") and not name.endswith(".")


def test_windows_device_names_are_no_file_names():
    prepared = prepare(save(make_bars(["aux", "NUL", "Con.L", "COM1", "CONE"], days=4)), out="p")
    assert prepared.manifest["symbols"] == ["CONE", "_AUX", "_COM1", "_CON.L", "_NUL"]


def test_symbols_that_differ_only_in_case_are_never_mixed_silently():
    with pytest.raises(ValueError, match="BCPC, BCpC differ only in case"):
        prepare(save(make_bars(["BCPC", "BCpC"])), out="p")
    bars = make_bars(["abc"]).assign(symbol=["abc"] * 24 + ["ABC"] * 24)
    assert "differ only in case for one: ABC and abc" in str(prepare(save(bars), out="p"))


def test_several_time_zones():
    with pytest.raises(ValueError, match="several time zones"):
        prepare(save(csv_text(dated("%Y-%m-%d %H:%MZ")).replace("Z", "+08:00", 48)), out="p")


@pytest.mark.parametrize(("symbol", "encoding"), [("MÜNCHEN", "cp1252"), ("NESTLÉ", "cp1252"), ("平安银行", "gbk")])
def test_symbols_in_older_encodings(symbol, encoding):
    prepared = prepare(save(make_bars([symbol]), encoding=encoding), out="p")
    assert prepared.manifest["symbols"] == [symbol] and "(--encoding)" in str(prepared)


def test_unused_columns_are_listed():
    assert "Unused columns (--feature, --column): 'vwap', 'note'." in str(
        prepare(BARS.assign(vwap=1, note=""), out="p")
    )


def test_accents_in_utf_8():
    names = ["MÜNCHEN", "NESTLÉ", "ØRSTED"]
    assert prepare(save(make_bars([name.title() for name in names])), out="p").manifest["symbols"] == names


def test_the_encoding_can_be_named():
    assert prepare(save(make_bars(["ÅÄÖ"]), encoding="cp850"), out="p", encoding="cp850").manifest["symbols"] == ["ÅÄÖ"]
