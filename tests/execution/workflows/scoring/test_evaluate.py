"""Trained policies on later bars, and walk-forward training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.random_walk import random_walk
from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import evaluate, load, prepare, report, train
from qlib_rl_compat.execution.project import orders as order_lists
from tests.execution.project.bars import contents, make_bars, save, shorten
from tests.execution.workflows.policies import lively_project, reported

EVERYTHING = random_walk(3, symbols=2, days=22)
EVERYTHING["alpha"] = np.random.RandomState(0).normal(size=len(EVERYTHING)) + (EVERYTHING["datetime"] > "2024-01-19")
BARS, LATER = EVERYTHING[EVERYTHING["datetime"] < "2024-01-19"], EVERYTHING[EVERYTHING["datetime"] > "2024-01-22"]
pytestmark = pytest.mark.one_stack


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return lively_project(BARS, tmp_path_factory.mktemp("evaluate") / "project", features="alpha")


@pytest.fixture
def project(trained):
    return Path(shutil.copytree(trained, "p"))


def test_the_projects_own_bars_give_its_report_and_seen_days_are_counted(project):
    before = contents(project / "runs")
    own, found = report(project), evaluate(project, bars=BARS)
    pd.testing.assert_frame_equal(found.orders, own.orders, atol=1e-9)
    pd.testing.assert_frame_equal(found.baselines, own.baselines)
    assert found.verdict == own.verdict == str(found).splitlines()[0]
    assert (found.seen_days, found.table.loc["opds", "days"]) == (11, 2)
    assert "Left out 11 days with 44 orders" in str(found)
    assert (found.path.name, contents(project / "runs")) == ("evaluation.html", before)


def test_later_bars_have_the_training_scale_and_the_projects_history(project):
    whole = lively_project(EVERYTHING, "whole", features="alpha", valid_from="2024-01-15", test_from="2024-01-17")
    expected = reported(whole).query("date > '2024-01-18'").reset_index(drop=True)
    found = evaluate(project, EVERYTHING[EVERYTHING["datetime"] > "2024-01-18"])
    assert found.seen_days == 0 and len(expected) == 32
    pd.testing.assert_frame_equal(found.orders[list(expected)], expected, atol=1e-9, check_dtype=False)


def test_the_command_with_orders_and_a_new_symbol(project, capsys):
    orders = "date,symbol,qty,side,start,note\n2024-01-24,new,500,buy,13:00,a\n2024-01-22,S0,5,sell,,b\n"
    files = save(LATER.replace({"S1": "NEW"})), save(orders, "orders.csv")
    assert main(["evaluate", "p", "--bars", files[0], "--orders", files[1], "--out", "next.html"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("No difference shown between opds") and Path("next.html").exists()
    for note in ("not trained on NEW", "Unused columns of orders.csv: 'note'", "line 3: S0 on 2024-01-22 is left out"):
        assert note in printed
    (row,) = evaluate("p", *files).orders.to_dict("records")
    fills = load("p", new_symbols=True).schedule(files[0], "NEW", "2024-01-24", 500, "buy", start="13:00")
    assert (row["start"], row["cost_bp"]) == ("13:00", pytest.approx(fills["cost_bp"] @ fills["amount"] / 500))


@pytest.mark.parametrize(
    ("bars", "message"),
    [
        (BARS[BARS["datetime"] < "2024-01-17"], "already seen all 11 days.*up to 2024-01-16"),
        (LATER[LATER["datetime"] < "2024-01-23"], "Too little history"),
        (LATER[::3], "15 minutes long"),
        (LATER.drop(columns="alpha"), "no column 'alpha'"),
    ],
)
def test_refusals(project, bars, message):
    with pytest.raises(ValueError, match=message):
        evaluate(project, bars)
    assert not (project / "evaluation.html").exists()


def test_a_stored_project_of_format_1():
    project = shutil.copytree(Path(__file__).parents[2] / "project" / "format_1", "p")
    stored, found = reported(Path(project)), evaluate(project, make_bars(days=11))
    assert list(found.orders["pa"][: len(stored)]) == pytest.approx(list(stored["pa"]))
    assert (found.table.loc["opds", "days"], len(found.baselines)) == (7, 6)


def periods(run):
    splits = json.loads(Path("p/runs", run, "seed-1/result.json").read_text())["splits"]
    return [f"{part['first'][-2:]}-{part['last'][-2:]}" for part in splits.values()]


def test_walk_forward(capsys):
    shorten(prepare(BARS, out="p").path, max_epoch=1)
    assert main(["train", "p", "--walk-forward", "2"]) == 0
    assert capsys.readouterr().out.split()[:2] == ["seed", "window"]
    assert periods("opds.walk-1-of-2") == ["02-10", "11-12", "15-16"]
    assert periods("opds.walk-2-of-2") == ["04-12", "15-16", "17-18"]
    found, windows = report("p"), [reported(Path("p"), f"opds.walk-{n}-of-2/seed-1") for n in (1, 2)]
    assert found.table["days"].to_dict() == {"opds (walk-forward 2)": 4}
    assert list(found.orders["net_pa"]) == list(pd.concat(windows)["net_pa"])
    assert load("p").config == "opds.walk-2-of-2"
    assert evaluate("p", EVERYTHING).orders["date"].min() == "2024-01-17"

    with pytest.raises(ValueError, match="--resume to continue"):
        train("p", walk_forward=2)
    for count in (0, 5, True):
        with pytest.raises(ValueError, match="from 1 to 4"):
            train("p", walk_forward=count)
    Path("p/runs/opds.walk-2-of-2/seed-1/result.json").unlink()
    with pytest.raises(ValueError, match="not all of its windows are finished"):
        report("p")
    train("p", walk_forward=2, resume=True)
    pd.testing.assert_frame_equal(report("p").table, found.table)


def test_walk_forward_trains_on_the_orders_that_validation_left_out(monkeypatch):
    monkeypatch.setitem(order_lists.MOST_GENERATED, "valid", 6)
    shorten(prepare(BARS, out="p", valid_from="2024-01-10", test_from="2024-01-18").path, max_epoch=1)
    train("p", walk_forward=3)
    splits = json.loads(Path("p/runs/opds.walk-3-of-3/seed-1/result.json").read_text())["splits"]
    assert (splits["train"]["first"], splits["train"]["last"]) == ("2024-01-08", "2024-01-10")
    assert (splits["train"]["orders"], splits["valid"]["orders"]) == (4 * splits["train"]["days"], 6)
