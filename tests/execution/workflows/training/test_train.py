"""train, against the real trainer."""

import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import pandas as pd
import pytest
import torch
from qlib.rl.contrib import train_onpolicy
from qlib.rl.trainer import Trainer
from ruamel.yaml import YAML
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qlib_rl_compat.cli import main
from qlib_rl_compat.execution import prepare, report, train
from qlib_rl_compat.execution.workflows.training import fitting
from tests.execution.project.bars import contents, edit, make_bars, save, shorten

pytestmark = pytest.mark.two_stacks
RUN = Path("p/runs/opds/seed-1")


@pytest.fixture(autouse=True)
def project(scratch_folder):
    prepare(save(make_bars(days=8)), out="p")
    shorten("p", floor="false")


def weights(path):
    return Trainer.get_policy_state_dict(path)


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def result(run=RUN):
    return json.loads((run / "result.json").read_text())


def run_qlibs_command(name, monkeypatch, **what):
    with monkeypatch.context() as patch:
        patch.chdir("p")
        train_onpolicy.main(YAML(typ="safe").load(Path(f"configs/{name}.yml")), **what)


@pytest.mark.parametrize("name", ["opds", "ppo", "dqn"])
def test_trains_the_same_weights_as_qlibs_command(name, monkeypatch):
    shorten("p", name, floor="false", **({"epsilon": 0} if name == "dqn" else {}))
    run_qlibs_command(name, monkeypatch, run_training=True, run_backtest=False)
    train("p", name)
    latest = "checkpoints/latest.pth"
    assert same(weights(f"p/runs/{name}/seed-1/{latest}"), weights(f"p/outputs/{name}/{latest}"))


def test_the_best_checkpoint_is_kept_and_evaluated(monkeypatch):
    scores, seen = iter([1.0, 3.0, 2.0]), []

    def score(self, trainer, vessel):
        trainer.metrics["val/pa"] = next(scores)
        seen.append({name: value.clone() for name, value in vessel.policy.state_dict().items()})

    monkeypatch.setattr(fitting.Record, "on_validate_end", score, raising=False)
    edit("p", max_epoch=3, lr=0.05, monitor="val/pa")
    row = train("p").table.loc[1]
    assert (row["iterations"], row["best_iteration"], row["valid_pa"]) == (3, 2, 3.0)
    assert same(weights(RUN / "checkpoints/best.pth"), seen[1])
    assert same(weights(RUN / "checkpoints/latest.pth"), seen[2])

    edit("p", lr="0.05\n    weight_file: runs/opds/seed-1/checkpoints/best.pth")
    Path("p/outputs").mkdir()
    run_qlibs_command("opds", monkeypatch, run_training=False, run_backtest=True)
    ours, theirs = pd.read_csv(RUN / "test.csv"), pd.read_csv("p/outputs/opds/result.csv")
    assert sorted(ours["pa"]) == pytest.approx(sorted(theirs["pa"]), abs=1e-9)
    assert ours["twap_pa"].abs().max() < 1e-9 < ours["pa"].abs().min()


def test_resume_after_a_crash_and_a_move(monkeypatch):
    edit("p", max_epoch=4)
    shutil.copytree("p", "unbroken")
    train("unbroken")
    edit("p", max_epoch=3)

    def crash(self, trainer, vessel):
        if trainer.current_iter == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fitting.Record, "on_train_end", crash, raising=False)
        assert main(["train", "p"]) == 130
    with pytest.raises(ValueError, match=r"no finished run.*--resume"):
        report("p")
    train("p", resume=True)
    Path("p").rename("moved")
    edit("moved", max_epoch=4)
    train("moved", resume=True)
    resumed, unbroken = Path("moved/runs/opds/seed-1"), Path("unbroken/runs/opds/seed-1")
    assert same(weights(resumed / "checkpoints/latest.pth"), weights(unbroken / "checkpoints/latest.pth"))
    assert result(resumed) == result(unbroken)

    events = EventAccumulator(str(resumed / "tensorboard")).Reload()
    history = result(resumed)["history"]
    assert {event.step: event.value for event in events.Scalars("val/pa")} == pytest.approx(
        {row["iteration"]: row["val/pa"] for row in history}, rel=1e-5, abs=1e-6
    )


def test_a_run_is_never_replaced_unasked():
    train("p")
    before = contents(RUN)
    with pytest.raises(ValueError, match="--resume to continue it, --overwrite"):
        train("p", seeds=[2, 1])
    edit("p", lr=0.5)
    with pytest.raises(ValueError, match=r"another policy\.kwargs\.lr"):
        train("p", resume=True)
    with filelock.FileLock(RUN.with_name(".seed-1.lock")), pytest.raises(ValueError, match="Another process"):
        train("p", overwrite=True)
    assert contents(RUN) == before
    train("p", overwrite=True)
    assert contents(RUN)["checkpoints/best.pth"] != before["checkpoints/best.pth"]


def test_a_run_that_stopped_early_stays_stopped():
    edit("p", max_epoch=5, earlystop_patience=0)
    assert train("p").table["iterations"].tolist() == [2]
    assert train("p", resume=True).table["iterations"].tolist() == [2]
    assert result()["stopped_early"]


def test_without_validation_the_last_weights_are_the_best():
    edit("p", val_every_n_epoch="null")
    assert train("p").table["best_iteration"].tolist() == [2]
    assert "opds" in str(report("p"))


def test_seeds_are_independent(capsys):
    assert main(["train", "p", "--seeds", "1", "2"]) == 0
    printed = capsys.readouterr()
    assert "test PA (bp)" in printed.out and "seed 1" not in printed.err
    first, second = (weights(f"p/runs/opds/seed-{seed}/checkpoints/latest.pth") for seed in (1, 2))
    assert not same(first, second)
    train("p", seeds=[2], overwrite=True)
    assert same(second, weights("p/runs/opds/seed-2/checkpoints/latest.pth"))
    assert report("p").table["seeds"].tolist() == [2]


def test_epsilon_and_buffer_size_reach_the_trainer(monkeypatch):
    seen = []

    def look(self, trainer, vessel):
        seen.append((vessel.policy.eps, vessel.buffer_size))

    monkeypatch.setattr(fitting.Record, "on_train_end", look, raising=False)
    monkeypatch.setattr(fitting.Record, "on_validate_start", look, raising=False)
    shorten("p", "dqn", max_epoch=1, epsilon=0.7, buffer_size=123)
    train("p", "dqn")
    assert seen == [(0.7, 123), (0, 123)]


def test_the_configs_threads_hold_only_while_it_trains(monkeypatch):
    before, seen = torch.get_num_threads(), []
    monkeypatch.setattr(fitting.Record, "on_train_start", lambda *_: seen.append(torch.get_num_threads()))
    edit("p", threads=1, max_epoch=1)
    torch.set_num_threads(2)
    try:
        train("p")
        assert (seen, torch.get_num_threads()) == ([1], 2)
    finally:
        torch.set_num_threads(before)


def test_a_volume_limit_holds_twap_back_too():
    edit("p", vol_limit=0.005)
    train("p")
    orders = pd.read_csv(RUN / "test.csv", dtype={"symbol": str})
    bars = make_bars(days=8)
    volume = bars.groupby(["symbol", bars["datetime"].dt.strftime("%Y-%m-%d")])["volume"].sum()
    expected = [0.005 * volume[order.symbol, order.date] / order.amount for order in orders.itertuples()]
    assert orders["twap_ffr"].tolist() == pytest.approx(expected, rel=1e-6)


def test_progress_shows_in_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    prepare("bars.csv", out="q")
    train("p")
    shown = capsys.readouterr().err
    assert all(label in shown for label in ("Reading", "Writing", "opds, seed 1: 100%"))


@pytest.mark.parametrize("value", ["off", "compat,speed", "-writers", "-whole_buffer"])
def test_says_so_when_a_needed_patch_is_off(value):
    command = [sys.executable, "-m", "qlib_rl_compat", "train", "p"]
    done = subprocess.run(command, env={**os.environ, "QLIB_RL_COMPAT": value}, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "QLIB_RL_COMPAT" in done.stderr.splitlines()[-1]


@pytest.mark.ray
def test_seeds_on_ray_equal_seeds_here(local_ray):
    use_own_reward("p", "mine", "super().reward(state)")
    shutil.copytree("p", "here")
    train("here", seeds=[1, 2])
    assert main(["train", "p", "--seeds", "1", "2", "--ray"]) == 0
    for seed in (1, 2):
        latest = f"runs/opds/seed-{seed}/checkpoints/latest.pth"
        assert same(weights(f"p/{latest}"), weights(f"here/{latest}"))
    pd.testing.assert_frame_equal(report("p").table, report("here").table)
    edit("p", buffer_size="20000\n  epsilon: 0.1")
    assert main(["train", "p", "--ray", "--overwrite"]) == 1
    assert (RUN / "result.json").exists()


def test_writers_and_callbacks_can_be_named_in_the_yaml(capsys, monkeypatch):
    added = """20000
  loggers:
    - {class: PickleWriter, module_path: qlib.rl.utils.log, kwargs: {folder: episodes}}
    - {class: TensorboardWriter, module_path: qlib.rl.utils.log, kwargs: {folder: events}}
  callbacks:
    - {class: ProgressBar, module_path: qlib_rl_compat, kwargs: {disable: false, desc: named}}"""
    edit("p", buffer_size=added)
    train("p")
    monkeypatch.chdir("p")
    train_onpolicy.main(YAML(typ="safe").load(Path("configs/opds.yml")), run_training=True, run_backtest=False)
    assert "named" in capsys.readouterr().err
    for base in (Path("runs/opds/seed-1"), Path()):
        assert (base / "episodes/train-0002.pkl").exists()
        assert any(b"policy/kwargs/lr" in file.read_bytes() for file in (base / "events").iterdir())
    Path("configs/opds.yml").write_text(Path("configs/opds.yml").read_text().replace("PickleWriter", "PicleWriter"))
    with pytest.raises(ValueError, match=r"trainer.loggers\[0\].class.*PickleWriter"):
        train(".", overwrite=True)


OWN_REWARD = """
from qlib.rl.order_execution import PAPenaltyReward

class Mine(PAPenaltyReward):
    def reward(self, state):
        return {}
"""


def use_own_reward(project, module_path, value):
    save(OWN_REWARD.format(value), f"{project}/mine.py")
    path = Path(project, "configs/opds.yml")
    text = path.read_text().replace("parallel_mode: batched", "parallel_mode: dummy")
    path.write_text(re.sub(r"(?m)^reward:\n(  .*\n)+", f"reward: {{class: Mine, module_path: {module_path}}}\n", text))


@pytest.mark.one_stack
@pytest.mark.parametrize("module_path", ["mine", "mine.py"])
def test_each_project_has_its_own_modules(module_path):
    edit("p", max_epoch=1)
    shutil.copytree("p", "q")
    for project, value in (("p", 1.0), ("q", -1.0)):
        use_own_reward(project, module_path, value)
        train(project)
        assert result(Path(project, "runs/opds/seed-1"))["best"]["reward"] * value >= 1


@pytest.mark.one_stack
def test_a_spawned_worker_finds_the_projects_module():
    edit("p", max_epoch=1, parallel_mode="subproc", concurrency=1, val_every_n_epoch="null")
    use_own_reward("p", "mine", 1.0)
    method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        train("p")
    finally:
        multiprocessing.set_start_method(method, force=True)
    assert result()["best"]["reward"] >= 1


def test_a_run_from_a_gpu_resumes_on_the_cpu(monkeypatch):
    def no_gpu(module):
        raise AssertionError("Torch not compiled with CUDA enabled")

    edit("p", use_cuda="true", max_epoch=1)
    monkeypatch.setattr(torch.nn.Module, "cuda", lambda module: module)
    train("p")
    monkeypatch.setattr(torch.nn.Module, "cuda", no_gpu)
    with pytest.raises(ValueError, match=r"use_cuda is true.*Set it to false"):
        train("p", resume=True)
    edit("p", use_cuda="false", max_epoch=2)
    assert train("p", resume=True).table["iterations"].tolist() == [2]
