"""report, on runs whose results are written to order."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import report
from tests.execution.project.bars import contents
from tests.execution.reporting.made_up_runs import DAYS, LABELS, STORED, add_run, change, orders, start_project

pytestmark = [pytest.mark.one_stack, pytest.mark.two_stacks]

NOISE = np.repeat([9.0, -9.0] * 20, 2)


@pytest.fixture(autouse=True)
def project(scratch_folder):
    start_project()


class Page(HTMLParser):
    def __init__(self, html=None):
        super().__init__()
        self.tags, self.attributes, self.pieces, self.text = [], [], [], ""
        self.feed(html or Path("p/report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.pieces.append(data)
        self.text += data


def is_on_page(*texts):
    page = " ".join(" ".join(Page().pieces).split())
    return all(text in page for text in texts)


def is_said(found, *texts):
    return is_on_page(*texts) and all(text in str(found) for text in texts)


def test_the_difference_is_paired():
    market = np.random.RandomState(0).normal(0, 50, 80)
    add_run({"": market + 2, "vwap": market, "twap": market - 1})
    row = report("p").table.loc["opds"]
    assert row[["net_gain", "net_low", "net_high"]].tolist() == pytest.approx([2, 2, 2])
    assert row[["pa_gain", "pa_low", "pa_high"]].tolist() == pytest.approx([3, 3, 3])


def test_better_than_all_baselines_only_if_it_beats_each():
    add_run({"": 1, "vwap": -1})
    found = report("p")
    assert found.verdict == (
        "opds is better than VWAP after costs: +2.00 bp (95% interval +2.00 to +2.00). "
        "In costs and risk alone, without what prices gave, no difference is shown: 0.00 bp (95% interval 0.00 to "
        "0.00). It is better than all 4 baselines."
    )
    assert str(found).startswith(found.verdict) and is_said(found, found.verdict)
    assert list(found.baselines)[:4] == ["pa", "cost_bp", "net_pa", "ffr"]


def test_otherwise_it_says_which_it_beats_and_which_match_it():
    add_run({"": 1, "vwap": -1, "dynamic_vwap": 1 + NOISE, "static": 3}, {"": 7, "vwap": 2, "twap": 6})
    found = report("p")
    assert found.verdict.endswith(
        "It also beats TWAP. It loses to its own average schedule. "
        "Dynamic VWAP matches it, as far as these days can show."
    )
    assert found.table.loc["opds", ["baseline", "net_gain", "valid_gain"]].tolist() == ["vwap", 2, 5]
    assert found.baselines["standing"].tolist() == ["better", "better", "unclear", "worse"]


def test_the_user_names_the_baseline(capsys):
    add_run({"": 1, "vwap": -1, "mine": 3}, labels={**LABELS, "mine": "our desk's algo"})
    add_run({"": 1, "vwap": 0}, name="other")
    found = report("p", None, "mine")
    assert found.verdict.startswith("opds is worse than our desk's algo after costs: -2.00 bp")
    assert "It beats VWAP, TWAP, dynamic VWAP and its own" in found.verdict
    assert found.table["baseline"].tolist() == ["mine", "vwap"] and set(found.orders["baseline_score"]) == {3}
    assert is_said(found, "other has no baseline 'mine'") and "About our desk's algo." in Page().text
    assert main(["report", "p", "--baseline", "vwpa"]) == 1
    assert "Did you mean 'vwap'?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        (orders({"": -3, "vwap": 0}), "opds is worse than VWAP after costs: -3.00 bp"),
        (orders({"": 1 + NOISE, "vwap": 0}), "No difference shown between opds and VWAP after costs: +1.00 bp"),
        (orders({"": 0.003, "vwap": 0}), "opds is better than VWAP after costs: +0.0030 bp"),
        (orders({"": 3.204 + NOISE, "vwap": 0}), "(95% interval +0.001 to +6.407)"),
        (orders({"": 3.202 + NOISE, "vwap": 0}), "No difference shown"),
        (orders({"": 1e-6, "vwap": 0}), "No difference: opds equals VWAP after costs."),
        (orders({"": 50, "vwap": 0}, DAYS[:4]), "+50.00 bp, with no interval on fewer than 5 test days."),
    ],
)
def test_verdicts(test, verdict):
    add_run(test)
    found = report("p")
    assert verdict in found.verdict and is_said(found, verdict)
    assert not re.search(r"\b(nan|inf)\b", Path("p/report.html").read_text("utf-8") + str(found))


def test_without_costs_a_gain_is_not_bought_with_unfilled_shares():
    add_run(orders({"": 5, "vwap": 0}, ffr=0.8, cost_bp=0), costs=None)
    found = report("p")
    assert found.verdict.startswith("No difference shown between opds and VWAP with no costs charged")
    assert "fills 20.0 points less" in found.verdict and "beats" not in found.verdict


def test_a_run_that_kept_its_start():
    add_run({"": -1, "vwap": -1}, best=0)
    assert "equals VWAP after costs. It kept its VWAP start, as training" in report("p").verdict
    add_run({"": 1, "vwap": -1}, seed=2)
    assert "It kept its VWAP start in 1 of 2 runs" in report("p").verdict
    add_run({"": 1, "vwap": -1}, seed=3, best=0)
    assert "It kept its starting policy in 2 of 3 runs" in report("p").verdict


@pytest.mark.parametrize(
    ("objective", "columns"), [("cost", {"cost_bp": 1.75}), ("shortfall", {"risk_bp": 1.0, "vwap_risk_bp": 1.25})]
)
def test_the_gain_in_costs_and_risk_shows_through_the_luck_of_prices(objective, columns):
    add_run(orders({"": 0.25 + NOISE, "vwap": 0}, **columns), objective=objective)
    found = report("p")
    assert found.verdict.startswith("No difference shown")
    assert is_said(
        found, "In costs and risk alone, without what prices gave, it is better: +0.25 bp (95% interval +0.25"
    )
    assert found.table.filter(like="costs_and_risk").iloc[0].tolist() == pytest.approx([0.25] * 3)


def test_an_older_shortfall_run_does_not_pass_prices_off_as_risk():
    add_run(orders({"": 5, "vwap": 0}).drop(columns=["risk_bp", "vwap_risk_bp"]), objective="shortfall")
    assert "costs and risk" not in report("p").verdict and is_on_page("Prices and risk +5.00")


def test_runs_with_another_arrival_price_are_not_pooled_where_it_counts():
    for name, objective in (("a", "cost"), ("b", "shortfall")):
        add_run({"": 1}, name=name, objective=objective, arrival="first close")
        add_run({"": 1}, name=name, objective=objective, seed=2)
    found = report("p")
    assert found.table["seeds"].to_dict() == {"a": 2, "b": 1, "b (2)": 1} and "shortfall_bp" not in found.orders
    assert is_on_page("In runs of a, b it is the close of the order's first bar")


def test_incomplete_orders_are_counted_for_each_seed():
    for seed, rows in ((1, slice(0, 8)), (2, slice(8, 24))):
        ffr = np.ones(80) - 1e-15
        ffr[rows] = 0.999
        add_run(orders({"": 1}, ffr=ffr, vwap_ffr=[0.5] * 4 + [1] * 76), seed=seed)
    found = report("p")
    assert (found.table["incomplete"].item(), found.baselines.loc["vwap", "incomplete"]) == (0.15, 0.05)
    assert is_said(found, "Incomplete", "opds leaves 15.0% of the orders incomplete, against 5.0% for VWAP.")


@pytest.mark.parametrize("names", [["opds"], ["opds", "direct"]])
def test_the_terminal_gets_the_verdicts_and_one_table(names):
    for name in names:
        add_run({"": 1, "vwap": -1}, name=name)
    verdicts, table, closing = str(report("p")).split("\n\n")
    assert verdicts.count("is better than VWAP") == len(names) and "+2.00 to +2.00" in table
    assert "report.html" in closing.splitlines()[-1]


def test_a_run_that_kept_vwap_gets_no_zeros():
    add_run({"": -1, "vwap": -1, "static": -1}, best=0)
    assert not re.search(r"\b0\.00\b", str(report("p")))
    assert not any(map(is_on_page, ("Gain per order", "Whole gain", "By side", "By symbol", "Gain over VWAP")))


def test_the_objective_decides_and_the_errors_of_seeds_do_not_cancel():
    for seed, error in ((1, 3), (2, -3)):
        test = orders({"": -3, "vwap": -4}, net_pa=-50, tracking_bp=error, vwap_tracking_bp=[1, -7] * 40)
        add_run(test, seed=seed, objective="tracking")
    found = report("p")
    assert found.verdict.startswith("opds is better than VWAP at tracking the market's VWAP: +1.00 bp")
    assert (found.table["tracking_error"].item(), found.baselines.loc["vwap", "tracking_error"]) == (3, 5)
    assert found.table["gain_share"].item() == 0.25 and is_on_page("Tracking error", "5.00")


def test_the_gain_by_value_in_money_and_by_kind_of_order():
    is_large = np.arange(80) % 2 == 1
    test = orders(
        {"": np.where(is_large, 1, -2), "vwap": 0},
        symbol=np.where(is_large, "BIG", "001"),
        value=np.where(is_large, 9e6, 1e6),
        size=np.where(is_large, 0.1, 0.002),
    )
    add_run(test)
    found = report("p")
    figures = found.table.loc["opds", ["net_gain", "gain_share", "weighted_gain", "money_gain"]]
    assert figures.tolist() == pytest.approx([-0.5, -0.25, 0.7, 28_000])
    assert found.symbols["money_gain"].to_dict() == pytest.approx({"001": -8000, "BIG": 36_000})
    assert list(found.sizes["net_gain"].items()) == [("0.1% to 0.5%", -2), ("5% to 10%", 1)]
    assert is_on_page("+28,000", "-25.0%", "5% to 10%", "BIG") and is_said(found, "has the other sign: +0.70 bp")


def test_a_small_gain_by_value_shows_the_sign_that_is_claimed():
    is_large = np.arange(80) % 2 == 1
    add_run(orders({"": np.where(is_large, 0.01, -0.05) + NOISE, "vwap": 0}, value=np.where(is_large, 9e6, 1e6)))
    assert is_said(report("p"), "has the other sign: +0.0040 bp")


def test_avoided_penalty_is_told_apart():
    add_run(orders({"": -2, "vwap": -5}, vwap_pa=0, vwap_ffr=0.5, vwap_penalty_bp=4))
    found = report("p")
    assert found.table.loc["opds", ["net_gain", "avoided_penalty", "gain_share"]].tolist() == [3, 4, 0.6]
    assert is_said(found, "Of the 3.00 bp that opds gains, 4.00 bp is avoided penalty")
    assert is_on_page("Prices 0.00", "Fees, spread and impact -1.00", "Avoided penalty +4.00")


def test_costs_are_stated_and_so_is_a_mismatch():
    costs = {"fee_bp": 13.37, "half_spread_bp": 42.42, "by_symbol": {"NA": {"half_spread_bp": 7.125}}}
    add_run({}, costs=costs)
    add_run({}, name="same", costs={**costs, "impact": 0.142})
    found = report("p")
    assert is_on_page("fee of 13.37 bp", "a half spread of 42.42 bp", "impact of 0.142", "7.125")
    assert is_on_page("NA 13.37 0 7.125") and "do not compare" not in str(found)
    add_run({}, name="wide", costs={**costs, "by_symbol": {"NA": {"half_spread_bp": 9}}})
    assert is_said(report("p"), "were charged differently, so their figures do not compare with each other: opds, same")
    add_run({}, name="z", objective="shortfall", risk_aversion=2.5)
    assert is_said(report("p"), "have different objectives") and is_on_page("The risk aversion is 2.5")


def test_the_table_shows_the_settings_that_differ():
    def edit(name, section, **values):
        change(add_run({}, name=name) / "config.json", lambda saved: saved["config"][section].update(values))

    edit("a", "trainer", max_epoch=77, checkpoint_path="elsewhere")
    edit("b", "policy", kwargs={"lr": 0.0123, "gae_lambda": 0.8})
    edit("c", "network", **{"class": "Mine", "module_path": "mine.py", "kwargs": {"depth": 3}})
    found = report("p")
    assert found.table.filter(like=".").to_dict("list") == {
        "trainer.max_epoch": [77, 1, 1],
        "network.class": ["Recurrent", "Recurrent", "Mine"],
        "policy.kwargs.lr": [0.003, 0.0123, 0.003],
    }
    assert is_said(found, "policy.kwargs.lr", "0.0123")


def test_runs_that_left_the_test_days_untouched():
    add_run(None, {"": 4, "vwap": 1}, name="trial")
    found = report("p")
    assert found.verdict.startswith("No verdict") and found.table["valid_gain"].to_dict() == {"trial": 3}
    assert is_said(found, "+3.00", "Not scored on the test days: trial") and found.orders.empty
    add_run({"": 1, "vwap": 0})
    found = report("p")
    assert found.verdict.startswith("opds is better") and found.table["net_gain"].isna().tolist() == [False, True]


def test_the_first_verdict_is_of_the_config_that_did_best_in_validation():
    add_run({"": 5, "vwap": 0}, {"": 1, "vwap": 0}, name="lucky")
    add_run({"": -5, "vwap": 0}, {"": 2, "vwap": 0}, name="tuned")
    add_run({}, {"": 9, "vwap": 0}, name="a.walk-1-of-1")
    assert report("p").verdict.startswith("tuned is worse")


def test_seeds_must_beat_the_fitted_baseline_that_is_best_in_each_windows_validation():
    for window, seed, on_test, on_valid in ((1, 1, -3, -1), (1, 2, 7, -2), (2, 1, 5, -2), (2, 2, -1, -1)):
        add_run({"": 1, "static": on_test}, {"static": on_valid}, name=f"opds.walk-{window}-of-2", seed=seed)
    found = report("p", baseline="static")
    assert found.orders.groupby("window")["net_gain"].mean().to_dict() == {1: 4, 2: 2}


def test_drift_is_shown():
    add_run({"": [5.7, -5.1] * 40, "vwap": 0})
    found = report("p")
    assert found.sides["net_gain"].to_dict() == pytest.approx({"buy": 5.7, "sell": -5.1})
    assert is_said(found, "+5.70 bp on buys and -5.10 bp on sells. The gap between them points to the market's")


@pytest.mark.parametrize(("stored", "baseline"), [("format_1", "twap"), ("format_2", "vwap")])
def test_older_runs_report_their_stored_results(stored, baseline):
    shutil.copytree(STORED / stored, "old")
    found, test = report("old"), pd.read_csv("old/runs/opds/seed-1/test.csv")
    row = found.table.loc["opds"]
    assert (row["baseline"], row["pa"]) == (baseline, pytest.approx(test["pa"].mean()))
    assert row["net_gain"] == pytest.approx(test.get("net_pa", test["pa"]).mean() - found.baselines["net_pa"].iloc[0])
    assert ("TWAP alone" in str(found)) == (stored == "format_1") and found.sizes.empty
    assert not re.search(r"\bnan\b", found.path.read_text("utf-8") + str(found))
    assert contents("old/runs") == contents(STORED / stored / "runs")


def test_spread_over_seeds():
    for seed, score in ((1, 1.0), (2, 2.0), (10, 6.0)):
        add_run({"": score, "twap": 0, "vwap": 0}, seed=seed)
    found = report("p")
    spread = found.table.loc["opds", ["seeds", "score", "seed_min", "seed_max", "seed_std"]]
    assert spread.tolist() == pytest.approx([3, 3, 1, 6, 7**0.5])
    assert is_on_page("+1.00 to +6.00")


def test_unlike_and_unfinished_runs_are_not_pooled():
    add_run({"": 1})
    add_run({"": 5}, seed=2, vol_limit=0.1)
    add_run(orders({"": 7}, DAYS[:30]), seed=3)
    (add_run({"": 9}, seed=4) / "result.json").unlink()
    found = report("p")
    assert found.table["score"].to_dict() == {"opds": 1, "opds (2)": 5, "opds (3)": 7}
    assert "unfinished: opds seed 4" in str(found)


def test_the_page_does_not_grow_with_orders_and_symbols():
    random, dates = np.random.RandomState(0), np.repeat(DAYS, 100)
    steps = {f"step_{n}": random.rand(8000) / 5 for n in range(1, 11)}
    add_run(orders({"": random.normal(size=8000)}, dates, symbol=[f"S{n % 500}" for n in range(8000)], **steps))
    found = report("p")
    assert len(found.symbols) == 500 and "480 more" in Page().text
    assert found.path.stat().st_size < 80_000 and len(str(found).splitlines()) < 70


def test_the_page_and_the_notebook_escape_users_text_and_fetch_nothing():
    markup = '"><script>alert(1)</script><img src=x>'
    labels = {**LABELS, "vwap": markup}
    run = add_run(orders({}, symbol=markup), name="a&lt;b' onload='x", labels=labels, costs={"by_symbol": {markup: {}}})
    add_run({})
    change(run / "result.json", lambda result: result["examples"][0].update(symbol=markup))
    change(run / "config.json", lambda saved: saved["config"]["policy"].update({"class": markup}))
    change("p/project.json", lambda manifest: manifest.update(symbols=[markup]))
    for page in (Page(report("p")._repr_html_()), Page()):
        assert markup in page.text and "a&lt;b' onload='x" in page.text and "table" in page.tags
        assert not {"script", "img", "link", "iframe"} & set(page.tags)
        assert not {"src", "href", "onload"} & {name for name, _ in page.attributes}
        assert not re.search(r"url\(|@import", page.text)
    assert {("class", kind) for kind in ("valid", "train", "price", "traded")} <= set(page.attributes)


@pytest.mark.parametrize("synthetic", [True, False])
def test_synthetic_data_is_marked(synthetic, capsys):
    add_run({})
    change("p/project.json", lambda manifest: manifest.update(synthetic=synthetic))
    assert main(["report", "p", "--out", "pages/a.html"]) == 0
    page = Path("pages/a.html").read_text("utf-8")
    assert ("Synthetic data" in capsys.readouterr().out) == ("Synthetic data" in page) == synthetic


def test_refusals(capsys):
    assert main(["report", "p"]) == 1
    assert "no finished run" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"ends in \.html"):
        report("p", out="p/project.json")
    (add_run({}) / "test.csv").write_text("date\n")
    with pytest.raises(ValueError, match=r"test\.csv is damaged"):
        report("p")
