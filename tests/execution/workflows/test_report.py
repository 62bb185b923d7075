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
    assert "opds beats TWAP by 2.00 bp" in str(found)


def test_a_run_with_costs_is_judged_after_them():
    add_run(np.full(len(DAYS), 2.0), cost_bp=6, net_pa=-4, twap_cost_bp=1, twap_net_pa=-1)
    add_run(np.full(len(DAYS), 2.0), name="free")
    found = report("p")
    assert found.table.loc["opds", ["pa_gain", "cost_bp", "net_pa", "net_gain"]].tolist() == [2, 6, -4, -3]
    assert "opds trails TWAP by 3.00 bp after costs" in str(found)
    assert "opds trails TWAP by 3.00 bp after costs" in Page().text
    assert "free beats TWAP by 2.00 bp on held-out days" in str(found)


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
    assert "from seed 2, the middle one" in Page().text


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        ({"pa": -3}, "trails TWAP by 3.00 bp"),
        ({"pa": [9, -8] * 20}, "no clear difference"),
        ({"pa": 1e-12}, "no clear difference"),
        ({"pa": 50, "dates": DAYS[:4]}, "cannot be judged on fewer than 5 test days"),
        ({"pa": 5, "ffr": 0.8}, "FFR differs by -20.0 points (95% interval -20.0 to -20.0)"),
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
    assert page.text.count(attack) == 3 and "a&lt;b' onload='x" in page.text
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
