"""Which hours and days are traded, from an exchange's calendar or from the bars."""

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.execution import prepare
from tests.execution.project.bars import NIGHT_HOURS, contents, futures, make_bars, orders, table

pytestmark = pytest.mark.each_numpy

REGULAR, EXTENDED = range(570, 960, 5), range(240, 1200, 5)


def data(bars, out="p", **options):
    return contents(prepare(bars, out=out, overwrite=True, **options).path / "data")


def minute(bars):
    return bars["datetime"].dt.hour * 60 + bars["datetime"].dt.minute


def in_utc(bars):
    return bars.assign(datetime=bars["datetime"].dt.tz_localize("America/New_York").dt.tz_convert(None))


def order_days(project="p"):
    return set(pd.concat(orders(project, split) for split in ("train", "valid", "test"))["date"].dt.strftime("%m-%d"))


def reasons(prepared):
    return {f"{row.date:%m-%d}": row.reason for row in prepared.left_out.itertuples()}


def test_an_exchanges_hours_holidays_and_short_days():
    bars = make_bars(["A"], 9, EXTENDED, first="2024-06-28")
    bars.loc[~minute(bars).isin(REGULAR), "volume"] //= 20
    prepared = prepare(in_utc(bars[bars["datetime"].dt.day != 9]), out="p", exchange="xnys", source_timezone="UTC")
    assert prepared.manifest["hours"] == "09:30-16:00"
    assert order_days() == {"07-01", "07-02", "07-05", "07-08", "07-10"}
    assert reasons(prepared)["07-03"] == "a short day on XNYS, 09:30-13:00"
    assert reasons(prepared)["07-04"] == "not a trading day in the calendar of XNYS"
    assert "1 day when XNYS was open: 2024-07-09" in str(prepared)
    friday = bars[minute(bars).isin(REGULAR)].set_index("datetime").loc["2024-07-05"]
    assert table("p", "backtest", "A").loc["2024-07-05", "$volume0"].tolist() == friday["volume"].tolist()
    assert not table("p", "feature", "A").loc["2024-07-05", "$volume_1"][42:].any()


def test_an_exchanges_break_and_end_stamps():
    bars = make_bars(["A"], 5, [*range(575, 691, 5), *range(785, 901, 5)])
    assert data(bars, exchange="XSHG") == data(bars)


def test_hourly_bars_on_an_exchange():
    assert prepare(make_bars(["A"], 8, range(570, 960, 60)), out="p", exchange="XNYS").manifest["bars_per_day"] == 7
    with pytest.raises(ValueError, match="do not line up with XNYS's hours, 09:30-16:00"):
        data(make_bars(["A"], 8, range(540, 960, 60)), exchange="XNYS")


TOKYO_AFTERNOON = range(750, 925, 5)


@pytest.mark.parametrize("options", [{}, {"exchange": "XTKS"}])
@pytest.mark.parametrize(
    "minutes",
    [
        [*range(540, 691, 5), *TOKYO_AFTERNOON],
        [*range(545, 691, 5), *TOKYO_AFTERNOON],
        [*range(545, 691, 5), *TOKYO_AFTERNOON, 930],
        [*range(540, 690, 5), *TOKYO_AFTERNOON, 930],
        [*range(545, 690, 5), *TOKYO_AFTERNOON],
    ],
    ids=["a rare first bar", "no first bar", "a closing auction", "no bar at the morning's close", "neither"],
)
def test_stamps_that_the_sessions_do_not_settle(minutes, options):
    bars = make_bars(["A"], 9, minutes, first="2025-06-02")
    bars = bars[(minute(bars) != 540) | (bars["datetime"].dt.day % 3 == 0)]
    with pytest.raises(ValueError, match="Pass --stamp start or --stamp end"):
        data(bars, **options)
    data(bars, stamp="start", **options)
    given = bars.set_index("datetime")["close"]
    assert table("p", "backtest", "A").loc["2025-06-03 13:00", "$close0"] == given["2025-06-03 13:00"]


@pytest.mark.parametrize(
    ("minutes", "options"),
    [
        (range(570, 961, 15), {}),
        (range(555, 931, 15), {"exchange": "XBOM"}),
        (range(600, 961, 30), {"exchange": "XASX"}),
    ],
)
def test_long_start_stamped_bars_with_one_at_the_close(minutes, options):
    bars = make_bars(["A"], 5, minutes, first="2025-06-02")
    assert data(bars, **options) == data(bars, stamp="start", **options)


def test_long_bars_with_unknown_hours_need_their_stamp():
    bars = make_bars(["A"], 5, range(600, 960, 30))
    with pytest.raises(ValueError, match=r"10:00-16:00.*09:30-15:30.*--stamp"):
        data(bars)
    assert data(bars, hours="10:00-16:00") == data(bars, stamp="start")


@pytest.mark.parametrize("minutes", [range(555, 931), range(570, 961, 5)], ids=["Mumbai", "New York"])
def test_bars_at_both_the_opening_and_the_close(minutes):
    bars = make_bars(["A"], 5, minutes)
    assert prepare(bars, out="q").manifest["stamp"] == "start"
    bars.loc[minute(bars) == minutes[0], ["open", "high", "low"]] = bars["close"]
    with pytest.raises(ValueError, match="--stamp"):  # One price may be an opening auction's.
        data(bars)


@pytest.mark.parametrize(("hours", "minutes"), [(3, REGULAR), (-1, REGULAR), (3, EXTENDED)])
def test_bars_that_are_hours_off(hours, minutes):
    bars = make_bars(["A", "B", "C"], 5, minutes)
    bars.loc[~minute(bars).isin(REGULAR), "volume"] //= 20
    bars.loc[bars["symbol"] == "C", "datetime"] += pd.Timedelta(hours=hours)
    cause = f"C trades {abs(hours)} h {'later' if hours > 0 else 'earlier'} than XNYS's hours, 09:30-16:00"
    with pytest.raises(ValueError, match=f"{cause}.*--source-timezone"):
        data(bars, exchange="XNYS")
    chosen = prepare(bars, out="q", exchange="XNYS", hours="09:30-16:00")
    assert chosen.manifest["symbols"] == ["A", "B", "C"] and f"C trades {abs(hours)} h" in str(chosen)


def test_a_symbol_that_is_hours_off_from_the_others():
    bars = make_bars(["A", "B", "C"], 5, REGULAR)
    bars.loc[bars["symbol"] == "C", "datetime"] += pd.Timedelta(hours=3)
    with pytest.raises(ValueError, match="C trades 3 h later than the hours 09:30-16:00"):
        data(bars)


def test_the_clock_of_unmarked_times():
    bars = make_bars(["A"], 8, REGULAR, first="2024-03-05")
    assert data(in_utc(bars), source_timezone="UTC", timezone="America/New_York") == data(bars)
    for options in ({}, {"max_missing": 0.2}, {"timezone": "America/New_York"}, {"exchange": "XNYS"}):
        with pytest.raises(ValueError, match=r"daylight saving.*--source-timezone"):
            data(in_utc(bars), **options)
    with pytest.raises(ValueError, match=r"outside XNYS's hours.*--source-timezone"):
        data(in_utc(make_bars(["A"], 5, REGULAR)), exchange="XNYS")
    assert "were not converted" in str(prepare(bars, out="q", timezone="America/New_York"))


@pytest.mark.parametrize(
    ("share", "present", "word"), [(0.01, 1, "extended hours"), (0.01, 0.45, "extended hours"), (0, 1, "padd")]
)
def test_extended_hours_and_padding_are_left_out(share, present, word):
    bars = make_bars(["A"], 10, EXTENDED)
    regular = minute(bars).isin(REGULAR)
    bars["volume"] = bars["volume"].where(regular, bars["volume"] * share)
    prepared = prepare(bars[regular | (np.random.RandomState(0).rand(len(bars)) < present)], out="q")
    assert word in str(prepared)
    assert contents("q/data") == data(bars[regular])


def test_quiet_hours_of_a_market_that_never_closes_stay():
    bars = make_bars(["A"], 5, range(0, 1440, 30))
    bars.loc[minute(bars) < 420, "volume"] //= 50
    assert prepare(bars, out="p").manifest["hours"] == "00:00-24:00"


@pytest.mark.parametrize("dated_by_trading_day", [False, True])
@pytest.mark.parametrize("hours", [NIGHT_HOURS, "21:00-23:00,09:00-11:30,13:30-15:00", "18:00-17:00"])
def test_a_night_belongs_to_its_trading_day(hours, dated_by_trading_day):
    bars, owner = futures(hours)
    if dated_by_trading_day:
        bars["datetime"] = owner + (bars["datetime"] - bars["datetime"].dt.normalize())
    prepared = prepare(bars, out="q")
    assert prepared.manifest["hours"] == hours and "night session" in str(prepared)
    quotes = table("q", "backtest", "AU")
    assert quotes["$volume0"].tolist() == bars["volume"][owner > owner[0]].tolist()
    assert quotes.index.normalize().tolist() == owner[owner > owner[0]].tolist()
    assert data(bars, hours=hours) == contents("q/data")


def test_a_short_or_halted_day_does_not_take_the_next_with_it():
    bars = make_bars(["A"], 10, REGULAR, first="2024-07-08")
    day = bars["datetime"].dt.day
    gone = ((day == 10) & (minute(bars) >= 780)) | ((day == 15) & minute(bars).between(660, 800)) | (day == 17)
    prepared = prepare(bars[~gone], out="p")
    assert order_days() == {"07-09", "07-11", "07-12", "07-16", "07-18", "07-19"}
    assert reasons(prepared)["07-10"] == "a short day, with trades only in 09:30-13:00"
    assert reasons(prepared)["07-15"] == "only 49 of 78 bars"


@pytest.mark.parametrize("present", [0.9, 0.5, 0.15])
def test_a_thin_stock_keeps_its_days(present):
    bars = make_bars(["A"], 40, REGULAR)
    thin = bars[(np.random.RandomState(0).rand(len(bars)) < present) | minute(bars).isin([570, 955])]
    assert prepare(thin, out="p").manifest["hours"] == "09:30-16:00"
    assert len(order_days()) == 39
    assert table("p", "backtest", "A")["$volume0"].sum() == pytest.approx(thin["volume"][thin.index >= 78].sum())


def test_max_missing_sets_a_limit_of_its_own():
    bars = make_bars(["A"], 8, REGULAR).drop(index=[200, 210, 220])
    assert reasons(prepare(bars, out="p", max_missing=0.03))["01-12"] == "only 75 of 78 bars"


def test_longer_bars_are_not_taken_for_thin_trading():
    bars = pd.concat([make_bars(["A"], 5, REGULAR), make_bars(["B"], 5, range(570, 960, 15))])
    prepared = prepare(bars, out="p")
    assert prepared.manifest["symbols"] == ["A"] and "its bars are 15 minutes long" in str(prepared)
    assert prepare(bars, out="q", bar_size=15).manifest["symbols"] == ["A", "B"]


@pytest.mark.parametrize("size", [1, 5])
def test_tongdaxins_last_morning_bar(size):
    bars = make_bars(["A"], 5, [*range(570 + size, 691, size), *range(780 + size, 901, size)])
    late = bars["datetime"] + pd.to_timedelta(90 * (minute(bars) == 690), "min")
    assert data(bars.assign(datetime=late)) == data(bars)


def test_a_bar_at_13_00_that_opens_the_afternoon_stays_there():
    bars = make_bars(["A"], 5, [*range(571, 690), *range(780, 901)])
    data(bars[(minute(bars) != 781) | (bars["datetime"].dt.day == 10)])
    assert table("p", "backtest", "A").loc["2024-01-11 13:00", "$volume0"] == bars["volume"][240 + 119]
