import json
import logging
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qlib.rl.contrib import train_onpolicy
from qlib.rl.contrib.backtest import backtest
from qlib.rl.trainer import Trainer

from tests.market import MODULE, Market, component
from tests.patches.scenarios import evaluate

pytestmark = pytest.mark.two_stacks

OUT = Path("out")


@pytest.mark.one_stack
def test_the_backtest_command_with_workers_is_quiet(market):
    Path("config.json").write_text(json.dumps(market.backtest_config("command", generate_report=True)))
    command = [sys.executable, "-m", "qlib.rl.contrib.backtest", "--config_path", "config.json", "--n_jobs", "2"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "warning" not in run.stderr.lower()
    results = pd.read_csv("command/backtest_result.csv")
    assert results["pa"].tolist() == pytest.approx([0] * 6, abs=1e-6)
    assert results["ffr"].tolist() == pytest.approx([1] * 6)


@pytest.mark.parametrize(
    ("algorithm", "reward"),
    [("PPO", {}), ("PPO", {"reward": component(f"{MODULE}.reward.PPOReward", max_step=8)}), ("DQN", {})],
    ids=["OPDS", "PPO", "DQN"],
)
def test_training_moves_the_weights_and_evaluates_every_order(market, algorithm, reward):
    config = market.training_config(OUT, algorithm, trained=False, max_epoch=2, val_every_n_epoch=2)
    train_onpolicy.main({**config, **reward}, run_training=True, run_backtest=True)
    assert pd.read_csv(OUT / "result.csv")["ffr"].tolist() == pytest.approx([1.0] * 6)
    first, last = (Trainer.get_policy_state_dict(file) for file in sorted(OUT.glob("checkpoints/0*.pth")))
    assert any(not torch.equal(first[name], last[name]) for name in first if "raw_rnn" in name)


def test_unfilled_orders_keep_their_metrics(market):
    results = evaluate(market, OUT, vol_limit=0.002)
    assert len(results) == 6 and results[["pa", "ffr", "stock_id"]].notna().all(axis=None)
    wanted = market.orders().swaplevel().sort_index()["amount"].to_numpy()
    assert results["ffr"].min() < 0.9
    assert results["ffr"].tolist() == pytest.approx(results["deal_amount"] / wanted)
    assert results["position"].tolist() == pytest.approx(wanted - results["deal_amount"], abs=1e-6)


@pytest.mark.parametrize("with_simulator", [False, True])
@pytest.mark.parametrize("learned", [False, True])
def test_reports(own_market, learned, with_simulator):
    own_market.save_orders(own_market.orders().xs("S000", level=1, drop_level=False).iloc[:2])
    records = backtest(own_market.backtest_config(OUT / "new", learned, generate_report=True), with_simulator)
    report = pickle.loads((OUT / "new" / "report.pkl").read_bytes())["S000"]
    assert set(report) == {"1day", "30min", "5min"}
    for _, trades in report.values():
        assert trades["deal_amount"].sum() == pytest.approx(records["deal_amount"].sum())
    assert ("rl_action" in report["30min"][1]) == learned


def test_a_report_on_a_suspended_stock(own_market):
    own_market.save_bins("S000", own_market.quotes("S000") * np.nan)
    own_market.save_orders(own_market.orders(own_market.days[:1]))
    records = backtest(own_market.backtest_config(OUT, generate_report=True))
    assert records["ffr"].tolist() == pytest.approx([0, 1])
    assert set(pickle.loads((OUT / "report.pkl").read_bytes())) == {"S000", "S001"}


@pytest.mark.parametrize("with_simulator", [False, True])
def test_the_last_day_trades_as_if_another_followed(own_market, with_simulator):
    own_market.save_orders(own_market.orders(own_market.days[1:2]))
    config = own_market.backtest_config(OUT, learned=True)
    expected = backtest(config, with_simulator)
    (own_market.root / "bin/calendars/5min.txt").write_text("\n".join(map(str, own_market.stamps[:96])))
    pd.testing.assert_frame_equal(backtest(config, with_simulator), expected)


@pytest.mark.parametrize("with_simulator", [False, True])
def test_a_buy_and_a_sell_on_one_day_each_get_a_result(own_market, with_simulator):
    order = own_market.orders().iloc[:1]
    own_market.save_orders(pd.concat([order.assign(order_type=0), order.assign(order_type=1, amount=500.0)]))
    records = backtest(own_market.backtest_config(OUT, generate_report=True), with_simulator)
    assert records["deal_amount"].tolist() == pytest.approx([-order["amount"].iloc[0], 500])
    assert len(pickle.loads((OUT / "report.pkl").read_bytes())["S000"]["1day"][1]) == 2


def test_symbols_in_a_csv_keep_their_zeros(tmp_path):
    market = Market(tmp_path, day_count=1)
    market.stocks = ["000001", "NA"]
    market.write().orders().to_csv("orders.csv")
    records = backtest(market.backtest_config(OUT, order_file="orders.csv"))
    assert records.index.get_level_values("instrument").tolist() == market.stocks
    assert records["ffr"].tolist() == pytest.approx([1, 1])


def test_a_cash_limit_needs_no_index_among_the_stocks(own_market):
    own_market.save_orders(own_market.orders().iloc[:1].assign(order_type=1))
    config = own_market.backtest_config(OUT)
    config["exchange"].update(cash_limit=1e6, open_cost=0.001)
    records = backtest(config)
    assert records["ffr"].item() < 0.9
    assert (records["trade_value"] + records["trade_cost"]).item() == pytest.approx(1e6)


@pytest.mark.ray
def test_a_backtest_on_ray_gives_the_same_records(market, local_ray):
    here = backtest(market.backtest_config(OUT, learned=True))
    pd.testing.assert_frame_equal(backtest(market.backtest_config(OUT, learned=True, parallel_mode="ray")), here)


def test_a_backtest_logs_no_false_alarm(own_market, monkeypatch):
    own_market.save_orders(own_market.orders().iloc[:1])
    records = []
    monkeypatch.setattr(logging.StreamHandler, "emit", lambda handler, record: records.append(record))
    backtest(own_market.backtest_config("out"))
    assert records
    assert [record.msg for record in records if record.levelno >= logging.WARNING] == []
