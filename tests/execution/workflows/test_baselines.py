"""The baselines and the figures in a run's test.csv, against sums done here."""

import json

import numpy as np
import pandas as pd
import pytest
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple

from benchmarks.volume_curve import random_walk
from qlib_rl_compat.execution import load, prepare, report, train
from tests.execution.project.bars import edit, shorten
from tests.execution.workflows.policies import lively_project, reported

BARS = random_walk(5, symbols=1, days=12)
HOURS = "09:30-11:30,13:00-15:00"
PRICE, VOLUME = (BARS[name].to_numpy(np.float32).astype(float).reshape(12, 48) for name in ("close", "volume"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return lively_project(BARS, tmp_path_factory.mktemp("baselines") / "project", {"fee_bp": 2})


def step_shares(name, project):
    if name == "twap":
        return np.ones(8)
    if name == "vwap":  # of the earlier days that the project stores
        return (VOLUME[1:-1] / VOLUME[1:-1].sum(axis=1, keepdims=True)).reshape(-1, 8, 6).sum(axis=(0, 2))
    if name == "almgren_chriss":
        return -np.diff(np.sinh(np.linspace(1, 0, 9)))
    valid = pd.read_csv(project / "runs/opds/seed-1/valid.csv")
    return valid[valid["direction"] == "buy"].filter(like="step_").mean().to_numpy()


@pytest.mark.parametrize("name", ["twap", "vwap", "almgren_chriss", "static"])
def test_a_baseline_of_the_last_buy(project, name):
    row, price = reported(project).iloc[-1], PRICE[-1]
    shares = np.repeat(step_shares(name, project), 6)
    shares /= shares.sum()
    volatility = np.sqrt((np.diff(np.log(PRICE[1:-1])) ** 2).sum(axis=1).mean())
    cost = 2 + shares @ (0.142e4 * volatility * (shares * row["amount"] / VOLUME[-1]) ** 0.6)
    pa, shortfall = (1 - shares @ price / price.mean()) * 1e4, (shares @ price / price[0] - 1) * 1e4 + cost
    found = row[[f"{name}_{figure}" for figure in ("pa", "ffr", "cost_bp", "net_pa", "shortfall_bp")]]
    assert list(found) == pytest.approx([pa, 1, cost, pa - cost, shortfall], abs=2e-3)


def test_participation_and_steps(project):
    row = reported(project).iloc[-2]
    fills = load(project).schedule(BARS, *row[["symbol", "date", "amount", "direction"]])
    assert row["participation"] == pytest.approx(row["amount"] / VOLUME[-1].sum())
    assert row["peak_participation"] == pytest.approx((fills["amount"] / fills["volume"]).max())
    steps = fills["amount"].to_numpy().reshape(8, 6).sum(axis=1) / row["amount"]
    assert list(row.filter(like="step_")) == pytest.approx(list(steps), abs=1e-6)
    assert (row["direction"], row["shortfall_bp"] - row["cost_bp"]) == (
        "sell",
        pytest.approx((1 - np.average(fills["price"], weights=fills["amount"]) / fills["price"].iloc[0]) * 1e4),
    )


def test_baselines_keep_to_the_limit_and_to_windows():
    days = BARS["datetime"].dt.date.unique()[1:]
    orders = pd.DataFrame({"date": days, "amount": 5e7, "direction": "buy", "start": "10:10", "end": "11:00"})
    shorten(prepare(BARS, out="p", orders=orders).path, max_epoch=1)
    train("p")
    found = report("p")
    most = 0.25 * VOLUME[-2:, 8:18].sum() / 2 / 5e7
    assert list(found.baselines["ffr"]) == pytest.approx([most] * 4)
    assert (found.baselines["net_pa"] < -10).all() and "of its orders unfilled" in str(found)


@pytest.mark.parametrize(("pace", "share_of_bars"), [(0.5, 1), (3, 0.2)])
def test_a_policy_that_never_reacts_gains_nothing_over_static(pace, share_of_bars):
    """With few bars the volume limit holds most requests back, and asking early fills more."""
    is_traded = np.random.RandomState(0).rand(len(BARS)) < share_of_bars
    shorten(prepare(BARS.assign(volume=BARS["volume"] * is_traded), out="p", hours=HOURS).path, max_epoch=1)
    edit("p", paces=[pace])
    train("p")
    orders = report("p").orders
    assert list(orders["static_net_pa"]) == pytest.approx(list(orders["net_pa"]))
    assert orders["moved"].max() < 1e-9 < orders["pa"].abs().min()


def test_a_changed_simulator_is_compared_with_twap_alone(monkeypatch):
    usual = SingleAssetOrderExecutionSimple.done
    monkeypatch.setattr(SingleAssetOrderExecutionSimple, "done", lambda self: usual(self))
    project = prepare(BARS, out="p", costs=False).path
    shorten(project, max_epoch=1, parallel_mode="dummy")
    train(project)
    found = report(project)
    assert list(found.baselines.index) == ["twap"] and " TWAP with no costs charged" in found.verdict
    assert "cannot stand for its simulator" in str(found)
    assert json.loads((project / "runs/opds/seed-1/result.json").read_text())["format"] == 2
