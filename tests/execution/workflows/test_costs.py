"""Costs and the batched mode in a project."""

import json
import shutil

import pandas as pd
import pytest
from qlib.rl.trainer import Trainer
from ruamel.yaml import YAML

from benchmarks.volume_curve import costs, random_walk
from qlib_rl_compat import cli
from qlib_rl_compat.execution import prepare, train
from qlib_rl_compat.execution.project import settings
from qlib_rl_compat.execution.workflows.agent import Agent
from qlib_rl_compat.execution.workflows.scoring import score
from tests.execution.project.bars import edit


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


def test_the_volume_curve_comes_from_the_training_days(bars, prepared):
    first_validation_day = json.loads((prepared / "project.json").read_text())["splits"]["valid"]["first"]
    later = (bars["datetime"] >= first_validation_day) & (bars["datetime"].dt.hour == 10)
    other = prepare(bars.assign(volume=bars["volume"] * (1 + 9 * later)), out="other").path
    curve, same = (config_of(each)["action_interpreter"]["kwargs"]["curve"] for each in (prepared, other))
    assert curve == same
    assert min(curve[0], curve[-1]) > 4 * curve[4]


def test_the_test_orders_get_the_same_costs_on_the_engine_and_on_simulators(project):
    edit(project, max_epoch=1, episode_per_collect=32)
    train(project)
    config = settings.located(config_of(project), project)
    agent = Agent(config, 1)
    agent.policy.load_state_dict(Trainer.get_policy_state_dict(project / "runs/opds/seed-1/checkpoints/best.pth"))
    agent.is_batched = False
    stored, simulated = pd.read_csv(project / "runs/opds/seed-1/test.csv"), score(agent, 0).test
    assert (stored[["cost_bp", "twap_cost_bp"]] > 0).all().all()
    pd.testing.assert_frame_equal(stored, simulated, check_dtype=False, atol=1e-6)


def test_training_finds_a_schedule_about_as_cheap_as_vwap(project):
    edit(project, max_epoch=4, episode_per_collect=128, batch_size=128, val_every_n_epoch=2)
    train(project)
    policy, vwap, twap = costs(project, "opds", 1)
    assert policy < 1.1 * vwap < twap
    result = json.loads((project / "runs/opds/seed-1/result.json").read_text())
    validated = [row for row in result["history"] if "val/reward" in row]
    assert result["best"] == max(validated, key=lambda row: row["val/reward"])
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


def test_a_reward_of_ones_own_is_refused_before_a_run_exists_and_gets_costs_under_dummy(project):
    (project / "mine.py").write_text(
        "from qlib.rl import Reward\n"
        "class Mine(Reward):\n"
        "    def reward(self, state):\n"
        "        return state.history_steps['net_pa'].iloc[-1]\n"
    )
    config = {**config_of(project), "reward": {"class": "Mine", "module_path": "mine"}}
    config["trainer"].update(max_epoch=1, episode_per_collect=2, val_every_n_epoch=None)
    (project / "configs/own.yml").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r'cannot run the reward Mine.*"dummy"'):
        train(project, "own")
    config["env"].update(parallel_mode="dummy", concurrency=2)
    (project / "configs/own.yml").write_text(json.dumps(config))
    train(project, "own")
    (row,) = json.loads((project / "runs/own/seed-1/result.json").read_text())["history"]
    assert row["reward"] == pytest.approx(row["net_pa"])
    assert row["cost_bp"] > 0
