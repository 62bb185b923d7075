"""report, on the stored project with results written to order."""

import json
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

pytestmark = [pytest.mark.one_stack, pytest.mark.two_stacks]

STORED = Path(__file__).parents[1] / "project" / "format_1"
DAYS = pd.bdate_range("2024-03-01", periods=40).strftime("%Y-%m-%d")


@pytest.fixture(autouse=True)
def project(scratch_folder):
    shutil.copytree(STORED, "p", ignore=shutil.ignore_patterns("runs", "data"))


def add_run(pa, dates=DAYS, seed=1, name="opds", **columns):
    run = Path(shutil.copytree(STORED / "runs/opds/seed-1", f"p/runs/{name}/seed-{seed}"))
    orders = {"date": dates, "symbol": "NA", "direction": "buy", "amount": 1, "pa": pa}
    pd.DataFrame({**orders, "ffr": 1, "twap_pa": 0, "twap_ffr": 1, **columns}).to_csv(run / "test.csv", index=False)
    return run


def add_judged_run(test, valid, seed=1, name="opds"):
    """Each maps the policy ("") and some baselines to their net PA. The other baselines have -9."""
    run = Path(shutil.copytree(STORED.with_name("format_2") / "runs/opds/seed-1", f"p/runs/{name}/seed-{seed}"))
    for file, figures in (("test.csv", test), ("valid.csv", valid)):
        orders = pd.read_csv(run / file).iloc[[0] * 80].assign(date=np.repeat(DAYS, 2), direction=["buy", "sell"] * 40)
        for each in ("", "twap", "vwap", "almgren_chriss", "static"):
            orders[f"{each}_pa".lstrip("_")] = orders[f"{each}_net_pa".lstrip("_")] = figures.get(each, -9)
        orders.to_csv(run / file, index=False)


def change(path, edit):
    content = json.loads(Path(path).read_text())
    edit(content)
    Path(path).write_text(json.dumps(content))


class Page(HTMLParser):
    def __init__(self, path="p/report.html"):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_the_difference_is_paired():
    market = np.random.RandomState(0).normal(0, 50, len(DAYS))
    add_run(market + 2, twap_pa=market)
    found = report("p")
    assert found.table.loc["opds", ["pa_gain", "pa_low", "pa_high"]].tolist() == pytest.approx([2, 2, 2])
    assert str(found).startswith("opds is better than TWAP with no costs charged: +2.00 bp (95% interval +2.00 to")
    assert "opds seed 1 cannot be run again for the baselines" in str(found)


def test_a_run_with_costs_is_judged_after_them():
    add_run(np.full(len(DAYS), 2.0), cost_bp=6, net_pa=-4, twap_cost_bp=1, twap_net_pa=-1)
    add_run(np.full(len(DAYS), 2.0), name="free")
    found = report("p")
    assert found.table.loc["opds", ["pa_gain", "cost_bp", "net_pa", "net_gain"]].tolist() == [2, 6, -4, -3]
    assert "opds is worse than TWAP after costs: -3.00 bp" in str(found)
    assert "opds is worse than TWAP after costs: -3.00 bp" in Page().text
    assert "free is better than TWAP with no costs charged: +2.00 bp" in str(found)


def test_the_baseline_is_chosen_on_validation_days():
    add_judged_run({"": 1, "vwap": -1, "static": 3}, {"": 7, "vwap": 2, "static": 1})
    found = report("p")
    assert found.table.loc["opds", ["baseline", "net_gain", "valid_gain"]].tolist() == ["vwap", 2, 5]
    assert found.baselines["net_pa"].to_dict() == {"twap": -9, "vwap": -1, "almgren_chriss": -9, "static": 3}
    assert list(found.baselines) == ["pa", "cost_bp", "net_pa", "ffr"]
    assert found.verdict == (
        "opds is better than the best baseline (VWAP) after costs: +2.00 bp (95% interval +2.00 to +2.00)."
    )
    assert str(found).startswith(found.verdict) and Page().text.split("}\n")[-1].strip().startswith(found.verdict)
    assert "not shown to be better than its own average schedule" in str(found)


def test_the_first_verdict_is_of_the_config_that_did_best_in_validation():
    add_judged_run({"": 5, "twap": 0}, {"": 1, "twap": 0}, name="lucky")
    add_judged_run({"": -5, "twap": 0}, {"": 2, "twap": 0}, name="tuned")
    assert report("p").verdict.startswith("tuned is worse")


def test_seeds_must_beat_the_best_of_their_static_schedules():
    add_judged_run({"": 1, "static": -3}, {"static": -3})
    add_judged_run({"": 1, "static": 1}, {"static": 1}, seed=2)
    assert report("p").table.loc["opds", ["baseline", "net_gain"]].tolist() == ["static", 0]


def test_a_walk_forward_run_does_not_come_first():
    add_judged_run({}, {"": 9}, name="a.walk-1-of-1")
    add_judged_run({}, {"": 1}, name="b")
    assert " between b and " in report("p").verdict


def test_each_walk_forward_window_has_its_own_baseline():
    add_judged_run({"": 0, "twap": -1, "vwap": 50}, {"twap": 0}, name="opds.walk-1-of-2")
    add_judged_run({"": 0, "vwap": -3}, {"vwap": 50}, name="opds.walk-2-of-2")
    assert report("p").table.iloc[0][["baseline", "net_gain", "orders"]].tolist() == ["twap, vwap", 2, 160]


def test_drift_is_shown():
    add_judged_run({"": [5.7, -5.1] * 40, "twap": 0}, {"twap": 0})
    found = report("p")
    assert found.sides["net_gain"].to_dict() == pytest.approx({"buy": 5.7, "sell": -5.1})
    assert "+5.70 bp on buys and -5.10 bp on sells. Opposite signs point to the market's drift" in Page().text
    assert "40 of 40 orders have the most common schedule" in Page().text


def test_a_run_of_format_1_gets_all_baselines_and_stays_as_it_is():
    shutil.copytree(STORED, "old")
    found = report("old")
    assert len(found.baselines) == 4 and found.table.loc["opds", "cost_bp"] == 0
    assert contents("old/runs") == contents(STORED / "runs")
    path = "old/runs/opds/seed-1/test.csv"
    pd.read_csv(path, dtype={"symbol": str}).assign(pa=3).to_csv(path, index=False)
    assert "no longer gives the results in its test.csv" in str(report("old"))


def test_days_are_resampled_not_orders():
    by_day = np.random.RandomState(1).normal(0, 10, len(DAYS))
    add_run(np.repeat(by_day, 25), np.repeat(DAYS, 25))
    row = report("p").table.loc["opds"]
    assert (row["orders"], row["days"]) == (1000, 40)
    assert row["pa_high"] - row["pa_low"] == pytest.approx(2 * 1.96 * by_day.std() / np.sqrt(40), rel=0.05)


def test_spread_over_seeds():
    for seed, pa in ((1, 1.0), (2, 2.0), (10, 6.0)):
        add_run(pa, seed=seed)
    found = report("p")
    assert found.table.loc["opds", ["seeds", "pa", "seed_min", "seed_max", "seed_std"]].tolist() == pytest.approx(
        [3, 3, 1, 6, 7**0.5]
    )
    assert "+1.00 to +6.00" in str(found)


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        ({"pa": -3}, "is worse than TWAP"),
        ({"pa": [9, -8] * 20}, "No difference shown"),
        ({"pa": 1e-12}, "No difference shown"),
        ({"pa": 50, "dates": DAYS[:4]}, "no interval on fewer than 5 test days"),
        ({"pa": 5, "ffr": 0.8}, "No difference shown between opds and TWAP"),
    ],
)
def test_verdicts(run, verdict):
    add_run(**run)
    assert verdict in str(report("p"))
    page = Page()
    assert verdict in page.text
    assert not any(re.search(r"\b(nan|inf)\b", value or "") for _, value in page.attributes)


def test_unlike_and_unfinished_runs_are_not_pooled():
    add_run(1)
    change(add_run(5, seed=2) / "config.json", lambda saved: saved["config"]["simulator"].update(vol_limit=0.1))
    add_run(7, DAYS[:30], seed=3)
    (add_run(9, seed=4) / "result.json").unlink()
    found = report("p")
    assert found.table["pa"].to_dict() == {"opds": 1, "opds (2)": 5, "opds (3)": 7}
    assert "unfinished: opds seed 4" in str(found)


def test_the_page_is_self_contained_and_escapes_users_text():
    attack = '"><script>alert(1)</script><img src=x>'
    run = add_run(1, name="a&lt;b' onload='x")
    change(run / "result.json", lambda result: result["examples"][0].update(symbol=attack))
    change(run / "config.json", lambda saved: saved["config"]["policy"].update({"class": attack}))
    change("p/project.json", lambda manifest: manifest.update(symbols=[attack]))
    report("p")
    page = Page()
    assert page.text.count(attack) == 4 and "a&lt;b' onload='x" in page.text
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onload"} & {name for name, _ in page.attributes}
    assert not re.search(r"url\(|@import", page.text)
    assert {("class", kind) for kind in ("valid", "train", "price", "traded")} <= set(page.attributes)


@pytest.mark.parametrize("synthetic", [True, False])
def test_synthetic_data_is_marked(synthetic, capsys):
    add_run(1)
    change("p/project.json", lambda manifest: manifest.update(synthetic=synthetic))
    assert main(["report", "p", "--out", "pages/a.html"]) == 0
    assert ("Synthetic data" in capsys.readouterr().out) == ("Synthetic data" in Page("pages/a.html").text) == synthetic


def test_refusals(capsys):
    assert main(["report", "p"]) == 1
    assert "no finished run" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"ends in \.html"):
        report("p", out="p/project.json")
    (add_run(1) / "test.csv").write_text("date\n")
    with pytest.raises(ValueError, match=r"test\.csv is damaged"):
        report("p")
