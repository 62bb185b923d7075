"""What the numbers mean: flawed bars give the clean ones' project, in `prepare` and in a live call alike."""

from pathlib import Path

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.execution import prepare
from qlib_rl_compat.execution.market.days import day_so_far
from qlib_rl_compat.execution.market.sessions.trading_calendar import MarketCalendar
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.workflows.later_bars import LaterBarReader
from tests.execution.project.bars import NIGHT_HOURS, contents, futures, make_bars, save, table

pytestmark = pytest.mark.each_numpy

PRICES = ["open", "high", "low", "close"]
NEW_YORK = range(570, 960, 5)


def walk(minutes=NEW_YORK, days=6, first="2024-01-10", symbol="A"):
    bars, random = make_bars([symbol], days, minutes, first), np.random.RandomState(0)
    close = (50 * np.exp(random.normal(0, 0.001, len(bars)).cumsum())).round(2)
    volume = random.randint(200, 900, len(bars)) * 100
    return bars.assign(open=close, high=close + 0.02, low=close - 0.02, close=close, volume=volume)


BARS = walk()
DATE = BARS["datetime"].dt.strftime("%m-%d")
MONEY = BARS["volume"] * BARS["close"]


def made(bars, out="p", **options):
    return prepare(bars, out=out, overwrite=True, **options)


def data(bars, **options):
    return contents(made(bars, **options).path / "data")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return data(BARS, out=tmp_path_factory.mktemp("clean"))


def reasons(prepared):
    """Without the first day."""
    return {f"{row.date:%m-%d}": row.reason for row in prepared.left_out.itertuples() if "first day" not in row.reason}


def live(bars, project="p", **reading):
    """The days that a decision at the end of these bars sees."""
    root = Path(project)
    reader = LaterBarReader(folder.read_manifest(root), folder.read_reading(root), reading)
    found, day = reader.read_one([bars], "A")
    calendar = MarketCalendar(found, day, reader.exchange, infer_short_days=False)
    return day_so_far(found, calendar, int(calendar.locate(found.stamp)[0][-1]))


def running(bars, by=DATE, columns=("volume",)):
    return bars.assign(**{column: bars.groupby(by)[column].cumsum() for column in columns})


IN_LOTS = BARS.assign(volume=BARS["volume"] // 100, amount=MONEY)
SAME = {
    "lots": (IN_LOTS, {}),
    "lots of ten": (BARS.assign(volume=BARS["volume"] // 10, turnover=MONEY), {}),
    "lots until a change of vendor": (
        IN_LOTS.assign(volume=IN_LOTS["volume"].where(DATE < "01-15", BARS["volume"])),
        {},
    ),
    "lots beside prices adjusted for dividends": (IN_LOTS.assign(amount=MONEY * np.where(DATE < "01-15", 1.2, 1)), {}),
    "lots by the flag": (IN_LOTS.drop(columns="amount"), {"volume_unit": 100}),
    "shares": (BARS.assign(amount=MONEY), {}),
    "a turnover in thousands": (BARS.assign(amount=MONEY / 1000), {}),
    "a turnover that is something else": (BARS.assign(value=1e9), {}),
    "contracts": (BARS.assign(money=MONEY * 1000, open_interest=5000), {}),
    "contracts by the flag": (BARS.assign(money=MONEY * 300), {"volume_unit": 1}),
    "running totals": (running(BARS), {}),
    "running totals of each session": (running(BARS, [DATE, BARS["datetime"].dt.hour < 13]), {}),
    "running totals on some days": (
        BARS.assign(volume=running(BARS)["volume"].where(DATE > "01-12", BARS["volume"])),
        {},
    ),
    "running totals of lots": (running(IN_LOTS), {}),
    "running totals of lots and money": (running(IN_LOTS, columns=["volume", "amount"]), {}),
}


@pytest.mark.parametrize("form", SAME)
def test_volume_is_each_bars_own_in_shares(form, clean):
    bars, options = SAME[form]
    assert data(bars, **options) == clean
    so_far = bars[-2 * 78 : -78 + 2]
    if form == "lots":
        so_far = so_far.drop(columns="amount")  # The project remembers the unit.
    seen = live(so_far).values[:, :, 4].ravel()[:80]
    assert seen.tolist() == BARS["volume"][-2 * 78 : -78 + 2].tolist()


@pytest.mark.parametrize(
    "bars",
    [
        IN_LOTS.assign(amount=MONEY / 1000),
        BARS.assign(money=MONEY * 300),
        IN_LOTS.drop(columns="amount").rename(columns={"volume": "成交量(手)"}),
        pd.concat([IN_LOTS, BARS.assign(symbol="B")]),
    ],
    ids=["turnover in thousands", "multiplier", "header", "one symbol without turnover"],
)
def test_a_unit_that_the_bars_do_not_settle(bars):
    with pytest.raises(ValueError, match="--volume-unit"):
        made(bars)


def test_a_vanishing_volume_is_none():
    is_idle = BARS.index % 7 == 3
    tiny, zero = (BARS.assign(volume=BARS["volume"].astype(float).mask(is_idle, each)) for each in (2.0**-127, 0))
    assert data(tiny) == data(zero)


def test_running_totals_across_a_night_and_a_weekend():
    bars, owner = futures(NIGHT_HOURS)
    assert data(running(bars, owner)) == data(bars)


def test_few_live_bars_are_running_totals_if_the_projects_were():
    bars = walk(range(570, 690, 30), days=12)
    totals = running(bars, bars["datetime"].dt.date)
    assert "running total" in str(made(totals, stamp="start"))
    assert live(totals[-8:]).values[:, :, 4].ravel().tolist() == bars["volume"][-8:].tolist()
    assert live(bars[-8:], volume_kind="bar").values[:, :, 4].ravel().tolist() == bars["volume"][-8:].tolist()


def test_later_bars_have_no_say_in_the_unit():
    made(IN_LOTS)
    reader = LaterBarReader(folder.read_manifest(Path("p")), folder.read_reading(Path("p")), {})
    bars = IN_LOTS.assign(amount=MONEY.where(BARS.index < len(BARS) - 70, MONEY * 10))
    found, _ = reader.read_one([bars], "A", now=BARS["datetime"].iloc[-70])
    assert found.values[:-70, 4].tolist() == BARS["volume"][:-70].tolist()


def scaled(rows, factor, columns=PRICES, bars=BARS):
    bars = bars.copy()
    bars.loc[rows, columns] *= factor
    return bars


@pytest.mark.parametrize(
    ("rows", "factor", "columns"),
    [
        ([200], 0.0002, ["close"]),
        ([200], 1.1, PRICES),
        ([200], 10, ["high", "close"]),
        ([200, 201, 202], 0.01, PRICES),
        ([155], 0.5, PRICES),
        ([156], 100, PRICES),
        ([len(BARS) - 1], 0.1, PRICES),
    ],
    ids=["close", "by a tenth", "high and close", "three bars", "day's last", "day's first", "last of all"],
)
def test_a_bad_tick_gets_the_price_before_it(rows, factor, columns):
    prepared = made(scaled(rows, factor, columns))
    assert f"A at {BARS['datetime'][rows[0]]:%Y-%m-%d %H:%M}: the close is" in str(prepared) and not reasons(prepared)
    expected = BARS["close"].mask(BARS.index.isin(rows)).ffill()
    np.testing.assert_allclose(table("p", "backtest", "A")["$close0"], expected[78:], rtol=1e-6)
    assert np.abs(table("p", "feature", "A")[["$open", "$high", "$low"]].to_numpy()).max() < 5


@pytest.mark.parametrize(("column", "factor"), [("low", 0.001), ("high", 10), ("open", 2)])
def test_a_bad_open_high_or_low(column, factor):
    assert f"the {column} is" in str(made(scaled([200], factor, [column])))
    assert np.fromfile(f"p/data/bin/features/a/{column}.5min.bin", "<f4")[201] == np.float32(BARS["close"][200])


def test_a_live_call_does_not_wait_for_the_bar_that_undoes_a_tick():
    made(BARS)
    flawed = scaled([200], 0.5)
    for stop in (201, 202):
        stock = live(flawed[:stop])
        assert stock.values[-1, 200 - 156, 3] == pytest.approx(BARS["close"][199])
        assert "A at 2024-01-12 13:10" in stock.warnings[0]


def with_news(rows, factor):
    bars = scaled(rows, factor)
    return scaled(DATE[rows].iloc[0] == DATE, 8, ["volume"], bars)


def after_a_busy_day(price, volume):
    bars = scaled(DATE == "01-15", 10, ["volume"], scaled(DATE >= "01-16", price))
    return scaled(DATE >= "01-16", volume, ["volume"], bars)


def flash_crash():
    bars = scaled([200], 0.88, ["low", "close"])
    return scaled([201], 0.88, ["open", "low"], bars)


REAL = {
    "earnings, up": with_news(DATE >= "01-15", 1.35),
    "earnings, down by a third": with_news(DATE >= "01-15", 2 / 3),
    "a failed trial": with_news(DATE >= "01-15", 0.45),
    "a crash to a fifth": scaled(DATE == "01-15", 5, ["volume"], with_news(DATE >= "01-15", 0.2)),
    "a crash to half on five times the shares": scaled(DATE == "01-15", 5, ["volume"], scaled(DATE >= "01-15", 0.5)),
    "a rally's second day": after_a_busy_day(2, 12),
    "a rally's second day, on fewer shares than its first": after_a_busy_day(2, 5),
    "a crash's second day": after_a_busy_day(0.5, 20),
    "a gap in usual volume": scaled(DATE >= "01-15", 0.75),
    "news within the day": scaled(BARS.index >= 200, 1.4),
    "a flash crash": flash_crash(),
    "a penny stock": BARS.assign(**dict.fromkeys(PRICES, np.random.RandomState(0).choice([0.01, 0.02], len(BARS)))),
}


@pytest.mark.parametrize("move", REAL)
def test_real_moves_stay(move):
    prepared = made(REAL[move])
    assert not reasons(prepared)
    np.testing.assert_allclose(table("p", "backtest", "A")["$close0"], REAL[move]["close"][78:], rtol=1e-6)


@pytest.mark.parametrize("ratio", [10, 2, 1.5, 1.3, 0.1])
def test_the_day_of_a_split_gets_no_order(ratio):
    after = DATE >= "01-15"
    bars = scaled(after, ratio, ["volume"], scaled(after, 1 / ratio, bars=BARS.astype({"volume": float})))
    prepared = made(bars)
    assert list(reasons(prepared)) == ["01-15"] and "as after a split: A on 2024-01-15" in str(prepared)
    assert np.abs(table("p", "feature", "A")["$close"]).max() < 5
    with pytest.raises(ValueError, match=r"A cannot be traded on 2024-01-15: .*split"):
        live(bars[: 3 * 78 + 40])
    assert len(live(bars[: 3 * 78 + 40], trust_prices=True).days) == 3
    assert not reasons(made(bars, trust_prices=True))


def test_a_price_that_changes_its_scale_within_a_day():
    assert list(reasons(made(scaled(BARS.index >= 200, 100)))) == ["01-12", "01-15"]


@pytest.mark.parametrize(
    ("minutes", "auctions", "options", "hours"),
    [
        (range(541, 806), [810], {}, "09:00-13:25"),
        (range(540, 920, 5), [930], {}, "09:00-15:20"),
        (range(480, 990), [995, 996], {}, "08:00-16:30"),
        (range(480, 990, 5), [995], {"exchange": "XLON"}, "08:00-16:30"),
        (range(540, 930, 15), [930], {"exchange": "XKRX"}, "09:00-15:30"),
        ([*range(571, 691), *range(781, 901)], [565], {}, "09:30-11:30,13:00-15:00"),
    ],
    ids=["Taipei", "Seoul", "at a random time", "London", "long bars", "opening"],
)
def test_an_auction_joins_the_bar_beside_it(minutes, auctions, options, hours):
    bars = walk(sorted([*minutes, *auctions]), 4)
    is_auction = (bars["datetime"].dt.hour * 60 + bars["datetime"].dt.minute).isin(auctions)
    bars = scaled(is_auction, 10, ["volume"], bars)
    prepared = made(bars, **options)
    assert prepared.manifest["hours"] == hours and "auction" in str(prepared)
    day = bars[-len(bars) // 4 :]
    for volume in (table("p", "backtest", "A")["$volume0"][-len(minutes) :].to_numpy(), live(bars).values[-1, :, 4]):
        assert volume.sum() == day["volume"].sum()
        assert volume[-1 if auctions[0] > 600 else 0] > day["volume"][is_auction].sum()


def test_a_closing_auction_before_extended_hours_keeps_its_own_price():
    bars = walk(range(240, 1200, 5))
    minute = bars["datetime"].dt.hour * 60 + bars["datetime"].dt.minute
    bars["volume"] = np.select([minute == 960, minute.isin(NEW_YORK)], [500_000, bars["volume"]], 300)
    bars = scaled(minute == 960, 1.02, ["high", "close"], bars)
    assert made(bars).manifest["hours"] == "09:30-16:00"
    last = table("p", "backtest", "A").iloc[-1]
    assert last["$volume0"] == bars["volume"][minute == 955].iloc[-1] + 500_000
    assert last["$close0"] == np.float32(bars["open"][minute == 960].iloc[-1])


@pytest.mark.parametrize(
    ("minutes", "options"),
    [
        (range(480, 1080, 5), {}),
        (range(570, 961, 5), {}),
        (range(570, 961, 10), {}),
        (range(570, 961, 30), {"exchange": "XNYS"}),
    ],
    ids=["padded", "cut after the auction", "ten minutes", "half an hour"],
)
def test_an_after_hours_price_is_never_the_close(minutes, options):
    bars = walk(minutes)
    minute = bars["datetime"].dt.hour * 60 + bars["datetime"].dt.minute
    bars.loc[~minute.between(570, 960) | ((minute == 960) & (bars["datetime"].dt.day == 16)), "volume"] = 0
    bars = scaled(minute == 960, 1.02, ["high", "close"], bars)
    assert made(bars, **options).manifest["hours"] == "09:30-16:00"
    stored = table("p", "backtest", "A")["$close0"]
    assert stored.iloc[-1] == np.float32(bars["open"][minute == 960].iloc[-1])
    without_auction = stored.loc["2024-01-16"]
    assert without_auction.iloc[-1] == np.float32(bars.set_index("datetime")["close"][without_auction.index[-1]])


def test_one_evenings_news_is_no_auction():
    news = walk([980], days=1, first="2024-01-17").assign(volume=1_000_000)
    assert data(pd.concat([BARS, news])) == data(BARS)


def test_bars_past_hours_that_the_user_chose_are_no_auction():
    made(BARS, hours="09:30-15:55")
    assert table("p", "backtest", "A")["$volume0"].iloc[-1] == BARS["volume"].iloc[-2]


@pytest.mark.parametrize("size", [1, 15, 30])
def test_hong_kongs_last_morning_bar(size):
    bars = walk([*range(570 + size, 721, size), *range(780 + size, 961, size)], 4)
    late = bars.assign(datetime=bars["datetime"] + pd.to_timedelta(1 * (bars["datetime"].dt.hour == 12), "h"))
    assert data(bars) == data(late)
    assert live(late).values[-1, :, 4].tolist() == bars["volume"][-len(bars) // 4 :].tolist()


def test_days_past_the_calendars_end():
    end = type(exchange_calendars.get_calendar("XSHG")).bound_max()
    for first in (end - pd.Timedelta(days=7), end + pd.Timedelta(days=100)):
        bars = walk([*range(570, 690, 15), *range(780, 900, 15)], 12, first)
        prepared = made(bars, exchange="XSHG")
        assert not [day for day in prepared.left_out["date"][1:] if day > end.date()]
        assert f"has ended on {end.date()}" in str(prepared) and "pip install" in str(prepared)
        assert "has ended" in live(bars).warnings[0]


@pytest.mark.parametrize(
    ("home", "clock"),
    [("America/New_York", "Europe/Warsaw"), ("Europe/Berlin", "America/New_York")],
)
def test_the_week_between_two_clock_changes(home, clock):
    bars = pd.concat([walk(days=40, first="2023-10-02"), walk(days=40, first="2023-10-02", symbol="THIN")[::29]])
    bars["datetime"] = bars["datetime"].dt.tz_localize(home).dt.tz_convert(clock).dt.tz_localize(None)
    left_out = made(bars).left_out.query("reason.str.contains('daylight saving')", engine="python")
    week = list(pd.bdate_range("2023-10-30", "2023-11-03").date)
    assert left_out["date"].tolist() == week * 2
    assert not reasons(made(bars[bars["symbol"] == "A"], source_timezone=clock, timezone=home))


def an_hour_early(first, last):
    bars = walk(range(600, 1080, 15), days=45, first="2024-02-01")
    is_early = bars["datetime"].dt.strftime("%m-%d").between(first, last)
    return bars.assign(datetime=bars["datetime"] - pd.to_timedelta(1 * is_early, "h"))


def test_no_change_of_clocks_is_guessed_against_what_is_stated():
    bars = an_hour_early("03-11", "03-29")
    assert sum("daylight saving" in reason for reason in reasons(made(bars, hours="10:00-18:00")).values()) == 15
    assert not reasons(made(bars, hours="10:00-18:00", timezone="Europe/Moscow"))
    with_offset = bars.assign(datetime=bars["datetime"].dt.tz_localize("Europe/Moscow"))
    assert not reasons(made(with_offset, hours="10:00-18:00"))
    assert not reasons(made(an_hour_early("02-12", "02-16")))  # No clock changes in February.


def test_one_days_news_in_the_evening_is_no_change_of_clocks():
    bars = walk(range(600, 1320, 10), days=30, first="2024-03-04")
    bars.loc[bars["datetime"].dt.hour >= 18, "volume"] //= 10
    bars.loc[bars["datetime"].between("2024-03-19 16:00", "2024-03-19 19:00"), "volume"] = 4_000_000
    assert not reasons(made(bars, hours="10:00-18:00"))


@pytest.mark.parametrize(("size", "present", "merged"), [(15, 0.6, 1), (5, 0.15, 1), (15, 0.6, 10)])
def test_a_thin_symbol_with_longer_bars(size, present, merged):
    thin = walk(range(570, 960, size), symbol="B")
    bars = pd.concat([walk(range(570, 960)), thin[np.random.RandomState(0).rand(len(thin)) < present]])
    prepared = made(bars, bar_size=merged)
    assert prepared.manifest["symbols"] == ["A"] and f"its bars are {size} minutes long" in str(prepared)


def trades():
    random = np.random.RandomState(0)
    seconds = np.sort(random.randint(34_200, 35_400, (5, 1500)))
    times = pd.bdate_range("2024-01-10", periods=5).to_numpy()[:, None] + seconds.astype("m8[s]")
    prices = 50 + random.randint(0, 3, times.size) / 100
    return pd.DataFrame({"symbol": "A", "time": times.ravel(), "price": prices, "size": 100})


def test_single_trades_are_merged():
    rows = trades()
    minutes = rows.groupby(rows["time"].dt.floor("min"))
    bars = minutes["price"].ohlc().assign(volume=minutes["size"].sum(), symbol="A")
    with pytest.raises(ValueError, match=r"single trades.*--bar-size 1"):
        made(rows)
    expected = data(bars)
    assert live(rows).values[-1, :, 4].tolist() == bars["volume"][-20:].tolist()
    assert data(rows[::-1], bar_size=1) == expected
    assert data([save(rows[:5000], "a.csv"), save(rows[3000:], "b.csv")], bar_size=1) == expected
    assert data(running(rows, rows["time"].dt.date, ["size"]), bar_size=1) == expected
    by_minute = rows.assign(time=rows["time"].dt.floor("min"))
    with pytest.raises(ValueError, match="--volume-kind trade"):
        made(by_minute, bar_size=1)
    assert data(by_minute, bar_size=1, volume_kind="trade") == expected
