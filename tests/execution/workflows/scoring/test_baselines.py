"""The baselines and the figures in a run's test.csv, against sums done here."""

import numpy as np
import pandas as pd
import pytest
from qlib.rl.order_execution import (
    AllOne,
    CurrentStepStateInterpreter,
    SingleAssetOrderExecutionSimple,
    TwapRelativeActionInterpreter,
)

from benchmarks.random_walk import random_walk
from qlib_rl_compat.execution import Baseline, evaluate, evaluate_policy, load, prepare, report, train
from qlib_rl_compat.execution.workflows.training import fitting
from tests.execution.project.bars import edit, save, shorten
from tests.execution.workflows.policies import lively_project, reported

BARS = random_walk(5, symbols=1, days=12)
HOURS = "09:30-11:30,13:00-15:00"
PRICE, VOLUME = (BARS[name].to_numpy(np.float32).astype(float).reshape(12, 48) for name in ("close", "volume"))
pytestmark = pytest.mark.one_stack


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return lively_project(BARS, tmp_path_factory.mktemp("baselines") / "project", {"fee_bp": 2})


def step_shares(name):
    if name == "twap":
        return np.ones(8)
    if name == "vwap":  # of the earlier days that the project stores
        return (VOLUME[1:-1] / VOLUME[1:-1].sum(axis=1, keepdims=True)).reshape(-1, 8, 6).sum(axis=(0, 2))
    return -np.diff(np.sinh(np.linspace(1, 0, 9)))


@pytest.mark.parametrize("name", ["twap", "vwap", "almgren_chriss"])
def test_a_baseline_of_the_last_buy(project, name):
    row, price = reported(project).iloc[-1], PRICE[-1]
    shares = np.repeat(step_shares(name), 6)
    shares /= shares.sum()
    volatility = np.sqrt((np.diff(np.log(PRICE[1:-1])) ** 2).sum(axis=1).mean())
    cost = 2 + shares @ (0.142e4 * volatility * (shares * row["amount"] / VOLUME[-1]) ** 0.6)
    pa, shortfall = (1 - shares @ price / price.mean()) * 1e4, (shares @ price / PRICE[-2, -1] - 1) * 1e4 + cost
    found = row[[f"{name}_{figure}" for figure in ("pa", "ffr", "cost_bp", "net_pa", "shortfall_bp")]]
    assert list(found) == pytest.approx([pa, 1, cost, pa - cost, shortfall], abs=2e-3)
    over_vwap = (1 - shares @ price / np.average(price, weights=VOLUME[-1])) * 1e4
    assert list(row[[f"{name}_score", f"{name}_tracking_bp"]]) == pytest.approx([pa - cost, over_vwap], abs=2e-3)
    usual = VOLUME[1:-1].sum(axis=1).mean()
    assert list(row[["value", "size"]]) == pytest.approx([row["amount"] * price.mean(), row["amount"] / usual])


def test_participation_and_steps(project):
    row = reported(project).iloc[-2]
    fills = load(project).schedule(BARS, *row[["symbol", "date", "amount", "direction"]])
    assert row["participation"] == pytest.approx(row["amount"] / VOLUME[-1].sum())
    assert row["peak_participation"] == pytest.approx((fills["amount"] / fills["volume"]).max())
    steps = fills["amount"].to_numpy().reshape(8, 6).sum(axis=1) / row["amount"]
    assert list(row.filter(like="step_")) == pytest.approx(list(steps), abs=1e-6)
    assert (row["direction"], row["shortfall_bp"] - row["cost_bp"]) == (
        "sell",
        pytest.approx((1 - np.average(fills["price"], weights=fills["amount"]) / PRICE[-2, -1]) * 1e4),
    )


@pytest.mark.parametrize(("start", "has_opens"), [("09:30", True), ("09:30", False), ("10:10", True)])
def test_the_arrival_price_is_the_last_one_known(start, has_opens):
    bars = BARS.assign(open=BARS["close"] * 1.002, high=BARS["close"] * 1.002) if has_opens else BARS
    days = BARS["datetime"].dt.date.unique()[1:]
    orders = pd.DataFrame({"date": days, "amount": 100, "direction": "buy", "start": start, "end": "11:00"})
    edit(prepare(bars, out="p", orders=orders).path, objective="shortfall", risk_aversion=0, impact=0)
    row = evaluate_policy("p", lambda state: 0.0).orders.iloc[-1]
    first = 8 * (start == "10:10")
    arrival = PRICE[-1, 7] if first else PRICE[-1, 0] * 1.002 if has_opens else PRICE[-2, -1]
    shortfall = (PRICE[-1, first:18].mean() / arrival - 1) * 1e4
    assert [row["twap_shortfall_bp"], -row["twap_score"]] == pytest.approx([shortfall] * 2, abs=2e-3)


def test_baselines_keep_to_the_limit_and_to_windows():
    days = BARS["datetime"].dt.date.unique()[1:]
    orders = pd.DataFrame({"date": days, "amount": 5e7, "direction": "buy", "start": "10:10", "end": "11:00"})
    shorten(prepare(BARS, out="p", orders=orders).path, max_epoch=1)
    train("p")
    found = report("p")
    most = 0.25 * VOLUME[-2:, 8:18].sum() / 2 / 5e7
    assert list(found.baselines["ffr"]) == pytest.approx([most] * 6)
    assert (found.baselines["net_pa"] < -10).all() and "of an order unfilled" in str(found)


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


@pytest.mark.parametrize(
    "action",
    [
        {"kwargs.paces": [1.4]},
        {"kwargs": {"paces": [0.7], "curve": [3, 1, 1, 2, 1, 1, 2, 4], "bars_per_step": 6}},
        {
            "class": "CategoricalActionInterpreter",
            "module_path": "qlib.rl.order_execution",
            "kwargs": {"values": [0.1]},
        },
    ],
)
def test_nor_when_each_order_has_a_window_of_its_own(action):
    days = pd.Series(BARS["datetime"].dt.date.unique()[1:], name="date")
    windows = pd.DataFrame({"start": ["09:30", "10:10", "11:00"], "end": ["15:00", "11:20", "14:10"]})
    orders = windows.merge(days, how="cross").assign(amount=1e4, direction="buy")
    shorten(prepare(BARS, out="p", orders=orders).path, max_epoch=1)
    train("p", changes={f"action_interpreter.{key}": value for key, value in action.items()})
    assert report("p").orders["moved"].max() < 1e-9


def test_the_forecast_and_the_urgency_are_worth_something_where_they_should_be():
    """Busy mornings are followed by busy late afternoons."""
    bars = random_walk(1, symbols=3, days=80)
    surge = np.random.RandomState(0).lognormal(0, 0.8, 240).repeat(48)
    bars["volume"] *= np.where(np.tile(abs(np.arange(48) - 23.5) > 12, 240), surge, 1.0)
    project = prepare(bars, out="p").path
    costs = evaluate_policy(project, lambda state: 0.0).baselines["cost_bp"]
    assert costs["dynamic_vwap"] < 0.98 * costs["vwap"]
    edit(project, objective="shortfall", risk_aversion=4)
    scores = evaluate_policy(project, lambda state: 0.0).baselines["score"]
    assert scores["volume_almgren_chriss"] > max(scores["vwap"], scores["almgren_chriss"]) + 0.1


OWN = """
from qlib_rl_compat.execution import Baseline

class AllAtOnce(Baseline):
    def amount(self, state):
        return state.position

class Even(Baseline):
    name, label = "{name}", "<b>even</b>"

    def on_arrays(self, states):
        return states.position * states.twap_share
"""


def test_own_baselines_are_judged_like_the_others():
    project = prepare(BARS, out="p").path
    shorten(project, max_epoch=1)
    changes = {"baselines": [{"class": name, "module_path": "rivals"} for name in ("AllAtOnce", "Even")]}
    (project / "rivals.py").write_text(OWN.format(name="vwap"))
    with pytest.raises(ValueError, match="the name 'vwap' is taken"):
        train(project, changes=changes)
    (project / "rivals.py").write_text(OWN.format(name="evenly"))
    train(project, changes=changes)
    for found in (report(project), evaluate(project, BARS)):
        costs = found.baselines["cost_bp"]
        assert costs["evenly"] == costs["twap"] < costs["all_at_once"] / 1.5
        assert "&lt;b&gt;even" in found.path.read_text("utf-8")


@pytest.mark.parametrize(
    "body",
    [
        "def on_arrays(self, states): return 3 * states.position",
        "def amount(self, state): return float('nan')",
        "def fit(self, trial): 1 / 0",
        "def __init__(self): 1 / 0",
        "pass",
    ],
)
def test_a_faulty_baseline_is_named_before_training(project, body, monkeypatch):
    monkeypatch.setattr(fitting, "fit", None)
    save(f"from qlib_rl_compat.execution import Baseline\nclass Hasty(Baseline):\n    {body}", "hasty.py")
    with pytest.raises(ValueError, match="baselines: Hasty fails"):
        train(project, changes={"baselines": [{"class": "Hasty", "module_path": "hasty.py"}]}, name="hasty")


def test_a_baseline_that_fails_on_a_test_day_does_not_cost_the_training():
    shorten(prepare(BARS, out="p").path, max_epoch=1)
    last = f"str(state.cur_time) > '{BARS['datetime'].iloc[-1].date()}'"
    save(OWN.format(name="x").replace("return state.position", f"return state.position * (1 + ({last}))"), "p/own.py")
    with pytest.raises(ValueError, match=r"AllAtOnce fails.*resumed without"):
        train("p", changes={"baselines": [{"class": "AllAtOnce", "module_path": "own"}]}, name="t")
    assert train("p", "t", changes={"baselines": []}, resume=True).table["iterations"].item() == 1


def test_any_policy_is_judged_with_the_projects_costs(project):
    class Predicts:
        def predict(self, observations, deterministic):
            return np.ones(len(observations["position"]), np.float32), None

    class Evenly(Baseline):
        def on_arrays(self, states):
            return states.position / (8 - states.cur_step)

    parts = {"state_interpreter": CurrentStepStateInterpreter(8), "action_interpreter": TwapRelativeActionInterpreter()}
    policies = [
        (lambda state: state.order.amount / 8, {}),
        (Evenly(), {}),
        (Predicts(), parts),
        (AllOne(None, None), parts),
    ]
    for policy, given in policies:
        found = evaluate_policy(project, policy, name="mine", **given)
        assert list(found.orders["net_pa"]) == pytest.approx(list(reported(project)["twap_net_pa"]), abs=1e-5)
        assert "mine" in found.verdict
    with pytest.raises(ValueError, match="must be a function of an order's state"):
        evaluate_policy(project, 3)


def test_a_changed_simulator_is_refused_before_training(monkeypatch):
    usual = SingleAssetOrderExecutionSimple.done
    monkeypatch.setattr(SingleAssetOrderExecutionSimple, "done", lambda self: usual(self))
    project = prepare(BARS, out="p", costs=False).path
    shorten(project, max_epoch=1, parallel_mode="dummy")
    with pytest.raises(ValueError, match=r"scored on arrays.*one of its methods has been replaced"):
        train(project)
