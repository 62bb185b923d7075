"""What prepare concludes from bars, and what it writes."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import prepare
from qlib_rl_compat.execution.workflows import preparation
from tests.execution.project.bars import contents, make_bars, orders, save, table

pytestmark = pytest.mark.one_stack

CHINA, NEW_YORK = "09:30-11:30,13:00-15:00", "09:30-16:00"


def minutes(hours, size, stamp):
    edges = [[int(time[:2]) * 60 + int(time[3:]) for time in part.split("-")] for part in hours.split(",")]
    return [minute + size * (stamp == "end") for start, end in edges for minute in range(start, end, size)]


def one_stock(stamps, **options):
    return prepare(save(make_bars(["A"], 4, stamps)), out="p", overwrite=True, **options)


def left_out(prepared):
    return {(row.symbol, str(row.date)): row.reason for row in prepared.left_out.itertuples()}


@pytest.mark.parametrize(
    ("hours", "size", "step"),
    [
        (CHINA, 1, 30),
        (CHINA, 5, 30),
        (CHINA, 30, 60),
        (CHINA, 60, 120),
        (NEW_YORK, 5, 30),
        (NEW_YORK, 15, 30),
        ("09:30-12:00,13:00-16:00", 10, 30),
        ("09:15-15:30", 5, 25),
        ("09:00-10:15,10:30-11:30,13:30-15:00", 5, 15),
        ("00:00-24:00", 15, 30),
    ],
)
def test_hours_bar_size_and_stamp(hours, size, step):
    data = {}
    for stamp in ("start", "end"):
        # Round the clock, nothing tells the two apart.
        flag = stamp if hours == "00:00-24:00" else None
        facts = one_stock(minutes(hours, size, stamp), stamp=flag).manifest
        assert [facts[key] for key in ("hours", "bar_size", "stamp", "step")] == [hours, size, stamp, step]
        data[stamp] = contents("p/data")
    assert data["start"] == data["end"]


def test_a_day_whose_length_has_no_divisor_near_half_an_hour():
    facts = one_stock(range(420, 1430), stamp="start").manifest
    assert (facts["bars_per_day"], facts["step"]) == (1010, 30)


def test_a_decision_on_every_bar():
    assert one_stock(minutes(CHINA, 1, "end"), step=1).manifest["steps_per_day"] == 240


def test_says_when_the_stamp_is_a_guess():
    assert "at the start of each bar, assumed" in str(one_stock(range(0, 1440, 60)))


@pytest.mark.parametrize(
    ("stamps", "hours", "stamp"),
    [
        ([570, *minutes(CHINA, 1, "end")], CHINA, "end"),
        ([*range(571, 690), 780, *range(782, 901)], CHINA, "end"),
        ([minute for minute in minutes(CHINA, 1, "end") if minute not in (898, 899)], CHINA, "end"),
        (range(570, 961), NEW_YORK, "start"),
    ],
    ids=["opening auction", "ragged lunch break", "closing auction", "closing print"],
)
def test_vendors_odd_bars_lose_no_volume(stamps, hours, stamp):
    facts = one_stock(stamps).manifest
    assert (facts["hours"], facts["stamp"]) == (hours, stamp)
    assert table("p", "backtest", "A")["$volume0"].sum() == make_bars(["A"], 4, stamps)["volume"][len(stamps) :].sum()


def test_occasional_bars_outside_the_hours():
    bars = pd.concat([make_bars(["A"], 6, range(570, 960, 5)), make_bars(["A"], 2, range(480, 570, 5))])
    prepared = prepare(save(bars), out="p")
    assert prepared.manifest["hours"] == NEW_YORK
    assert "Dropped 36 bars outside the trading hours" in str(prepared)


def test_overrides_and_merged_bars():
    bars = make_bars(["A"], 4, minutes(CHINA, 1, "end"))
    facts = prepare(save(bars), out="p", bar_size=5, hours="10:00-11:00", stamp="end", step=20).manifest
    assert (facts["bars_per_day"], facts["steps_per_day"]) == (12, 3)
    first = bars.set_index("datetime")["2024-01-10 10:01":"2024-01-10 10:05"]
    stored = {path.name.split(".")[0]: np.fromfile(path, "<f4")[1] for path in Path("p/data/bin/features/a").iterdir()}
    assert stored == {
        "open": first["open"].iloc[0],
        "high": first["high"].max(),
        "low": first["low"].min(),
        "close": first["close"].iloc[-1],
        "volume": first["volume"].sum(),
        "factor": 1,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bar_size": 5}, "cannot be split"),
        ({"bar_size": 20}, "not a multiple"),
        ({"hours": "9-15"}, "like 09:30-11:30"),
        ({"hours": "13:00-15:00,09:30-11:30"}, "in order"),
        ({"exchange": "XNYZ"}, "no such calendar. Did you mean"),
        ({"exchange": "XNYS", "timezone": "UTC"}, "XNYS is in America/New_York"),
        ({"source_timezone": "Mars"}, "--source-timezone Mars: no such time zone"),
        ({"features": "alpha"}, "no column 'alpha'"),
        ({"names": "a,b,c"}, "no line has 3 fields"),
        ({"start": "2030-01-01"}, "there are no bars"),
        ({"hours": "09:30-11:20"}, "do not divide"),
        ({"hours": "13:00-15:00"}, "no bars within the trading hours"),
        ({"step": 20}, "multiple of 15 minutes from 15 to 60"),
        ({"test_from": "2030-01-01"}, "No test orders"),
        ({"valid_from": "1/2/24"}, "like 2024-01-31"),
        ({"timezone": "Mars/Olympus"}, "no such time zone"),
        ({"encoding": "klingon"}, "unknown encoding.*--encoding"),
        ({"columns": {"volum": "v"}}, "Did you mean 'volume'"),
        ({"sample": True}, "either"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        prepare(save(make_bars()), out="p", **options)


def test_daily_and_sub_minute_bars():
    with pytest.raises(ValueError, match="needs intraday bars"):
        one_stock([0])
    half_minutes = np.arange(570, 600, 0.5)
    with pytest.raises(ValueError, match=r"30 seconds apart.*--bar-size 1"):
        one_stock(half_minutes)
    assert one_stock(half_minutes, bar_size=1).manifest["hours"] == "09:30-10:00"


def test_days_left_out():
    bars = pd.concat([make_bars(["A", "B"], 10), make_bars(["A"], 2, first="2024-03-04")], ignore_index=True)
    day = bars["datetime"].dt.strftime("%m-%d")
    bars.loc[(bars["symbol"] == "B") & (day == "01-19"), "volume"] = 0
    half_day = (bars["symbol"] == "A") & (day == "01-12") & (bars["datetime"].dt.hour > 9)
    suspended = (bars["symbol"] == "B") & (day == "01-16")
    prepared = prepare(save(bars[~half_day & ~suspended]), out="p")
    first, no_yesterday = (
        "the symbol's first day, which serves only as yesterday",
        "no trades in the 14 days before it",
    )
    assert left_out(prepared) == {
        ("A", "2024-01-10"): first,
        ("A", "2024-01-12"): "only 2 of 8 bars",
        ("A", "2024-03-04"): no_yesterday,
        ("B", "2024-01-10"): first,
        ("B", "2024-01-19"): "no volume",
    }
    assert "2024-01-12 A: only 2 of 8 bars" in str(prepared)
    assert len(pd.read_csv("p/left_out.csv")) == 5
    ordered = pd.concat([orders("p", split) for split in ("train", "valid", "test")])
    assert not set(zip(ordered["instrument"], ordered["date"].astype(str))) & set(left_out(prepared))


def test_a_missing_bar_takes_the_last_price():
    bars = make_bars(["A"])
    prepare(save(bars.drop(index=[16, 27])), out="p", max_missing=0.2)
    quotes = table("p", "backtest", "A")
    for row in (16, 27):
        assert quotes.loc[bars["datetime"][row], ["$close0", "$volume0"]].tolist() == [bars["close"][row - 1], 0]


def test_features_and_orders_use_no_future_data():
    bars = make_bars(["A"])
    moment = pd.Timestamp("2024-01-17 10:15")
    other = bars.copy()
    other.loc[bars["datetime"] > moment, ["open", "high", "low", "close", "volume"]] *= 2
    one, two = (table(prepare(save(b), out=out).path, "feature", "A") for b, out in ((bars, "p"), (other, "q")))
    pd.testing.assert_frame_equal(one[:moment], two[:moment], check_exact=True)
    assert (one["$close"] != two["$close"])[one.index > moment].all()
    pd.testing.assert_frame_equal(orders("p", "test"), orders("q", "test"))


def test_yesterday_is_the_previous_trading_day():
    bars = make_bars(["A"], minutes=minutes(CHINA, 5, "start"))
    monday = table(prepare(save(bars), out="p").path, "feature", "A").loc["2024-01-15"]
    today, friday = (bars.set_index("datetime").loc[day] for day in ("2024-01-15", "2024-01-12"))
    volatility = np.sqrt((np.log(friday["close"]).diff() ** 2).sum())
    for suffix, day in (("", today), ("_1", friday)):
        expected = np.log(day["high"] / friday["close"].iloc[-1]) / volatility
        np.testing.assert_allclose(monday[f"$high{suffix}"], expected, rtol=1e-6)
        np.testing.assert_allclose(
            monday[f"$volume{suffix}"], np.log1p(day["volume"] / friday["volume"].mean()), rtol=1e-6
        )


def test_orders_are_split_by_date():
    prepare(save(make_bars(days=21)), out="p")
    train, valid, test = (orders("p", split) for split in ("train", "valid", "test"))
    assert [part["date"].nunique() for part in (train, valid, test)] == [14, 3, 3]
    assert train["date"].max() < valid["date"].min() and valid["date"].max() < test["date"].min()
    assert [part["order_type"].mean() for part in (train, valid, test)] == [0.5, 0.5, 0.5]
    backtest = pd.read_pickle("p/data/orders/backtest.pkl")
    assert backtest.index.is_unique and backtest["order_type"].mean() == 0.5
    assert len(backtest.reset_index().merge(test)) == len(test) / 2
    splits = prepare("bars.csv", out="q", valid_from="2024-01-22", test_from="2024-01-27").manifest["splits"]
    assert [(part["first"], part["last"]) for part in splits.values()] == [
        ("2024-01-11", "2024-01-19"),
        ("2024-01-22", "2024-01-26"),
        ("2024-01-29", "2024-02-07"),
    ]


OWN_ORDERS = """日期;代码;Qty;Side
10.01.2024;1;5;buy
11.01.2024;1;1.200,5;SELL
12.01.2024;600000;7;买入
15.01.2024;000001;8;0
"""


def test_own_orders():
    prepared = prepare(save(make_bars()), out="p", orders=save(OWN_ORDERS, "orders.csv", "gbk"))
    assert [orders("p", split).astype({"date": str}).to_numpy().tolist() for split in ("train", "valid", "test")] == [
        [["2024-01-11", "000001", 1200.5, 0]],
        [["2024-01-12", "600000", 7.0, 1]],
        [["2024-01-15", "000001", 8.0, 0]],
    ]
    assert "orders.csv, line 2: 000001 on 2024-01-10 is left out" in str(prepared)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("13.01.2024;1;5;buy", "no bars for 000001 on 2024-01-13"),
        ("15.01.2024;600001;5;buy", "no bars for the symbol '600001'. Did you mean '600000'"),
        ("15.01.2024;1;0;buy", "the amount is 0"),
        ("15.01.2024;1;5;hold", "the direction is 'hold'"),
    ],
)
def test_bad_orders(row, message):
    with pytest.raises(ValueError, match=rf"orders\.csv, line 6: .*{message}"):
        prepare(save(make_bars()), out="p", orders=save(OWN_ORDERS + row, "orders.csv"))


def test_never_overwrites_unasked():
    prepare(save(make_bars(), "p/bars.csv"), out="p")
    save("trained", "p/runs/opds/seed-1/test.csv")
    before = contents("p")
    with pytest.raises(ValueError, match="already holds a project"):
        prepare(sample=True, out="p")
    with pytest.raises(ValueError, match="would be deleted"):
        prepare("p/runs/opds/seed-1/test.csv", out="p", overwrite=True)
    assert contents("p") == before
    prepare("p/bars.csv", out="p", symbol="600000", overwrite=True)
    assert contents("p") == {
        **contents(prepare("p/bars.csv", out="q", symbol="600000").path),
        "bars.csv": before["bars.csv"],
    }

    save("mine", "home/data/precious.txt")
    with pytest.raises(ValueError, match="not a project, and its 'data' is in the way"):
        prepare(sample=True, out="home", overwrite=True)


@pytest.mark.parametrize("moment", ["writing", "swapping"])
def test_a_failure_leaves_things_as_they_were(moment, monkeypatch):
    before = contents(prepare(save(make_bars()), out="old").path)
    rename = Path.rename

    def fail(*_):
        raise OSError("No space left on device")

    if moment == "writing":
        monkeypatch.setattr(preparation, "write_configs", fail)
    else:
        monkeypatch.setattr(Path, "rename", lambda a, b: (fail if a.match("arriving/configs") else rename)(a, b))
    for out in ("old", "fresh"):
        with pytest.raises(OSError, match="No space"):
            prepare("bars.csv", out=out, symbol="600000", overwrite=True)
    assert contents("old") == before
    assert not Path("fresh").exists()


def test_the_sample_is_seeded():
    one, same, other = (prepare(sample=True, out=out, seed=seed) for out, seed in (("a", 0), ("b", 0), ("c", 1)))
    assert contents(one.path) == contents(same.path) != contents(other.path)
    assert "synthetic data" in str(one)


def test_the_samples_first_bar_foretells_its_day():
    seen = table(prepare(sample=True, out="p").path, "feature", "SYN1")["$close"].to_numpy().reshape(-1, 48)
    assert np.corrcoef(seen[:, 0], seen[:, -1] - seen[:, 0])[0, 1] < -0.7


def test_a_notebook_shows_a_table():
    page = prepare(make_bars().assign(**{"<b>": 1}), out="p")._repr_html_()
    assert ">Bar size</th>" in page and "&lt;b&gt;" in page and "<b>" not in page


def test_only_an_exchange_needs_the_calendars(monkeypatch):
    monkeypatch.setitem(sys.modules, "exchange_calendars", None)
    prepare(make_bars(), out="p")
    with pytest.raises(ImportError, match=r"--exchange needs .*pip install .*exchange-calendars"):
        prepare(make_bars(), out="q", exchange="XSHG")


def test_command(capsys):
    file = save(make_bars().rename(columns={"volume": "count"}))
    assert main(["prepare", file, "--out", "p"]) == 1
    assert "--column volume=NAME" in capsys.readouterr().err
    assert main(["prepare", file, "--out", "p", "--column", "volume=count"]) == 0
    printed = capsys.readouterr()
    assert "Hours      09:30-11:30 (--hours)" in printed.out
    assert printed.err == ""  # No progress bars outside a terminal.


def test_a_project_is_written_with_ordinary_permissions(monkeypatch):
    modes = set()

    def write_configs(path, *_):
        path.mkdir()
        modes.update(folder.stat().st_mode for folder in list(path.parents)[:3])

    monkeypatch.setattr(preparation, "write_configs", write_configs)
    prepare(save(make_bars()), out="p")
    assert modes == {Path("p").stat().st_mode}


def test_a_console_that_is_not_utf_8(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["prepare", save(make_bars(["MÜNCHEN", "平安"])), "--out", "p"]) == 0
    assert "MÜNCHEN, \\u5e73\\u5b89" in console.buffer.getvalue().decode("cp1252")
