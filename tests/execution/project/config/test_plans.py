"""Changes to a config are stored with their run, and the test days can wait."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import evaluate, load, prepare, report, train
from qlib_rl_compat.execution.project.config import plans
from qlib_rl_compat.execution.workflows import qlib_setup
from tests.execution.project.bars import contents, edit, make_bars, shorten
from tests.execution.workflows.training.test_train import result, same, weights

pytestmark = pytest.mark.one_stack
LATEST = "seed-1/checkpoints/latest.pth"


@pytest.fixture(autouse=True)
def project(scratch_folder):
    prepare(make_bars(days=6), out="p")
    shorten("p", max_epoch=1, floor="false")


def test_a_trial_equals_the_edited_file_and_needs_none():
    shutil.copytree("p", "edited")
    edit("edited", lr=0.01, max_epoch=2)
    train("edited", "opds", [1])
    configs = contents("p/configs")
    assert train("p", changes={"policy.kwargs.lr": np.float64(0.01)}).name == "opds-lr=0.01"
    assert contents("p/configs") == configs
    Path("p/configs/opds.yml").unlink()
    assert main(["train", "p", "--config", "opds-lr=0.01", "--set", "trainer.max_epoch=2", "--resume"]) == 0
    assert same(weights(f"p/runs/opds-lr=0.01/{LATEST}"), weights(f"edited/runs/opds/{LATEST}"))
    assert load("p").config == "opds-lr=0.01"
    assert list(report("p").table.index) == list(evaluate("p", make_bars(days=8)).table.index) == ["opds-lr=0.01"]


def test_the_test_days_can_be_scored_later(capsys):
    hidden = Path("p/data/orders/test").rename("hidden")
    assert main(["train", "p", "--set", "policy.kwargs.lr=1e-3", "--name", "a", "--seeds", "2", "--no-test"]) == 0
    assert "left untouched" in capsys.readouterr().out
    assert not Path("p/runs/a/seed-2/test.csv").exists()
    hidden.rename("p/data/orders/test")
    at_once = train("p", seeds=[2], changes={"policy.kwargs.lr": 1e-3}, name="b")
    pd.testing.assert_frame_equal(train("p", "a", resume=True).table, at_once.table)
    with pytest.raises(ValueError, match=r"has runs of a, b\. Name one"):
        load("p")
    with pytest.raises(ValueError, match=r"another policy\.kwargs\.lr, and a trial's runs share"):
        train("p", seeds=[3], changes={"policy.kwargs.lr": 0.1}, name="a")


def test_the_table_shows_the_figure_that_chose_the_checkpoint(caplog):
    with caplog.at_level(logging.INFO):
        trained = train("p", changes={"trainer.monitor": "val/reward"}, name="t")
    run = Path("p/runs/t/seed-1")
    best = result(run)["best"]["val/reward"]
    assert trained.table.loc[1, "valid_best"] == best
    assert trained.table.loc[1, "valid_score"] == pytest.approx(pd.read_csv(run / "valid.csv")["net_pa"].mean())
    assert f"{best:+.5g}" in str(trained) and "<th>best val/reward</th>" in trained._repr_html_()
    assert [record.message for record in caplog.records if record.name.startswith("qlib.rl")] == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"changes": {"trainer.max_epochs": 1}}, "unknown key trainer.max_epochs. Did you mean 'max_epoch'"),
        ({"changes": {"policy.kwargs.lrr": 1}}, "unknown key lrr. Did you mean 'lr'"),
        ({"changes": {"policy.kwargs.lr.x": 1}}, "names no setting"),
        ({"changes": {"action_interpreter.kwargs.paces.9": 1}}, "names no setting"),
        ({"changes": {"policy.kwargs.lr": object()}}, "cannot store"),
        ({"changes": ["policy.kwargs.lr=1"]}, "must be a mapping"),
        *(({"name": name}, "cannot name a run's folder") for name in ("../x", "", "a.walk-1-of-2", "nul", "a" * 99)),
        ({"name": "PPO"}, "name of a config file"),
        ({"test": False, "walk_forward": 2}, "cannot go with --no-test"),
        ({"seeds": [1.5]}, "whole numbers"),
    ],
)
def test_mistakes_start_no_run(keywords, message):
    with pytest.raises(ValueError, match=message):
        train("p", **keywords)
    assert not list(Path("p").glob("runs/*/seed-*"))


def test_a_config_that_cannot_be_loaded_does_not_stop_evaluate():
    train("p")
    Path(shutil.copytree("p/runs/opds", "p/runs/broken"), "seed-1/checkpoints/best.pth").unlink()
    found = evaluate("p", make_bars(days=8))
    assert list(found.table.index) == ["opds"]
    assert any(note.startswith("Left out broken: ") and "best.pth is missing" in note for note in found.notes)
    with pytest.raises(ValueError, match=r"best\.pth is missing"):
        evaluate("p", make_bars(days=8), None, "broken")


def test_different_trials_never_share_a_name():
    def name_of(key, **options):
        return train("p", changes={key: 1}, test=False, **options).name

    every, one = "simulator.costs.fee_bp", "simulator.costs.by_symbol.600000.fee_bp"
    names = [name_of(every), name_of(one)]
    assert names[0] == "opds-fee_bp=1" != names[1]
    train("p", names[1], changes={"trainer.max_epoch": 2}, resume=True)
    shutil.rmtree(Path("p/runs", names[0]))
    assert name_of(one, resume=True) == names[1]
    with pytest.raises(ValueError, match="would share a folder"):
        name_of(every, name=names[1].upper())


def test_a_trial_has_its_name_from_the_moment_it_starts(monkeypatch):
    def meanwhile(command):
        seen.append(plans.choose(Path("p"), "opds", {"simulator.costs.by_symbol.X.fee_bp": 1}, None, False)[0])
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(qlib_setup, "install_patches", meanwhile)
    with pytest.raises(KeyboardInterrupt):
        train("p", changes={"simulator.costs.fee_bp": 1})
    assert seen[0].startswith("opds-fee_bp=1-") and not list(Path("p").glob("runs/*/seed-*"))
