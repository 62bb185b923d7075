"""Orders with windows, and a user's signals, from the input to the results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import prepare, train
from tests.execution.project.bars import NIGHT_HOURS, edit, futures, make_bars, orders, save, shorten, table

pytestmark = pytest.mark.two_stacks

BARS = make_bars(["A"], 8)
DAYS = pd.bdate_range("2024-01-11", periods=7)
ORDERS = pd.DataFrame({"symbol": "A", "date": DAYS, "amount": 100, "direction": "buy"})


def at(time):
    return DAYS + pd.Timedelta(f"{time}:00")


def windows(project="p"):
    every = pd.concat(orders(project, split) for split in ("train", "valid", "test"))
    return list(zip(every["start_time_index"], every["end_time_index"]))


@pytest.mark.parametrize(
    ("columns", "window"),
    [
        ({"date": at("10:00")}, (30, 120)),
        ({"time": "10:01"}, (45, 120)),
        ({"arrival": at("02:00").tz_localize("UTC")}, (30, 120)),
        ({"start_time": "10:00", "end_time": "11:00"}, (30, 90)),
        ({"Start": 1000, "End": 1110}, (30, 90)),
        ({"start": at("08:00"), "end": at("10:30")}, (0, 60)),
        ({"time": "10:30", "start": "10:00", "end": "17:00"}, (60, 120)),
        ({"deadline": "10:00 AM", "start": ""}, (0, 30)),
    ],
)
def test_windows(columns, window):
    own = ORDERS.assign(**columns)
    for source in (own, save(own, "orders.csv")):
        prepare(BARS, out="p", orders=source, timezone="Asia/Shanghai", overwrite=True)
        assert windows() == [window] * 7


@pytest.mark.parametrize(
    ("end", "message"),
    [("09:45", "not after its start"), ("soon", "the end is 'soon'"), ("2024-01-12 11:00", "within the day")],
)
def test_bad_windows(end, message):
    with pytest.raises(ValueError, match=f"row 1: .*{message}"):
        prepare(BARS, out="p", orders=ORDERS.assign(start="10:00", end=end))


@pytest.mark.parametrize("cell", ["-1", "high", "inf"])
def test_a_bad_risk_aversion(cell):
    with pytest.raises(ValueError, match=f"row 1: the risk_aversion is '{cell}'"):
        prepare(BARS, out="p", orders=ORDERS.assign(risk_aversion=cell))


def test_what_is_not_used_is_named():
    prepared = prepare(BARS, out="p", orders=ORDERS.assign(time=["14:00", *["10:00"] * 6], desk="x"))
    assert "row 1: its window holds no whole bar" in str(prepared) and "Unused columns of the DataFrame: 'desk'" in str(
        prepared
    )


def test_an_order_at_night_belongs_to_the_next_trading_day():
    arrivals = pd.to_datetime(["2024-01-11 22:00", "2024-01-13 01:00", "2024-01-16 09:00"])
    prepare(futures(NIGHT_HOURS)[0], out="p", orders=ORDERS[:3].assign(symbol="AU", date=arrivals))
    assert [orders("p", split)["date"][0].day for split in ("train", "valid", "test")] == [12, 15, 16]
    assert windows() == [(60, 570), (240, 570), (330, 570)]
    shorten("p", max_epoch=1)
    train("p")
    assert pd.read_csv("p/runs/opds/seed-1/test.csv")[["start", "end"]].to_numpy().tolist() == [["09:00", "15:00"]]


@pytest.mark.parametrize("mode", ["batched", "dummy"])
def test_the_policy_and_twap_keep_to_each_orders_window(mode):
    own = pd.concat([ORDERS.assign(start="09:45", end="10:45"), ORDERS.assign(start="11:15", direction="sell")])
    prepare(BARS, out="p", orders=own)
    shorten("p", max_epoch=1, parallel_mode=mode)
    train("p")
    examples = json.loads(Path("p/runs/opds/seed-1/result.json").read_text())["examples"]
    assert {example["direction"] for example in examples} == {"buy", "sell"}
    for example in examples:
        assert example["times"] == (
            ["09:45", "10:00", "10:15", "10:30"] if example["direction"] == "buy" else ["11:15"]
        )
        assert (sum(example["policy"]), sum(example["twap"])) == pytest.approx((1, 1), abs=1e-5)
    edit("p", default_end_time_index=60)
    with pytest.raises(ValueError, match="lie outside default_start_time_index"):
        train("p", overwrite=True)


def test_a_signal_is_scaled_on_the_training_days_and_never_seen_early():
    signal = np.arange(len(BARS), dtype=float)
    signal[[0, 20]] = np.nan
    assert main(["prepare", save(BARS.assign(Alpha=signal)), "--out", "p", "--feature", "alpha"]) == 0
    known = pd.Series(signal, BARS["datetime"]).ffill()
    training = known[:"2024-01-17"]
    expected = ((known - training.mean()) / training.std(ddof=0)).fillna(0).to_numpy()
    seen = table("p", "feature", "A")
    np.testing.assert_allclose(seen["$signal_alpha"], expected[8:], atol=1e-6)
    np.testing.assert_allclose(seen["$signal1_alpha"], expected[:-8], atol=1e-6)

    signal[-4:] = -1000
    prepared = prepare(BARS.assign(alpha=signal), out="q", features="alpha")
    pd.testing.assert_frame_equal(table("q", "feature", "A")[:-4], seen[:-4], check_exact=True)
    assert prepared.manifest["signals"] == [
        {"name": "alpha", "mean": pytest.approx(training.mean()), "std": pytest.approx(training.std(ddof=0))}
    ]


def test_merged_bars_take_a_signals_last_value():
    scale = prepare(BARS.assign(a=BARS.index), out="p", features="a", bar_size=30).manifest["signals"][0]
    raw = table("p", "feature", "A")["$signal_a"] * scale["std"] + scale["mean"]
    np.testing.assert_allclose(raw, range(9, 64, 2), atol=1e-4)


def test_a_constant_signal_is_refused():
    with pytest.raises(ValueError, match="--feature a: it is empty or constant"):
        prepare(BARS.assign(a=1), out="p", features="a")
