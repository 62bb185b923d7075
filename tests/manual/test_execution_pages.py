"""The order-execution pages run as they are written, and print what they show."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

from benchmarks.random_walk import random_walk
from qlib_rl_compat import execution
from tests.manual import snippets
from tests.processes import ROOT

pytestmark = pytest.mark.one_stack

DOCS = ROOT / "docs"
NEW_YORK = range(570, 960, 5)


@pytest.fixture(scope="module")
def trained_sample(tmp_path_factory):
    project = execution.prepare(sample=True, out=tmp_path_factory.mktemp("manual") / "demo").path
    execution.train(project, "direct")
    return project


@pytest.fixture
def demo(trained_sample):
    """The tutorial's project, which the other pages take a reader to have."""
    return Path(shutil.copytree(trained_sample, "demo"))


@pytest.fixture
def folder_of_bars():
    """A file for each of two stocks, with 40 weekdays from Monday 5 January 2026."""
    bars = random_walk(0, symbols=2, days=40, minutes=NEW_YORK)
    bars["datetime"] += pd.Timestamp("2026-01-05") - pd.Timestamp("2024-01-01")
    Path("bars").mkdir()
    for name, (_, own) in zip(("AAPL", "MSFT"), bars.groupby("symbol")):
        own.drop(columns="symbol").to_csv(f"bars/{name}_5min.csv", index=False)


def only_block(page, language):
    (block,) = (each for each in snippets.blocks(DOCS / page) if each.language == language and each.file is None)
    return block.code


def test_the_tutorial():
    plan = snippets.run(DOCS / "order-execution.md")["plan"]
    assert plan["forecast"].all() and len(plan) == 48


def test_the_tutorial_on_a_folder_of_bars(folder_of_bars):
    execution.train(execution.prepare("bars/", out="demo").path, "direct")
    assert execution.report("demo").table.loc["direct", "days"] >= 5

    code = only_block("order-execution.md", "python")
    changes = {"demo/data/sample_bars.csv": "bars/", "SYN1": "AAPL", "2024-08-12": "2026-03-02"}
    for sample, own in changes.items():
        code = code.replace(sample, own)
    names = {}
    exec(code, names)
    assert names["plan"]["forecast"].all()
    assert names["plan"]["amount"].sum() == pytest.approx(20_000)


def test_data(folder_of_bars):
    snippets.run(DOCS / "data.md")
    assert only_block("data.md", "csv").split()[0] == Path("bars/AAPL_5min.csv").read_text().split()[0]

    execution.train("own", "direct", changes={"trainer.episode_per_collect": 8})
    (order,) = pd.read_csv("own/runs/direct-episode_per_collect=8/seed-1/test.csv").itertuples()
    assert (order.symbol, order.amount, order.direction) == ("AAPL", 8000, "sell")


def test_costs_and_verdict(demo):
    bars = pd.read_csv(demo / "data/sample_bars.csv", parse_dates=["datetime"]).query("datetime < '2024-02'")
    bars.assign(datetime=bars["datetime"] + pd.Timedelta(245, "D")).to_csv("next_month.csv", index=False)
    snippets.run(DOCS / "costs-and-verdict.md")
    assert (demo / "evaluation.html").is_file()


def test_the_costs_shown_are_charged(demo):
    shown = YAML(typ="safe").load(only_block("costs-and-verdict.md", "yaml"))["simulator"]
    changes = {f"simulator.{key}": value for key, value in shown.items()}
    execution.train(demo, "direct", changes={**changes, "trainer.episode_per_collect": 8}, name="shown")

    orders = pd.read_csv(demo / "runs/shown/seed-1/test.csv")
    fixed = 0.5 + 5 * (orders["direction"] == "sell") + 1 + 3 * (orders["symbol"] == "SYN2")
    impact = orders["vwap_cost_bp"] - fixed
    assert impact.between(0, 1).all()
    assert (orders["risk_aversion"] == 2).all() and (orders["risk_bp"] > 0).all()

    policy, bars = execution.load(demo, "shown"), demo / "data/sample_bars.csv"
    for symbol, lot in {"SYN1": 100, "SYN2": 200}.items():
        fills = policy.schedule(bars, symbol, "2024-08-09", 20_000, "buy")["amount"]
        assert fills.sum() == 20_000 and not (fills % lot).any()


def test_live_use_and_own_parts(demo):
    snippets.run(DOCS / "live-and-own-parts.md")
    assert (demo / "runs/impatient/seed-1/code/mine.py").is_file()
