"""What a live call has not seen is a forecast, and what it read of the project stays as it was."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.execution import ShareActionInterpreter, load, prepare, train

OPEN, DAY, YESTERDAY = 570, "2024-04-26", "2024-04-25"
ORDER = {"symbol": "AAA", "amount": 20_000, "direction": "buy"}
pytestmark = [pytest.mark.one_stack, pytest.mark.filterwarnings("ignore:There are no bars of AAA from ..:")]


def market(days):
    """Five-minute bars whose volume is U-shaped, and stays high or low for a while. The 40th day is DAY."""
    random = np.random.RandomState(0)
    times = pd.bdate_range("2024-03-04", periods=days).to_numpy()[:, None] + (OPEN + 5 * np.arange(78)).astype("m8[m]")
    level = random.normal(0, 0.2, times.shape)
    for bar in range(1, 78):
        level[:, bar] += 0.9 * level[:, bar - 1]
    volume = 1e5 * (1 + 5 * np.linspace(-1, 1, 78) ** 4) * np.exp(level)
    close = 50 * np.exp(random.normal(0, 0.001, times.size).cumsum())
    return pd.DataFrame({"symbol": "AAA", "datetime": times.ravel(), "close": close, "volume": volume.ravel().round()})


ALL_BARS = market(100)
BARS = ALL_BARS[: 40 * 78]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    path = prepare(BARS, out=tmp_path_factory.mktemp("live") / "project").path
    changes = {"trainer.floor": False, "trainer.max_epoch": 1, "trainer.episode_per_collect": 8192}
    train(path, "direct", changes=changes, name="trial")
    return path


@pytest.fixture(scope="module")
def policy(project):
    return load(project)


def between(first, stop, bars=BARS):
    return bars[(bars["datetime"] >= first) & (bars["datetime"] < stop)]


def before(stop, bars=BARS):
    return between("2024-01-01", stop, bars)


def by_step(schedule):
    return schedule["amount"].groupby(schedule.index.floor("30min")).sum()


def traded_live(policy, steps, minutes_late, bars=BARS, **order):
    amounts = []
    for now in steps:
        arrived = before(now - pd.Timedelta(minutes_late, "min"), bars)
        amounts.append(policy.next_amount(arrived, **ORDER, filled=sum(amounts), now=now, **order))
    return np.array(amounts)


def test_a_late_bar_is_not_one_without_trades(policy):
    planned = by_step(policy.schedule(BARS, date=DAY, **ORDER))

    def moved(**order):
        return abs(traded_live(policy, planned.index, 5, **order) - planned).sum() / 2 / ORDER["amount"]

    assert moved() < 0.05 < moved(did_not_trade=True)


def test_a_thinly_traded_stocks_late_bar_is_a_forecast_too(policy):
    thin = before(f"{DAY} 10:55", BARS[BARS.index % 7 != 3])
    order = {**ORDER, "filled": 4000, "now": f"{DAY} 11:00"}
    assert policy.next_amount(thin, **order) > 1.1 * policy.next_amount(thin, **order, did_not_trade=True)


@pytest.mark.parametrize("did_not_trade", [False, True])
@pytest.mark.parametrize(("now", "start"), [("10:00", "10:10"), ("09:30", "09:40"), ("13:00", "13:20")])
def test_bars_before_a_window_opens_are_not_ones_without_trades(policy, now, start, did_not_trade):
    planned = by_step(policy.schedule(BARS, date=DAY, **ORDER, start=start)).iloc[0]
    wanted = policy.next_amount(BARS, **ORDER, start=start, now=f"{DAY} {now}", did_not_trade=did_not_trade)
    assert wanted == pytest.approx(planned, rel=0.3)


def test_a_bar_of_which_a_part_has_arrived_gets_a_forecast_for_the_rest(project):
    policy, recent = load(project, bar_size=5), between(YESTERDAY, f"{DAY} 11:00")
    minutes = pd.concat(
        recent.assign(datetime=recent["datetime"] + pd.Timedelta(n, "min"), volume=recent["volume"] / 5)
        for n in range(5)
    )
    order = {**ORDER, "filled": 4000, "now": f"{DAY} 11:00"}
    whole, late = policy.next_amount(minutes, **order), before(f"{DAY} 10:56", minutes)
    errors = [abs(policy.next_amount(late, **order, did_not_trade=word) - whole) for word in (False, True)]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (f"{DAY} 10:25", f"{DAY} 10:25"),
        (f"{DAY} 10:25", f"{DAY} 10:30"),
        (f"{DAY} 10:25", f"{DAY} 15:55"),
        (f"{YESTERDAY} 15:55", f"{DAY} 15:55"),
    ],
)
def test_a_schedule_knows_of_a_jump_what_a_live_call_does(policy, first, last):
    is_higher = BARS["datetime"].between(first, last)
    jumped = BARS.assign(close=BARS["close"] * (1 + 0.1 * is_higher))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "AAA at")
        planned = by_step(policy.schedule(jumped, date=DAY, **ORDER))
        assert traded_live(policy, planned.index, 0, jumped) == pytest.approx(planned.to_numpy(), abs=1e-6)


@pytest.mark.parametrize(("asked", "expected"), [(-500.0, 0), (1e9, 15_000), (np.nan, None)])
def test_an_amount_lies_between_nothing_and_what_is_left(project, monkeypatch, asked, expected):
    monkeypatch.setattr(ShareActionInterpreter, "interpret", lambda self, state, action: asked)
    order = {**ORDER, "filled": 5000, "now": f"{DAY} 11:00"}
    if expected is None:
        with pytest.raises(ValueError, match="asks for NaN shares"):
            load(project).next_amount(BARS, **order)
    else:
        assert load(project).next_amount(BARS, **order) == expected


def test_a_loaded_policy_does_not_need_its_project(project):
    folder, recent = Path(shutil.copytree(project, "p")), between(YESTERDAY, "2024-04-27")
    expected = load(project).schedule(recent, date=DAY, **ORDER)
    policy = load(folder)
    folder.rename("archived")
    pd.testing.assert_frame_equal(policy.schedule(recent, date=DAY, **ORDER), expected)
    prepare(BARS.assign(volume=BARS["volume"].to_numpy()[::-1]), out=folder)
    assert policy.next_amount(recent, **ORDER, now=f"{DAY} 09:30") == pytest.approx(by_step(expected).iloc[0])
    Path("archived/data/pickle/backtest/AAA.pkl").unlink()
    with pytest.raises(ValueError, match=r"AAA\.pkl is missing"):
        load("archived")


def test_days_that_are_missing_since_the_project_are_named(project, policy):
    order = {**ORDER, "now": "2024-07-19 10:30"}
    with pytest.warns(UserWarning, match="no bars of AAA from 2024-04-29 to 2024-07-17"):
        policy.next_amount(between("2024-07-18", "2025", ALL_BARS), **order)
    with pytest.warns(UserWarning, match="no bars of AAA from 2024-06-03 to 2024-07-17"):
        policy.next_amount([before("2024-06-01", ALL_BARS), between("2024-07-18", "2025", ALL_BARS)], **order)
    with pytest.warns(UserWarning, match="NEW is known from only 1 day"):
        new = between("2024-07-18", "2025", ALL_BARS).assign(symbol="NEW")
        load(project, new_symbols=True).next_amount(new, **{**order, "symbol": "NEW"})
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        policy.next_amount(between("2024-04-29", "2025", ALL_BARS), **order)
        policy.next_amount(between("2024-07-18", "2025", ALL_BARS), **order, did_not_trade=("2024-04-29", "2024-07-17"))


def test_a_live_call_guesses_no_change_of_clocks(policy):
    """Europe's clocks have changed on Monday, and America's have not. That evening's news stays outside the hours."""
    bars = between("2024-07-01", "2024-10-29 11:00", market(175)).copy()
    is_first_hour = bars["datetime"].between("2024-10-28 09:30", "2024-10-28 10:25")
    evening = bars[is_first_hour].assign(datetime=lambda bars: bars["datetime"] + pd.Timedelta(390, "min"))
    bars.loc[is_first_hour, "volume"] = 100
    order = {**ORDER, "filled": 4000, "now": "2024-10-29 11:00"}
    assert policy.next_amount([bars, evening], **order) == policy.next_amount(bars, **order)


def test_a_day_that_has_not_begun_gets_a_forecast(policy):
    known = before(DAY)
    plan = policy.schedule(known, date=DAY, **ORDER)
    assert plan["forecast"].all() and (plan["price"] == np.float32(known["close"].iloc[-1])).all()
    assert list(plan.index) == list(BARS["datetime"][-78:])
    assert plan["amount"].sum() == pytest.approx(ORDER["amount"])
    assert plan["volume"].to_numpy() == pytest.approx(1e5 * (1 + 5 * np.linspace(-1, 1, 78) ** 4), rel=0.35)
    assert by_step(plan).iloc[0] == pytest.approx(policy.next_amount(known, **ORDER, now=f"{DAY} 09:00"))
    replays = [policy.schedule(BARS, date=day, **ORDER) for day in pd.bdate_range(end=DAY, periods=10)]
    costs = [np.average(each["cost_bp"], weights=each["amount"]) for each in replays]
    assert plan.attrs["expected_cost_bp"] == pytest.approx(np.mean(costs), rel=0.1)


def test_a_forecast_is_for_a_trading_day_soon_after_the_bars(policy):
    with pytest.warns(UserWarning, match="no usable bars of AAA on 2024-04-29"):
        plan = policy.schedule(BARS, date="2024-04-30", **ORDER, start="10:10", end="12:00")
    assert (str(plan.index[0]), len(plan)) == ("2024-04-30 10:10:00", 22)
    with pytest.raises(ValueError, match="2024-04-27 is not a day on which"):
        policy.schedule(BARS, date="2024-04-27", **ORDER)
    with pytest.raises(ValueError, match="Too little history"):
        policy.schedule(BARS, date="2025-04-29", **ORDER)


def test_a_call_may_give_its_symbols_lot_size(policy):
    for lot_size in (100, 500):
        fills = policy.schedule(BARS, date=DAY, **ORDER, lot_size=lot_size)
        assert not (fills["amount"] % lot_size).any()
        planned = by_step(fills)
        assert traded_live(policy, planned.index, 0, lot_size=lot_size).tolist() == planned.tolist()
    with pytest.raises(ValueError, match=r"lot_size is 0\.5"):
        policy.schedule(BARS, date=DAY, **ORDER, lot_size=0.5)


def test_a_live_call_takes_its_symbols_lot_size_from_the_config(project):
    folder = shutil.copytree(project, "p")
    changes = {"trainer.floor": False, "trainer.max_epoch": 1, "simulator.lot_size": {"AAA": 100, "default": 700}}
    train(folder, "direct", changes=changes, name="lots")
    policy, order = load(folder, "lots", new_symbols=True), {**ORDER, "now": f"{DAY} 09:30"}
    for symbol, lot_size in (("AAA", 100), ("NEW", 700)):
        bars, order["symbol"] = BARS.assign(symbol=symbol), symbol
        amount = policy.next_amount(bars, **order)
        assert amount > 0 and amount % lot_size == 0
        assert amount == policy.next_amount(bars, **order, lot_size=lot_size)
