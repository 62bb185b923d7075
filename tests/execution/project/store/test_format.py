"""A project is a stored format: it opens on every stack, wherever it is moved, with Qlib's commands too.

format_1/ was prepared from `make_bars(days=5)` and trained with a tiny network on the reference stack.
format_2/ was prepared from `night_project`'s bars and orders, and trained with a tiny network.
format_3/ and format_4/ were written by write_sample.py, as it was at the time.
Never regenerate them.
"""

import json
import pickletools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qlib.rl.contrib.backtest import backtest
from qlib.rl.contrib.naive_config_parser import get_backtest_config_fromfile

from qlib_rl_compat.execution import evaluate, load, prepare, report, train
from tests.execution.project.bars import NIGHT_HOURS, contents, edit, futures, make_bars, save, shorten, table

STORED = Path(__file__).parents[1] / "format_1"
SECOND = STORED.with_name("format_2")
THIRD = STORED.with_name("format_3")
FOURTH = STORED.with_name("format_4")
RUN = "runs/opds/seed-1"


def qlibs_backtest(name, with_simulator=False):
    return backtest(get_backtest_config_fromfile(f"configs/{name}.yml"), with_simulator).sort_index()


def own_results(project="."):
    """Of the orders that Qlib's backtest runs."""
    results = pd.read_csv(Path(project, RUN, "test.csv"), dtype={"symbol": str}).sort_values(["symbol", "date"])
    orders = pd.read_pickle(Path(project, "data/orders/backtest.pkl")).reset_index()
    sides = {
        (str(order.date.date()), order.instrument, ("sell", "buy")[order.order_type]) for order in orders.itertuples()
    }
    return results[[(row.date, row.symbol, row.direction) in sides for row in results.itertuples()]]


def without_openings(files):
    """The files that every format has."""
    return {name: data for name, data in files.items() if not name.startswith("pickle/opening/")}


def test_every_stack_writes_the_same_data():
    prepare(save(make_bars(days=5)), out="p")
    new, stored = contents("p/data"), contents(FOURTH / "data")
    assert new.keys() == stored.keys() and without_openings(new).keys() == contents(STORED / "data").keys()
    stored.update(contents(STORED / "data"))
    # Logarithms may differ in the last bit between processors.
    assert [name for name in new if new[name] != stored[name] and not name.startswith("pickle/feature/")] == []
    pd.testing.assert_frame_equal(table("p", "feature", "000001"), table(STORED, "feature", "000001"), rtol=1e-6)


def test_pickles_name_only_public_classes():
    pickles = [data for name, data in contents(STORED / "data").items() if name.endswith(".pkl")]
    assert {name for data in pickles for op, name, _ in pickletools.genops(data) if "GLOBAL" in op.name} == {
        "numpy array",
        "numpy ndarray",
        "pandas DataFrame",
        "pandas DatetimeIndex",
        "pandas MultiIndex",
        "qlib.data.dataset DatasetH",
        "qlib.data.dataset.handler DataHandler",
    }


@pytest.mark.core
def test_a_stored_project_works_after_a_move(monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, Path("a new place (副本)").resolve()))
    expected = own_results(STORED)
    assert expected["pa"].abs().min() > 0.01
    assert report(".").table.loc["opds", "pa"] == pytest.approx(pd.read_csv(f"{RUN}/test.csv")["pa"].mean())
    np.testing.assert_allclose(qlibs_backtest("backtest_opds")["pa"], expected["pa"], atol=1e-3)
    train(".", resume=True)
    np.testing.assert_allclose(own_results()["pa"], expected["pa"], atol=1e-6)
    edit(".", max_epoch=3)
    assert train(".", resume=True).table["iterations"].tolist() == [3]


def test_a_newer_format_is_refused():
    manifest = Path(shutil.copytree(STORED, "p"), "project.json")
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 99}))
    for command in (train, report):
        with pytest.raises(ValueError, match=r"has format 99.*Upgrade"):
            command("p")


def test_qlibs_backtest_agrees_on_new_york_hours(monkeypatch):
    prepare(save(make_bars(["AAPL"], 5, range(570, 960, 15))), out="p")
    monkeypatch.chdir("p")
    shorten(".", max_epoch=1)
    train(".")
    assert own_results()["pa"].abs().min() > 0.01
    np.testing.assert_allclose(qlibs_backtest("backtest_opds")["pa"], own_results()["pa"], atol=1e-3)
    twap = qlibs_backtest("twap", with_simulator=True)
    np.testing.assert_allclose(twap[["pa", "ffr"]], [[0, 1]], atol=1e-3)


def night_bars():
    bars, _ = futures(NIGHT_HOURS, days=4)
    return bars.assign(alpha=bars.index % 7)


def night_project(out):
    """All that format 2 added: a night session, a signal, and orders with windows."""
    _, days = futures(NIGHT_HOURS, days=4)
    own = pd.DataFrame({"date": days.unique()[1:], "amount": 100, "direction": "buy", "start": "22:00", "end": "10:00"})
    return prepare(night_bars(), out=out, orders=own, features="alpha")


def test_format_2_is_written_as_it_was_stored():
    new, stored = without_openings(contents(night_project("p").path / "data")), contents(SECOND / "data")
    assert new.keys() == stored.keys()
    assert [name for name in new if new[name] != stored[name] and not name.startswith("pickle/feature/")] == []
    pd.testing.assert_frame_equal(table("p", "feature", "AU"), table(SECOND, "feature", "AU"), rtol=1e-6)


def test_a_stored_project_of_format_2_works(monkeypatch):
    monkeypatch.chdir(shutil.copytree(SECOND, Path("p").resolve()))
    expected = own_results(SECOND)
    assert expected[["start", "end"]].to_numpy().tolist() == [["22:00", "10:00"]] and expected["pa"].abs().min() > 0.01
    np.testing.assert_allclose(qlibs_backtest("backtest_opds")["pa"], expected["pa"], atol=1e-3)
    train(".", resume=True)
    assert report(".").table.loc["opds", "pa"] == pytest.approx(expected["pa"].mean(), abs=1e-6)
    edit(".", max_epoch=2)
    assert train(".", resume=True).table["iterations"].tolist() == [2]


def test_a_stored_project_of_format_3_works():
    project = Path(shutil.copytree(THIRD, "p"))
    stored = pd.read_csv(project / "runs/tracking/seed-1/test.csv", dtype={"symbol": str})
    (project / "mine.py").write_text("raise ImportError")
    before = contents(project)
    assert report(project, "page.html").orders["score"].mean() == pytest.approx(stored["score"].mean())
    order = stored.iloc[0]
    fills = load(project, "tracking").schedule(make_bars(days=5), *order[["symbol", "date", "amount", "direction"]])
    assert fills["amount"].sum() == pytest.approx(order["amount"] * order["ffr"])
    assert set(evaluate(project, make_bars(days=7), out="page.html").table.index) == {"own", "tracking"}
    assert {name: data for name, data in contents(project).items() if "__pycache__" not in name} == before
    assert train(project, "tracking", resume=True).table.loc[1, "test_score"] == pytest.approx(stored["score"].mean())
    with pytest.warns(UserWarning, match="goes on with its copy"):
        further = train(project, "own", resume=True, changes={"trainer.max_epoch": 2}).table
    assert further.loc[1, "iterations"] == 2 and further["test_score"].notna().all()


def test_a_stored_project_of_format_4_works():
    project = Path(shutil.copytree(FOURTH, "p"))
    stored = pd.read_csv(project / "runs/shortfall/seed-1/test.csv", dtype={"symbol": str})
    assert report(project).table.loc["shortfall", "score"] == pytest.approx(stored["score"].mean())
    again = evaluate(project, make_bars(days=5), config="shortfall").orders
    train(project, "shortfall", resume=True)
    for found in (again, report(project).orders):
        for name in ("score", "shortfall_bp", "risk_bp", "step_1"):
            assert list(found[name]) == pytest.approx(list(stored[name]), abs=1e-5)
    assert load(project, "own").seed == 1


@pytest.mark.parametrize(
    ("sample", "config", "bars", "window"),
    [
        (STORED, "opds", make_bars(days=5), ()),
        (SECOND, "opds", night_bars(), ("22:00", "10:00")),
        (THIRD, "tracking", make_bars(days=5), ()),
        (FOURTH, "shortfall", make_bars(days=5), ()),
    ],
    ids=["format 1", "format 2", "format 3", "format 4"],
)
def test_a_stored_policy_gives_the_schedules_that_its_release_gave(sample, config, bars, window):
    """A run's result.json has the share of some test orders that was traded in each bar, to six decimals."""
    examples = json.loads((sample / "runs" / config / "seed-1/result.json").read_bytes())["examples"]
    policy = load(shutil.copytree(sample, "p"), config)
    assert examples
    for order in examples:
        fills = policy.schedule(bars, order["symbol"], order["date"], order["amount"], order["direction"], *window)
        assert list(fills.index.strftime("%H:%M")) == order["times"]
        assert list(fills["amount"] / order["amount"]) == pytest.approx(order["policy"], abs=1e-6)
