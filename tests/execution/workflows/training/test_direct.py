"""The learner that follows the cost model's gradient."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qlib.rl.trainer import Trainer

from benchmarks.random_walk import random_walk
from qlib_rl_compat.execution import evaluate, load, prepare, report, train
from tests.execution.project.bars import edit
from tests.execution.workflows.live.test_load import run_under_a_portfolio
from tests.execution.workflows.policies import reported

BRIEF = {"trainer.episode_per_collect": 1024, "trainer.batch_size": 64}
slow = pytest.mark.one_stack


def foreseeable(days=70):
    """A busy morning is followed by a busy close, so a policy that watches the volume can save on impact."""
    bars = random_walk(1, symbols=2, days=days)
    surge = np.random.RandomState(0).lognormal(0, 0.8, 2 * days).repeat(48)
    return bars.assign(
        volume=(bars["volume"] * np.where(np.tile(abs(np.arange(48) - 23.5) > 12, 2 * days), surge, 1)).round()
    )


BARS = foreseeable()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = prepare(BARS, out=tmp_path_factory.mktemp("direct") / "project", valid_from="2024-02-20").path
    edit(project, "direct", episode_per_collect=2048, batch_size=64)
    train(project, "direct")
    return project


def weights(project, run="direct/seed-1", file="best.pth"):
    return Trainer.get_policy_state_dict(project / "runs" / run / "checkpoints" / file)


@pytest.mark.core
def test_it_saves_on_vwap_and_bets_on_no_price(trained):
    orders = reported(trained, "direct/seed-1")
    assert orders["cost_bp"].mean() < 0.99 * orders["vwap_cost_bp"].mean()
    assert not weights(trained)["uses_prices"]
    assert orders["pa"].mean() == pytest.approx(0, abs=1e-4)  # buys and sells get one schedule
    assert list((trained / "runs/direct/seed-1/tensorboard").iterdir())


@pytest.mark.two_stacks
def test_a_resumed_run_equals_one_that_never_stopped(trained):
    project = Path(shutil.copytree(trained, "p"))
    edit(project, "direct", max_epoch=1)
    train(project, "direct", overwrite=True)
    edit(project, "direct", max_epoch=2)
    train(project, "direct", resume=True)
    resumed, straight = (weights(each, file="latest.pth") for each in (project, trained))
    assert all(torch.equal(resumed[name], straight[name]) for name in straight)
    pd.testing.assert_frame_equal(*(reported(each, "direct/seed-1") for each in (project, trained)))


@slow
def test_every_way_to_use_it_agrees_with_its_report(trained):
    policy, orders = load(trained, "direct"), reported(trained, "direct/seed-1")
    pd.testing.assert_frame_equal(
        evaluate(trained, BARS, out="e.html").orders, report(trained, "r.html").orders, atol=1e-5
    )
    row = orders.iloc[-1]
    order, steps = row[["symbol", "amount", "direction"]], row.filter(like="step_").to_numpy(float) * row["amount"]
    fills = policy.schedule(BARS, row["symbol"], row["date"], row["amount"], row["direction"])["amount"]
    assert list(fills.to_numpy().reshape(8, 6).sum(axis=1)) == pytest.approx(list(steps), rel=1e-4)
    # It is given no later bar than this, so it cannot have used one in the report either.
    so_far = BARS[BARS["datetime"] < f"{row['date']} 11:00"]
    assert policy.next_amount(so_far, *order, filled=fills.iloc[:18].sum()) == pytest.approx(steps[3], rel=1e-4)
    large, small = (
        policy.schedule(BARS, row["symbol"], row["date"], amount, "buy")["amount"] / amount for amount in (1e5, 1e2)
    )
    assert abs(large - small).sum() > 1e-3
    buys = orders.query("direction == 'buy'").tail(4)
    assert run_under_a_portfolio(policy.strategy(), trained, buys) == pytest.approx(list(buys["pa"]), abs=2e-3)


@slow
def test_on_a_random_walk_it_keeps_vwap_and_on_the_sample_it_finds_the_pattern():
    walk = prepare(random_walk(2, symbols=2, days=60), out="walk").path
    assert train(walk, "direct", changes=BRIEF, name="brief").table["best_iteration"].item() == 0
    orders = reported(walk, "brief/seed-1")
    assert list(orders["score"]) == pytest.approx(list(orders["vwap_score"]), abs=1e-9)
    sample = prepare(sample=True, out="sample").path
    train(sample, "direct", changes=BRIEF, name="brief")
    assert weights(sample, "brief/seed-1")["uses_prices"]
    assert report(sample).table["net_low"].item() > 5


@slow
@pytest.mark.parametrize(("side", "floor"), [("buy", True), ("sell", True), ("sell", False)])
def test_one_sided_orders_teach_what_pairs_do(side, floor):
    """Whatever luck the prices bring, one side has its opposite."""
    days = BARS["datetime"].dt.date.unique()[1:]
    orders = pd.DataFrame({"date": days, "symbol": "S0", "amount": 30_000, "direction": side})
    project = prepare(BARS, out="p", orders=orders, valid_from="2024-02-20").path
    desk = {"simulator.objective": "shortfall", "simulator.risk_aversion": 3, "trainer.floor": floor}
    best = train(project, "direct", changes={**BRIEF, **desk}, name="desk").table["best_iteration"].item()
    history = json.loads((project / "runs/desk/seed-1/result.json").read_text())["history"]
    assert best == max(history, key=lambda row: row["val/score_without_luck"])["iteration"]
    valid = pd.read_csv(project / "runs/desk/seed-1/valid.csv")
    charged = valid["ffr"] * valid["cost_bp"] + valid["penalty_bp"] + valid["risk_bp"]
    assert history[best - 1]["val/score_without_luck"] == pytest.approx(-charged.mean(), abs=1e-4)
    assert "In costs and risk alone, without what prices gave, it is better" in report(project).verdict


@slow
def test_a_risk_averse_order_trades_earlier_in_whole_lots():
    days = pd.Series(BARS["datetime"].dt.date.unique()[1:], name="date")
    kinds = pd.DataFrame({"risk_aversion": [0, 0, 8, 8], "direction": ["buy", "sell"] * 2})
    project = prepare(BARS, out="p", orders=kinds.merge(days, how="cross").assign(symbol="S0", amount=30_000)).path
    train(
        project,
        "direct",
        changes={
            **BRIEF,
            "trainer.episode_per_collect": 4096,
            "simulator.objective": "shortfall",
            "simulator.lot_size": 100,
        },
        name="desk",
    )
    orders = reported(project, "desk/seed-1")
    calm, averse = orders.groupby("risk_aversion")["step_1"].mean()
    assert averse > calm + 0.2
    assert orders["score"].mean() > orders["vwap_score"].mean() + 0.5
    fills = load(project, "desk").schedule(BARS, "S0", orders["date"].iloc[-1], 30_000, "buy")["amount"]
    assert (fills.sum(), (fills % 100).max()) == (30_000, 0)


@slow
def test_lots_differ_by_symbol():
    project = prepare(foreseeable(14), out="p").path
    edit(project, "direct", episode_per_collect=64, max_epoch=1)
    with pytest.raises(ValueError, match=r"simulator\.lot_size has no entry for S1"):
        train(project, "direct", changes={"simulator.lot_size": {"S0": 100}})
    with pytest.warns(UserWarning, match="lot_size: the project has no symbol 's1'.*Did you mean 'S1'"):
        train(project, "direct", changes={"simulator.lot_size": {"S0": 100, "s1": 5, "default": 700}}, name="lots")
    orders = reported(project, "lots/seed-1").assign(first=lambda table: table["step_1"] * table["amount"])
    for symbol, lot in (("S0", 100), ("S1", 700)):
        lots = orders.loc[orders["symbol"] == symbol, "first"] / lot
        assert list(lots) == pytest.approx(list(lots.round()), abs=1e-2) and lots.min() > 1
    assert "100 for S0, 5 for s1, 700 for others" in report(project).path.read_text("utf-8")


@slow
def test_walk_forward_and_one_order_at_a_time():
    project = prepare(foreseeable(14), out="p").path
    edit(project, "direct", episode_per_collect=64, max_epoch=1, floor=False)
    assert len(train(project, "direct", walk_forward=2).table) == 2
    for mode in ("batched", "dummy"):
        train(project, "direct", changes={"env.parallel_mode": mode, "env.concurrency": 2}, name=mode)
    batched, dummy = (
        json.loads((project / f"runs/{mode}/seed-1/result.json").read_text())["best"] for mode in ("batched", "dummy")
    )
    assert batched == pytest.approx(dummy, abs=1e-6)
