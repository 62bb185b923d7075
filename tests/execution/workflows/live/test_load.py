"""A loaded policy gives the report's figures, and sees nothing of the future."""

import ast
import gc
import os
import random
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import qlib
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from qlib.backtest import backtest
from qlib.backtest.decision import OrderDir
from qlib.contrib.strategy.rule_strategy import FileOrderStrategy
from qlib.rl.data.integration import init_qlib

from benchmarks.random_walk import random_walk
from examples import live_loop
from qlib_rl_compat.execution import evaluate, load, prepare, report, train
from tests.execution.project.bars import NIGHT_HOURS, edit, futures, make_bars, save, shorten
from tests.execution.workflows.policies import lively_project, reported

BARS = random_walk(3, symbols=2, days=14)
LAST_DAY = BARS["datetime"].max().normalize()
ORDER = {"symbol": "S1", "amount": 40_000, "direction": "buy"}
pytestmark = [pytest.mark.one_stack, pytest.mark.filterwarnings("error:The time is within a step")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return lively_project(BARS, tmp_path_factory.mktemp("load") / "project")


@pytest.fixture(scope="module")
def policy(project):
    return load(project)


def before(time, bars=BARS):
    return bars[bars["datetime"] < time]


def by_step(schedule, bars_per_step=6):
    return schedule["amount"].groupby(np.arange(len(schedule)) // bars_per_step).sum().to_numpy()


def assert_schedules_agree(policy, bars, rows):
    for row in rows.to_dict("records"):
        order = {name: row[name] for name in ("symbol", "date", "amount", "direction", "start", "end")}
        found = policy.schedule(bars, **order)
        paid = np.average(found["price"], weights=found["amount"])
        pa = (paid / found["price"].mean() - 1) * (-1e4 if row["direction"] == "buy" else 1e4)
        figures = pa, found["amount"].sum() / row["amount"], np.average(found["cost_bp"], weights=found["amount"])
        assert figures == pytest.approx((row["pa"], row["ffr"], row["cost_bp"]), abs=1e-8)
        assert (found.index[0].strftime("%H:%M"), list(found)) == (
            row["start"],
            ["amount", "price", "volume", "cost_bp"],
        )


def assert_amounts_agree(policy, bars, rows, times=lambda bars: bars["datetime"], is_thin=False):
    """Each call is the order's first, or follows the one before."""
    for number, row in enumerate(rows.to_dict("records")):
        order = {name: row[name] for name in ("symbol", "amount", "direction", "start", "end")}
        fills = policy.schedule(bars, date=row["date"], **order)["amount"]
        starts = fills.index[:: policy.step // policy.bar_size]
        for start, end in list(zip(starts, [*starts[1:], pd.Timestamp.max]))[:: (-1) ** number]:
            is_given = is_thin or start == starts[0]
            known = {"filled": fills[fills.index < start].sum(), "now": start if is_given else None}
            known["did_not_trade"] = is_thin
            wanted = policy.next_amount(bars[times(bars) < start], **order, **known)
            assert wanted == pytest.approx(fills[(fills.index >= start) & (fills.index < end)].sum(), abs=1e-6)


def test_the_policy_of_these_tests_reacts(project):
    schedules = reported(project).filter(like="step_")
    assert len(schedules.drop_duplicates()) > len(schedules) / 2


@pytest.mark.core
def test_schedule_and_next_amount_agree_with_the_report(project, policy):
    rows = reported(project)
    assert_schedules_agree(policy, BARS, rows[:4])
    assert_amounts_agree(policy, BARS, rows[:4])


def test_a_few_days_of_bars_give_the_same_costs(project, policy):
    recent = BARS[BARS["datetime"] > LAST_DAY - pd.offsets.BDay()]
    assert_schedules_agree(policy, recent, reported(project)[-2:])


SHAPES = {
    "file": lambda bars: save(bars),
    "text": lambda bars: bars.astype(str),
    "qlib's": lambda bars: bars.rename(columns={"symbol": "instrument"}).set_index(["instrument", "datetime"]),
    "one symbol": lambda bars: bars[bars["symbol"] == "S1"].drop(columns="symbol").set_index("datetime"),
    "shuffled": lambda bars: bars.sample(frac=1, random_state=0).rename(columns=str.upper),
    "two columns": lambda bars: bars.assign(date=bars["datetime"].dt.date, time=bars.pop("datetime").dt.time),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_bars_of_any_shape_give_the_same_amount(project, policy, shape):
    bars = before(LAST_DAY + pd.Timedelta("10:30:00"))
    old = bars.assign(datetime=bars["datetime"] - pd.Timedelta(70, "D"))
    expected = policy.next_amount(pd.concat([old, bars]), **ORDER, filled=9000)
    assert load(project).next_amount(SHAPES[shape](pd.concat([old, bars])), **ORDER, filled=9000) == expected > 0


@pytest.mark.filterwarnings("ignore:S1 at")  # of mended ticks
@given(st.integers(0, 7), st.integers(0, 2**31), st.sampled_from(["buy", "sell"]))
def test_later_bars_move_no_earlier_decision(policy, step, seed, direction):
    order = {**ORDER, "direction": direction, "date": LAST_DAY - pd.offsets.BDay()}
    usual = policy.schedule(BARS, **order)
    now, changed, draws = usual.index[6 * step], BARS.copy(), np.random.RandomState(seed)
    later = changed["datetime"] >= now
    changed.loc[later, ["open", "high", "low", "close"]] *= draws.lognormal(0, 0.03, (later.sum(), 1))
    changed.loc[later, "volume"] *= draws.randint(1, 9, later.sum())
    other = policy.schedule(changed, **order)
    pd.testing.assert_frame_equal(usual[: 6 * step], other[: 6 * step], check_exact=True)
    assert by_step(usual)[step] == by_step(other)[step]  # decided before its bars
    del order["date"]
    wanted = policy.next_amount(changed, **order, filled=usual["amount"][: 6 * step].sum(), now=now)
    assert wanted == pytest.approx(by_step(usual)[step], abs=1e-6)


def test_an_answer_does_not_depend_on_earlier_calls(project, policy):
    now, answers = LAST_DAY + pd.Timedelta("14:00:00"), set()
    for seed in range(6):
        bars = before(now).copy()
        bars.loc[bars["datetime"] > LAST_DAY, "close"] *= np.random.RandomState(seed).lognormal(0, 0.02, 72)
        policy.next_amount(before(LAST_DAY + pd.Timedelta("11:00:00")), **ORDER, filled=100)
        answers.add(answer := policy.next_amount(bars, **ORDER, filled=10_000))
        assert answer == load(project).next_amount(bars, **ORDER, filled=10_000)
    assert len(answers) > 1


def test_what_is_left_bounds_the_amount(policy):
    def wanted(time, filled, **more):
        return policy.next_amount(before(LAST_DAY + pd.Timedelta(time)), **ORDER, filled=filled, **more)

    assert 0 < wanted("10:30:00", 39_990) <= 10
    assert wanted("14:30:00", 1000) == 39_000
    assert wanted("10:30:00", 40_000) == wanted("16:00:00", 40_000) == wanted("11:00:00", 0, end="10:30") == 0
    assert wanted("12:00:00", 5000) == wanted("12:00:00", 5000, now=LAST_DAY + pd.Timedelta("13:00:00"))
    with pytest.warns(UserWarning, match="within a step, at 10:10"):
        wanted("10:10:00", 0)


def test_nothing_is_asked_for_outside_the_window(policy):
    def wanted(time, **more):
        return policy.next_amount(BARS, **ORDER, now=LAST_DAY + pd.Timedelta(time), **more)

    assert wanted("10:00:00", start="14:00") == wanted("08:00:00", start="10:00") == wanted("15:00:00") == 0
    assert min(wanted("14:00:00", start="14:10"), wanted("14:10:00", start="14:10")) > 0
    assert wanted("14:30:01", filled=1000) == 39_000
    assert wanted("09:34:59") == wanted("08:00:00") > 0
    assert policy.next_amount(BARS, **ORDER, filled=10_000) == wanted("16:00:00") == 0
    with pytest.raises(ValueError, match=r"that evening or the next morning. Pass it as now"):
        policy.next_amount(BARS, **ORDER)


def test_late_in_the_last_step_all_that_is_left_is_asked_for(policy):
    for time, end in (("14:45:00", None), ("14:59:59", None), ("10:40:00", "10:45")):
        now = LAST_DAY + pd.Timedelta(time)
        assert policy.next_amount(BARS, "S1", 40_000, "buy", 1000, None, end, now) == 39_000
    assert policy.next_amount(before(LAST_DAY + pd.Timedelta("14:50:00")), **ORDER) == 40_000


def test_now_in_any_zone_is_the_same_moment(project, policy):
    now, zone = LAST_DAY + pd.Timedelta("10:30:00"), "Asia/Shanghai"
    expected = policy.next_amount(BARS, **ORDER, filled=5000, now=now)
    zoned = BARS.assign(datetime=BARS["datetime"].dt.tz_localize(zone))
    in_utc = now.tz_localize(zone).tz_convert("UTC")
    for each, bars in ((policy, zoned), (policy, zoned.astype(str)), (load(project, timezone=zone), BARS)):
        for moment in (in_utc, in_utc.tz_convert("America/Chicago").to_pydatetime(), f"{in_utc:%Y-%m-%dT%H:%MZ}", now):
            assert each.next_amount(bars, **ORDER, filled=5000, now=moment) == expected
    with pytest.raises(ValueError, match=r"say their time zone.*timezone="):
        policy.next_amount(BARS, **ORDER, now=in_utc)
    for moment in ("2024-01-18 10:30 EST", "2024-01-18 10:30 UTC+8", "2024-01-18", 1705573800):
        with pytest.raises(ValueError, match="must be a date and a time"):
            policy.next_amount(zoned, **ORDER, now=moment)


def test_now_in_utc_after_the_clocks_changed(policy):
    bars = before("2024-01-13").assign(datetime=lambda bars: bars["datetime"] + pd.Timedelta(56, "D"))
    zoned = bars.assign(datetime=bars["datetime"].dt.tz_localize("America/New_York"))  # up to Friday, 8 March
    order = {**ORDER, "filled": 1, "now": "2024-03-11 18:30Z", "did_not_trade": True}
    assert policy.next_amount(zoned, **order) == 39_999  # 14:30 is the last step, and 13:30 is not
    with_offset = zoned.assign(datetime=pd.to_datetime(zoned["datetime"].astype(str)))  # -05:00 is no zone
    for unzoned in (zoned.astype(str), with_offset):
        with pytest.raises(ValueError, match="clocks may have changed"):
            policy.next_amount(unzoned, **order)


def test_a_file_that_is_named_for_another_symbol_is_not_read(policy):
    for symbol, bars in BARS.groupby("symbol"):
        save(bars.drop(columns="symbol"), f"bars/{symbol}_5min_2024.csv")
    files = sorted(Path("bars").iterdir())
    own = BARS[BARS["symbol"] == "S1"].drop(columns="symbol")
    save(own.assign(volume=7), "bars/NEW.csv")
    by_date = [save(own[:-20], "S1.csv"), save(own[-20:], "today.csv")]
    expected = policy.schedule(BARS, date=LAST_DAY, **ORDER)
    for source in ("bars", "bars/*.csv", files, by_date, save(own, "all.csv")):
        pd.testing.assert_frame_equal(policy.schedule(source, date=LAST_DAY, **ORDER), expected)
    Path("bars/S1_5min_2024.csv").unlink()
    with pytest.raises(ValueError, match="no bars for the symbol 'S1'"):
        policy.schedule("bars", date=LAST_DAY, **ORDER)
    with pytest.raises(ValueError, match="names, they are of S0"):
        policy.schedule("bars/S0_5min_2024.csv", date=LAST_DAY, **ORDER)


def without(first, stop):
    return BARS[(BARS["datetime"] < first) | (BARS["datetime"] >= stop)]


@pytest.mark.parametrize(
    ("first", "stop", "named"),
    [
        ("2024-01-17 10:00", "2024-01-18", "from 10:00 to 15:00 on 2024-01-17"),
        ("2024-01-17 14:45", "2024-01-18", "from 14:45 to 15:00 on 2024-01-17"),
        ("2024-01-17", "2024-01-18", "on 2024-01-17"),
        ("2024-01-18", "2024-01-19", "from 09:30 to 14:00 on 2024-01-18"),
        ("2024-01-18 13:45", "2024-01-19", "from 13:45 to 14:00 on 2024-01-18"),
        ("2024-01-18 10:00", "2024-01-18 11:15", "from 10:00 to 11:15 on 2024-01-18"),
    ],
)
def test_stale_bars_are_refused_unless_the_stock_did_not_trade(policy, first, stop, named):
    bars, order = without(first, stop), {**ORDER, "filled": 5000, "now": "2024-01-18 14:00"}
    with pytest.raises(ValueError, match=f"bars of S1 {named}.*did_not_trade=True"):
        policy.next_amount(bars, **order)
    assert 0 < policy.next_amount(bars, **order, did_not_trade=True) <= 35_000


@pytest.mark.parametrize(
    ("first", "stop"),
    [
        ("2024-01-17", "2024-01-18"),
        ("2024-01-17 10:00", "2024-01-18"),
        ("2024-01-18", "2024-01-18 11:00"),
        ("2024-01-18 10:00", "2024-01-18 11:15"),
    ],
)
def test_vouching_for_a_halt_leaves_the_check_for_a_dead_feed(policy, first, stop):
    bars, order = without(first, stop), {**ORDER, "filled": 5000, "now": "2024-01-18 14:00"}
    with pytest.raises(ValueError, match="did_not_trade") as refusal:
        policy.next_amount(bars, **order)
    periods = [ast.literal_eval(re.search(r"add (.*) to the list", str(refusal.value))[1])]
    expected = policy.next_amount(bars, **order, did_not_trade=True)
    assert policy.next_amount(bars, **order, did_not_trade=periods) == expected
    with pytest.raises(ValueError, match=r"^There are no bars of S1 from 13:45 to 14:00 on 2024-01-18\. Give"):
        policy.next_amount(before("2024-01-18 13:45", bars), **order, did_not_trade=periods)


@pytest.mark.parametrize(
    "periods", ["yes", "2024-01-18 10:00", ["2024-01-18 10:00", "2024-01-18 11:00"], ("2024-01-18", "2024-01-17")]
)
def test_a_period_without_trades_needs_a_start_and_an_end(policy, periods):
    with pytest.raises(ValueError, match="must be a date, or a start and an end"):
        policy.next_amount(BARS, **ORDER, now="2024-01-18 14:00", did_not_trade=periods)


def test_usual_gaps_are_not_stale(policy):
    thin = BARS[np.random.RandomState(0).rand(len(BARS)) > 0.5]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "There are no")
        for now in ("2024-01-15 09:30", "2024-01-17 10:00", "2024-01-17 14:00", "2024-01-18 11:00"):
            assert policy.next_amount(thin, **ORDER, now=now) > 0
        assert policy.next_amount(without("2024-01-18 10:00", "2024-01-18 10:15"), **ORDER, now="2024-01-18 11:00") > 0
    with pytest.warns(UserWarning, match="from 10:55 to 11:00"):
        policy.next_amount(before("2024-01-18 10:55"), **ORDER, now="2024-01-18 11:00")


def test_days_after_the_projects_count_as_in_a_schedule(policy):
    later = random_walk(9, symbols=2, days=24)
    fills = policy.schedule(later, "S1", later["datetime"].max().date(), 40_000, "buy", "10:00", "14:00")["amount"]
    wanted = policy.next_amount(later, "S1", 40_000, "buy", fills[:6].sum(), "10:00", "14:00", fills.index[6])
    assert wanted == pytest.approx(fills[6:12].sum(), abs=1e-6)


def test_the_live_loop_trades_the_schedule(project, policy, capsys):
    assert live_loop.trade(project, BARS, 1000) == pytest.approx(1000)
    asked = [float(line.split()[3].rstrip(",")) for line in capsys.readouterr().out.splitlines()]
    assert asked == pytest.approx(by_step(policy.schedule(BARS, "S0", LAST_DAY, 1000, "buy")), abs=0.5)


NEW_YORK = random_walk(6, symbols=1, days=12, minutes=np.r_[570:960:5])
NEW_YORK["datetime"] += pd.Timedelta(175, "D")  # from 2024-06-24, with a short 3 July and no 4 July


@pytest.fixture(scope="module")
def new_york(tmp_path_factory):
    return lively_project(NEW_YORK, tmp_path_factory.mktemp("new_york") / "project", exchange="XNYS")


def test_an_exchanges_short_days_and_holidays(new_york):
    policy, order = load(new_york), {**ORDER, "symbol": "S0"}
    with pytest.warns(UserWarning, match="would leave out 2024-07-03: a short day"):
        fills = policy.schedule(NEW_YORK, date="2024-07-03", **order)["amount"]
    assert (len(fills), fills.sum()) == (42, pytest.approx(40_000))
    assert policy.next_amount(NEW_YORK, **order, filled=100, now="2024-07-03 12:30") == 39_900
    assert policy.next_amount(NEW_YORK, **order, filled=100, now="2024-07-03 14:00") == 0
    first = policy.schedule(NEW_YORK, date="2024-07-05", **order)["amount"][:6].sum()
    assert policy.next_amount(before("2024-07-03 13:00", NEW_YORK), **order, now="2024-07-05 09:00") == pytest.approx(
        first
    )
    with pytest.raises(ValueError, match="2024-07-04 is not a trading day"):
        policy.next_amount(NEW_YORK, **order, now="2024-07-04 10:30")
    with pytest.raises(ValueError, match="no usable bars of S0 on 2024-07-01"):
        policy.next_amount(before("2024-07-01", NEW_YORK), **order, now="2024-07-02 09:30")


@pytest.fixture(scope="module")
def new_york_policy(new_york):
    return load(new_york)


@given(st.sets(st.integers(0, 77), min_size=1, max_size=4), st.sets(st.integers(0, 77), min_size=1, max_size=4))
def test_a_few_bars_a_day_are_no_other_bar_size(new_york_policy, earlier, yesterday):
    gaps = [*np.diff(sorted(earlier)), *np.diff(sorted(yesterday))]
    assume(len(set(gaps)) == len(gaps))  # Evenly spaced ones may be, and are refused.
    bars = NEW_YORK.iloc[[*sorted(earlier), *(78 + bar for bar in sorted(yesterday))]]
    assert new_york_policy.next_amount(bars, "S0", 10, "buy", 1, now="2024-06-26 15:30", did_not_trade=True) == 9


def test_a_schedule_ends_with_the_bars(policy):
    whole = policy.schedule(BARS, date=LAST_DAY, **ORDER)
    for time, bars in (("11:00:00", 18), ("11:10:00", 20), ("14:50:00", 46)):
        so_far = policy.schedule(before(LAST_DAY + pd.Timedelta(time)), date=LAST_DAY.date(), **ORDER)
        pd.testing.assert_frame_equal(so_far, whole[:bars])


def fifteen_minutes(bars):
    return bars[bars["datetime"].dt.minute % 15 == 0]


def one_minute(bars):
    parts = [
        bars.assign(datetime=bars["datetime"] + pd.Timedelta(n, "min"), volume=bars["volume"] / 5) for n in range(5)
    ]
    return pd.concat(parts).sort_values(["symbol", "datetime"])


def moved(minutes):
    return lambda bars: bars.assign(datetime=bars["datetime"] + pd.Timedelta(minutes, "min"))


@pytest.mark.parametrize(
    ("change", "order", "message"),
    [
        (lambda bars: bars[bars["datetime"] > LAST_DAY], {}, "Too little history.*previous trading day"),
        (lambda bars: bars[bars["symbol"] == "S1"][-60:], {}, "Too little history.*begin within"),
        (lambda bars: bars, {"symbol": "S9"}, "Unknown symbol 'S9'.*new_symbols"),
        (lambda bars: bars[bars["symbol"] == "S0"], {}, "no bars for the symbol 'S1'. They are of S0"),
        (fifteen_minutes, {}, "15 minutes long.*bar size of 5 minutes"),
        (lambda bars: bars[bars["symbol"] == "S1"][::12][-7:], {}, "60 minutes long"),
        (lambda bars: None, {}, "not as NoneType"),
        (one_minute, {}, "1 minutes long.*--bar-size 5"),
        (moved(-480), {}, "do not line up.*--source-timezone"),
        (moved(60), {}, "do not line up"),
        (moved(5), {}, "stamped at their end.*--stamp end"),
        (lambda bars: bars.drop(columns="volume"), {}, "no column is named like 'volume'"),
        (lambda bars: bars, {"amount": 0}, "amount is 0"),
        (lambda bars: bars, {"amount": float("nan")}, "amount is nan"),
        (lambda bars: bars, {"direction": "hold"}, "Write buy or sell"),
        (lambda bars: bars, {"start": "11:30", "end": "13:00"}, "holds no bar"),
        (lambda bars: bars, {"start": "noon"}, "time of day"),
    ],
)
def test_bad_input_is_named(policy, change, order, message):
    with pytest.raises(ValueError, match=message):
        policy.schedule(change(BARS), date=LAST_DAY, **{**ORDER, **order})
    with pytest.raises(ValueError, match=message):
        policy.next_amount(change(before(LAST_DAY + pd.Timedelta("14:00:00"))), **{**ORDER, **order})


def test_other_mistakes(project, policy):
    with pytest.raises(ValueError, match="filled is 50000"):
        policy.next_amount(BARS, **ORDER, filled=50_000)
    with pytest.raises(ValueError, match="must be a date and a time"):
        policy.next_amount(BARS, **ORDER, now="10:30")
    with pytest.raises(ValueError, match="Too little history"):
        policy.next_amount(BARS, **ORDER, now="2023-01-18 10:30")
    with pytest.raises(ValueError, match="no bars with trades for S1 on 2024-01-13"):
        policy.schedule(BARS, date="2024-01-13", **ORDER)
    with pytest.raises(ValueError, match=r"no finished run of 'ppo'.*\nIt has runs of opds"):
        load(project, "ppo")
    with pytest.raises(ValueError, match="It has the seeds 1"):
        load(project, seed=2)
    with pytest.raises(TypeError, match="Did you mean 'timezone'"):
        load(project, time_zone="UTC")


def test_keywords_let_other_bars_in(project, policy):
    expected = policy.schedule(BARS, date=LAST_DAY, **ORDER)
    for bars, keywords, symbol in (
        (one_minute(BARS), {"bar_size": 5}, "S1"),
        (moved(5)(BARS), {"stamp": "end"}, "s1"),
        (moved(-480)(BARS), {"source_timezone": "UTC", "timezone": "Asia/Shanghai"}, "S1"),
        # The project's history of S1 starts with its second day.
        (BARS[BARS["datetime"] >= "2024-01-02"].replace({"S1": "NEW"}), {"new_symbols": True}, "NEW"),
    ):
        found = load(project, **keywords).schedule(bars, symbol, LAST_DAY, 40_000, OrderDir.BUY)
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


def test_loading_leaves_the_random_generators_alone(project):
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(5)
        between()
        return random.random(), np.random.rand(), torch.rand(()).item()

    assert draws(lambda: load(project).schedule(BARS, date=LAST_DAY, **ORDER)) == draws(lambda: None)


def test_loading_leaves_the_garbage_collector_as_it_was(project):
    with pytest.raises(ValueError, match="no finished run"):
        load(project, "ppo")
    assert gc.isenabled()
    gc.disable()
    try:
        load(project)
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_the_seed_is_chosen_on_validation_days(project):
    shutil.copytree(project, "p")
    for seed, valid, test in ((2, 99, -99), (3, -99, 99)):
        run = Path(shutil.copytree("p/runs/opds/seed-1", f"p/runs/opds/seed-{seed}"))
        for name, net_pa in (("valid.csv", valid), ("test.csv", test)):
            pd.read_csv(run / name).assign(net_pa=net_pa, score=net_pa).to_csv(run / name, index=False)
    assert load("p").seed == report("p").table.loc["opds", "best_seed"] == 2
    assert load("p", seed=3).seed == 3
    edit("p", fee_bp=20)
    assert "now has another simulator.costs.fee_bp" in str(report("p"))
    train("p", seeds=[4])
    assert load("p").seed == 4


def test_with_more_than_one_config_the_name_is_asked_for(project):
    shutil.copytree(project, "p")
    shutil.copytree("p/runs/opds", "p/runs/other")
    with pytest.raises(ValueError, match=r"has runs of opds, other\. Name one"):
        load("p")
    assert load("p", "other").config == "other"


def test_a_night_session_with_a_signal_and_windows():
    bars, days = futures(NIGHT_HOURS, days=7)
    bars = bars.assign(alpha=np.where(bars.index % 9, np.nan, bars.index % 7))
    own = pd.DataFrame({"date": days.unique()[1:], "amount": 100, "direction": "buy", "start": "22:00", "end": "14:30"})
    project = lively_project(bars, "p", orders=own, features="alpha", test_from="2024-01-15")
    rows, policy = reported(project), load(project)
    assert_schedules_agree(policy, bars, rows)
    monday = policy.schedule(bars, "AU", "2024-01-15", 100, "buy")
    assert list(monday.index) == list(bars["datetime"][days == "2024-01-15"])
    assert_amounts_agree(policy, bars, rows[:2])
    plan = policy.schedule(bars[days < "2024-01-15"], "AU", "2024-01-15", 100, "buy")
    assert list(plan.index) == list(monday.index)
    # Some vendors give a night's bars the date of their trading day.
    dated = bars.assign(datetime=days + (bars["datetime"] - bars["datetime"].dt.normalize()))[days <= "2024-01-17"]
    order = {"symbol": "AU", "amount": 100, "direction": "buy"}
    expected = policy.schedule(bars, date="2024-01-17", **order)
    assert policy.schedule(dated, date="2024-01-17", **order)["amount"].tolist() == expected["amount"].tolist()
    order.update(filled=10, now="2024-01-17 09:30")
    assert policy.next_amount(dated, **order) == policy.next_amount(bars, **order)
    with pytest.raises(ValueError, match="no column 'alpha'"):
        policy.next_amount(bars.drop(columns="alpha"), "AU", 100, "buy")


def test_at_midnight_a_market_that_never_closes_begins_its_next_day():
    bars = random_walk(5, symbols=1, days=12, minutes=np.r_[0:1440:60])
    policy, order = load(lively_project(bars, "p")), {**ORDER, "symbol": "S0"}
    fills = policy.schedule(bars, date="2024-01-11", **order)["amount"]
    first_step = fills[: policy.step // policy.bar_size].sum()
    assert policy.next_amount(bars, **order, now="2024-01-11 00:00") == pytest.approx(first_step)
    assert first_step > policy.next_amount(bars, **order, filled=100, now="2024-01-11 00:00") == 0


def test_bars_are_read_as_the_projects_were():
    """Thinly traded, in UTC, stamped at their end, with other column names and without costs."""
    bars = random_walk(4, symbols=1, days=12, minutes=np.r_[570:960:5])
    starts = bars["datetime"]
    bars = bars.assign(datetime=starts + pd.Timedelta(305, "min"))[np.random.RandomState(0).rand(len(bars)) > 0.2]
    bars = bars.rename(columns={"volume": "count"})
    options = {"exchange": "XNYS", "source_timezone": "UTC", "columns": {"volume": "count"}, "stamp": "end"}
    project = lively_project(bars, "p", costs=False, **options)
    rows, policy = reported(project), load(project)
    assert_schedules_agree(policy, bars, rows)
    assert_amounts_agree(policy, bars, rows, times=lambda bars: starts[bars.index], is_thin=True)


@pytest.mark.parametrize("vendor", ["closing auction", "TongDaXin"])
def test_bars_that_are_stamped_outside_their_session(vendor):
    bars = BARS[BARS["symbol"] == "S1"].assign(start=BARS["datetime"])
    if vendor == "TongDaXin":  # stamped at the end, and the morning's last at 13:00
        is_last = bars["datetime"].dt.strftime("%H:%M") == "11:25"
        bars["datetime"] += pd.to_timedelta(np.where(is_last, 95, 5), "min")
    else:
        closes = bars[bars["datetime"].dt.strftime("%H:%M") == "14:55"]
        bars = pd.concat([bars, moved(5)(closes).assign(close=closes["close"] * 1.002)], ignore_index=True)
    project = lively_project(bars, "p")
    rows, policy = reported(project)[:2], load(project)
    assert_schedules_agree(policy, bars, rows)
    assert_amounts_agree(policy, bars, rows, times=lambda bars: bars["start"])


def test_a_project_of_a_few_hours_takes_whole_days_of_bars():
    project = lively_project(BARS, "p", hours="10:30-11:30,13:00-14:00")
    assert_schedules_agree(load(project), BARS, reported(project))


def test_a_stored_project_of_format_1():
    project = Path(shutil.copytree(Path(__file__).parents[2] / "project" / "format_1", "p"))
    rows = report(project).orders.assign(start="09:30", end="11:30")
    assert_schedules_agree(load(project), make_bars(days=5), rows)
    assert_amounts_agree(load(project), make_bars(days=5), rows)
    as_pandas_reads_them = pd.read_csv(save(make_bars(days=5)))
    assert_schedules_agree(load(project), as_pandas_reads_them, rows)
    assert set(evaluate(project, as_pandas_reads_them).orders["symbol"]) == {"000001", "600000"}


def test_an_interpreter_of_ones_own_trades():
    project = prepare(make_bars(days=6), out="p", costs=False).path
    (project / "mine.py").write_text(
        "from qlib.rl.order_execution import CategoricalActionInterpreter\n"
        "class Mine(CategoricalActionInterpreter): ..."
    )
    shorten(project, max_epoch=1, parallel_mode="dummy")
    path = project / "configs/opds.yml"
    usual = "class: CategoricalActionInterpreter\n  module_path: qlib.rl.order_execution.interpreter"
    path.write_text(path.read_text().replace(usual, "class: Mine\n  module_path: mine"))
    train(project)
    policy = load(project)
    assert type(policy.strategy()._action_interpreter).__name__ == "Mine"
    assert_schedules_agree(policy, make_bars(days=6), reported(project))
    assert_amounts_agree(policy, make_bars(days=6), reported(project))


def run_under_a_portfolio(strategy, data, orders, step="30min", end="23:59", region="cn"):
    def executor(step, strategy=None, inner=None):
        nested = {"inner_strategy": strategy, "inner_executor": inner} if inner else {}
        options = {"time_per_step": step, "generate_portfolio_metrics": True, **nested}
        name = "NestedExecutor" if inner else "SimulatorExecutor"
        return {"class": name, "module_path": "qlib.backtest.executor", "kwargs": options}

    if region:
        qlib.init(provider_uri=os.fspath(data / "data" / "bin"), region=region, kernels=1, logging_level="ERROR")
    else:
        init_qlib({"provider_uri_5min": os.fspath(data / "data" / "bin")})
    table = orders.rename(columns={"date": "datetime", "symbol": "instrument"})
    twap = {"class": "TWAPStrategy", "module_path": "qlib.contrib.strategy.rule_strategy"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        _, indicators = backtest(
            start_time=orders["date"].min(),
            end_time=f"{orders['date'].max()} {end}",
            strategy=FileOrderStrategy(table[["datetime", "instrument", "amount", "direction"]].copy()),
            executor=executor("day", strategy, executor(step, twap, executor("5min"))),
            benchmark=["S0"],
            account=1e10,
            exchange_kwargs={"freq": "5min", "deal_price": "close", "trade_unit": None, "limit_threshold": None},
        )
    days = indicators["1day"][1].order_indicator_his.values()
    return [1e4 * pa for day in days for _, pa in sorted(day.get_index_data("pa").to_dict().items())]


def test_the_strategy_agrees_with_the_report(project, policy):
    buys = reported(project).query("direction == 'buy'")
    assert buys["peak_participation"].max() < 0.25  # Qlib's exchange has no such limit
    assert run_under_a_portfolio(policy.strategy(), project, buys) == pytest.approx(list(buys["pa"]), abs=2e-3)
    with pytest.raises(ValueError, match="decides every 30min, but its executor's time_per_step is 60min"):
        run_under_a_portfolio(policy.strategy(), project, buys, "60min")


def test_the_strategy_needs_qlibs_steps_to_be_those_of_the_bars(new_york):
    policy, buys = load(new_york), reported(new_york).query("direction == 'buy'")
    for region in ("us", None):
        found = run_under_a_portfolio(policy.strategy(), new_york, buys, region=region)
        assert found == pytest.approx(list(buys["pa"]), abs=2e-3)
    with pytest.raises(ValueError, match="end at 23:59"):
        run_under_a_portfolio(policy.strategy(), new_york, buys, end="14:55", region="us")
    with pytest.raises(ValueError, match='region="us"'):
        run_under_a_portfolio(policy.strategy(), new_york, buys)


def test_the_strategy_trades_on_later_bars(project, policy):
    later = moved(28 * 1440)(BARS)
    buys = evaluate(project, later, out="page.html").orders.query("direction == 'buy'")[-4:]
    data = prepare(later, out="later").path
    assert run_under_a_portfolio(policy.strategy(later), data, buys) == pytest.approx(list(buys["pa"]), abs=2e-3)
