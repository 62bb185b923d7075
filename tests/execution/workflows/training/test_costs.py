"""Costs and the batched mode in a project."""

import json
import shutil

import pytest
from ruamel.yaml import YAML

from benchmarks.random_walk import random_walk
from qlib_rl_compat import cli
from qlib_rl_compat.execution import prepare, train
from tests.execution.project.bars import edit
from tests.execution.workflows.policies import reported

pytestmark = pytest.mark.one_stack


@pytest.fixture(scope="module")
def bars():
    return random_walk(0, symbols=2, days=12)


@pytest.fixture(scope="module")
def prepared(bars, tmp_path_factory):
    return prepare(bars, out=tmp_path_factory.mktemp("costs") / "project").path


@pytest.fixture
def project(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "project")


def config_of(project, name="opds"):
    return YAML(typ="safe").load(project / "configs" / f"{name}.yml")


def test_a_new_project_has_costs_unless_told_otherwise(bars, prepared, tmp_path):
    bars.to_csv("bars.csv", index=False)
    assert cli.main(["prepare", "bars.csv", "--out", "free", "--no-costs"]) == 0
    for name in ("opds", "ppo", "dqn"):
        new, free = config_of(prepared, name), config_of(tmp_path / "free", name)
        assert new["env"]["parallel_mode"] == free["env"]["parallel_mode"] == "batched"
        assert (new["simulator"]["vol_limit"], new["simulator"]["costs"]["impact"]) == (0.25, 0.142)
        assert free["simulator"]["vol_limit"] is None
        assert "costs" not in free["simulator"]


def test_a_short_run_keeps_each_symbols_vwap(project):
    for name in ("opds", "ppo", "dqn"):
        changes = {"trainer.max_epoch": 1, "trainer.val_every_n_epoch": 1, "trainer.episode_per_collect": 16}
        assert train(project, name, changes=changes, name=f"short_{name}").table["best_iteration"].item() == 0
        orders = reported(project, f"short_{name}/seed-1")
        assert list(orders["score"]) == pytest.approx(list(orders["vwap_score"]), abs=1e-9)


def test_without_the_floor_training_finds_a_schedule_about_as_cheap_as_vwap(project):
    edit(project, max_epoch=4, episode_per_collect=128, batch_size=128, val_every_n_epoch=2, floor=False)
    train(project)
    policy, vwap, twap = reported(project)[["cost_bp", "vwap_cost_bp", "twap_cost_bp"]].mean()
    assert policy < 1.1 * vwap < twap
    result = json.loads((project / "runs/opds/seed-1/result.json").read_text())
    validated = [row for row in result["history"] if "val/score" in row]
    assert result["best"] == max(validated, key=lambda row: row["val/score"])
    assert result["best"]["val/net_pa"] == pytest.approx(result["best"]["val/pa"] - result["best"]["val/cost_bp"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"fee_bp": -1}, r"simulator.costs.fee_bp is -1, but must be a number from 0"),
        ({"minibatches": "days"}, "must be steps or episodes"),
        ({"time_per_step": 60}, "needs bars_per_step: 12"),
    ],
)
def test_a_wrong_setting_is_named(project, values, message):
    edit(project, **values)
    with pytest.raises(ValueError, match=message):
        train(project)


@pytest.mark.parametrize("mode", ["batched", "dummy"])
def test_a_reward_of_ones_own_gets_the_costs_and_is_not_called_for_scoring(project, mode):
    (project / "mine.py").write_text(
        "from qlib.rl import Reward\n"
        "class Mine(Reward):\n"
        "    def reward(self, state):\n"
        "        assert state.order.start_time.day < 15, 'a test day'\n"
        "        return state.history_steps['net_pa'].iloc[-1]\n"
    )
    config = {**config_of(project), "reward": {"class": "Mine", "module_path": "mine"}}
    config["trainer"].update(max_epoch=1, episode_per_collect=2, val_every_n_epoch=5)
    config["env"].update(parallel_mode=mode, concurrency=2)
    (project / "configs/own.yml").write_text(json.dumps(config))
    train(project, "own")
    (row,) = json.loads((project / "runs/own/seed-1/result.json").read_text())["history"]
    assert row["reward"] == pytest.approx(row["net_pa"])
    assert row["cost_bp"] > 0
