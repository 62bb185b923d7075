import contextlib
import datetime
import errno
import importlib.metadata
import json
import os
import pathlib
import pickle
import shutil
from collections import deque
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qlib.rl.order_execution.policy import DQN, PPO
from qlib.rl.trainer import Checkpoint, EarlyStopping, MetricsWriter, TrainingVesselBase
from tianshou.utils import RunningMeanStd

from qlib_rl_compat.training import checkpoint_files
from tests import scenarios, task
from tests.task import On, Pay, make_policy, make_vessel, weights

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
POLICIES = {"ppo": (PPO, {}), "dqn": (DQN, {"target_update_freq": 3})}


def new_policy(kind, **options):
    return make_policy(POLICIES[kind][0], **POLICIES[kind][1], **options)


def saving(folder="run", **options):
    return Checkpoint(Path(folder), every_n_iters=1, **options)


@pytest.mark.core
@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.parametrize("origin", sorted(folder.name for folder in FIXTURES.iterdir()))
def test_files_from_every_stack_load_and_resume(origin, kind):
    expected = json.loads((FIXTURES / origin / "expected.json").read_text())[kind]
    for file, iterations_done in ((f"{kind}.pth", 2), (f"{kind}_weights.pth", 0)):
        path = FIXTURES / origin / file
        assert weights(new_policy(kind, weight_file=path)).tolist() == expected
        seen = []
        watch = On(iter_start=lambda t, v, seen=seen: seen.append((t.current_iter, weights(v.policy).tolist())))
        callbacks = [EarlyStopping("val/reward", patience=9), MetricsWriter(Path("metrics")), watch]
        trainer = task.fit(make_vessel(new_policy(kind)), 3, resume=path, callbacks=callbacks, val_every_n_iters=1)
        assert (seen[0], trainer.current_iter) == ((iterations_done, expected), 3)


@pytest.mark.core
@pytest.mark.parametrize("kind", POLICIES)
def test_a_run_begun_on_another_stack_ends_as_if_it_had_run_here(kind):
    @task.portable_draws()
    def finish(resume):
        task.seed()
        vessel = make_vessel(new_policy(kind), cls=task.InOrder)
        task.fit(vessel, 4, resume=resume, val_every_n_iters=1)
        return weights(vessel.policy)

    for path in FIXTURES.glob(f"format*/{kind}.pth"):
        np.testing.assert_allclose(finish(path), finish(None), rtol=0, atol=1e-5)


def exploring_dqn():
    policy = new_policy("dqn")
    policy.set_eps(0.5)
    return policy


def scheduled_ppo():
    policy = make_policy(scenarios.Annealed)
    policy.lr_scheduler = torch.optim.lr_scheduler.StepLR(policy.optim, 3, 0.1)
    return policy


@pytest.mark.parametrize(
    ("make", "mode"), [(scheduled_ppo, "dummy"), (exploring_dqn, "dummy"), (make_policy, "subproc")]
)
def test_resume_is_exact(make, mode):
    def run(resume=None):
        task.seed()
        vessel = make_vessel(make(), task.games(9), reward=Pay(lambda scene: scene.correct + np.random.rand()))
        stopping = EarlyStopping("val/reward", patience=9)
        callbacks = [stopping, MetricsWriter(Path("run")), saving()]
        task.fit(vessel, 5, mode, resume=resume, callbacks=callbacks, val_every_n_iters=1)
        tables = [Path("run", name).read_text() for name in ("train_result.csv", "validation_result.csv")]
        return weights(vessel.policy).tolist(), stopping.state_dict(), tables

    whole = run()
    assert run("run/002.pth") == whole
    assert run("run/003.pth") == whole  # written by the resumed run


def test_resume_reaches_state_wherever_a_policy_keeps_it():
    class Busy(PPO):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.lr_scheduler = torch.optim.lr_scheduler.OneCycleLR(self.optim, 0.1, total_steps=9)
            self.others = {"critic": torch.optim.Adam(self.critic.value_out.parameters())}
            self.obs_rms = RunningMeanStd()

        def learn(self, batch, **kwargs):
            self.obs_rms.update(batch.obs)
            batch.obs = (batch.obs - self.obs_rms.mean).astype(np.float32)
            losses = super().learn(batch, **kwargs)
            self.others["critic"].step()
            return losses

    def run(resume=None):
        task.seed()
        vessel = make_vessel(make_policy(Busy))
        anneal = On(
            fit_start=lambda t, v: setattr(v.policy, "_weight_ent", 1.0),
            train_end=lambda t, v: setattr(v.policy, "_weight_ent", v.policy._weight_ent / 2),
        )
        task.fit(vessel, 4, resume=resume, callbacks=[anneal, saving()])
        return weights(vessel.policy)

    assert torch.equal(run(), run("run/002.pth"))


@pytest.mark.parametrize("stops", [["002"], ["002", "003"]])
def test_a_schedule_that_is_back_at_the_constructors_value_resumes_there(stops):
    def run(resume=None):
        vessel, seen = make_vessel(new_policy("dqn")), []
        decay = On(
            fit_start=lambda t, v: v.policy.set_eps(0.5),
            iter_start=lambda t, v: seen.append(v.policy.eps),
            iter_end=lambda t, v: v.policy.set_eps(max(v.policy.eps - 0.25, 0.0)),
        )
        task.fit(vessel, 4, resume=resume, callbacks=[decay, saving()])
        return seen

    whole = run()
    assert whole == [0.5, 0.25, 0, 0]
    for stop in stops:
        assert run(f"run/{stop}.pth") == whole[int(stop) :]


def test_only_a_run_that_reached_its_limit_goes_on():
    task.fit(make_vessel(), 2, callbacks=[saving()])
    assert [task.fit(make_vessel(), limit, resume="run/002.pth").current_iter for limit in (1, 2, 4)] == [2, 2, 4]
    for limit in (2, 9):
        options = {"val_every_n_iters": 1, "callbacks": [EarlyStopping("val/reward"), saving()]}
        assert task.fit(make_vessel(), limit, **options).current_iter == 2
        assert task.fit(make_vessel(), 20, resume="run/latest.pth", **options).current_iter == 2


def test_metrics_rows_survive_a_resume_from_stock_qlibs_checkpoint():
    task.fit(make_vessel(), 3, callbacks=[MetricsWriter(Path("run"))])
    before = Path("run/train_result.csv").read_text().splitlines()
    task.fit(make_vessel(), 4, resume=FIXTURES / "stock-numpy1/ppo.pth", callbacks=[MetricsWriter(Path("run"))])
    after = Path("run/train_result.csv").read_text().splitlines()
    assert (len(after), after[:3]) == (5, before[:3])


class Stateful(On):
    def __init__(self, state):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_our_files_hold_nothing_that_stock_qlib_refuses():
    vessel, array = make_vessel(), np.arange(6, dtype=np.uint16).reshape(2, 3)
    task.fit(vessel, callbacks=[Stateful({"array": array}), EarlyStopping("val/reward"), saving()], val_every_n_iters=1)
    stored = torch.load("run/latest.pth", weights_only=True)
    assert stored["vessel"]["policy"].keys() == vessel.policy.state_dict().keys()
    assert b"numpy." not in Path("run/latest.pth").read_bytes()
    restored = Stateful(None)
    task.fit(vessel, resume="run/latest.pth", callbacks=[restored])
    assert restored.state["array"].dtype == array.dtype
    assert restored.state["array"].tolist() == array.tolist()


@pytest.mark.core
def test_what_a_callbacks_state_shares_stays_shared():
    stage, array, held = {"best": np.float64(1)}, np.arange(3), [np.arange(2)]
    state = {"stages": [stage, (array,)], "current": stage, "array": array, "held": held, "queue": deque([held])}
    stage["all"] = state
    task.fit(make_vessel(), callbacks=[Stateful(state), saving()])
    assert state["array"] is array
    restored = Stateful(None)
    task.fit(make_vessel(), resume="run/latest.pth", callbacks=[restored])
    state = restored.state
    assert state["stages"][0] is state["current"]
    assert state["current"]["all"] is state
    assert state["stages"][1][0] is state["array"]
    assert state["queue"][0] is state["held"]
    assert (state["array"].tolist(), state["held"][0].tolist()) == ([0, 1, 2], [0, 1])


def test_load_state_dict_called_by_a_user_does_what_stocks_does():
    policy, state, writer = scheduled_ppo(), {"array": np.arange(2), "list": []}, MetricsWriter(Path("run"))
    keeper = Stateful(state)
    trainer = task.fit(make_vessel(policy), 4, callbacks=[keeper, writer, saving()])

    def beyond_weights():
        moments = [each["exp_avg"].tolist() for each in policy.optim.state.values()]
        rate, generator = policy.optim.param_groups[0]["lr"], torch.get_rng_state().tolist()
        return moments, rate, generator, policy.ret_rms.count, len(writer.train_records)

    trainer.load_state_dict(trainer.state_dict())
    assert keeper.state is state
    before = beyond_weights()
    trainer.load_state_dict(torch.load("run/001.pth"))
    assert (beyond_weights(), trainer.current_iter, keeper.state["array"].tolist()) == (before, 1, [0, 1])
    assert torch.equal(weights(policy), weights(make_policy(weight_file="run/001.pth")))


def test_times_durations_and_paths_need_no_trust():
    state = [
        *(datetime.time(14, 55), pd.Timedelta(minutes=30), pd.NaT, pd.Timestamp("2024-01-02 09:30", tz="UTC")),
        *(pd.Timestamp("2024-01-02 09:30", tz="Asia/Shanghai"), np.timedelta64(5, "m"), np.datetime64("2024-01-02")),
        *(Decimal("0.1"), Fraction(1, 3), Path("a/b"), pd.Period("2024-01-02"), pd.offsets.Minute(5), pd.NA),
    ]
    task.fit(make_vessel(), callbacks=[Stateful(state), saving()])
    restored = Stateful(None)
    task.fit(make_vessel(), resume="run/latest.pth", callbacks=[restored])
    assert list(map(str, restored.state)) == list(map(str, state))


@pytest.mark.parametrize("origin", ["PosixPath", "WindowsPath"])
def test_a_path_from_either_system_loads(origin):
    class Foreign:
        def __reduce__(self):
            return getattr(pathlib, origin), ("results", "run 1")

    torch.save({"folder": Foreign()}, "moved.pth")
    assert checkpoint_files.load("moved.pth") == {"folder": Path("results", "run 1")}


class Leaves:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.core
@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_that_needs_other_code_runs_it_only_if_trusted(monkeypatch, zipped):
    policy, name = make_policy(), f"{os.mkdir.__module__}.mkdir"
    torch.save(
        {"vessel": {"policy": policy.state_dict()}, "x": Leaves()}, "a.pth", _use_new_zipfile_serialization=zipped
    )
    for load in (lambda: make_policy(weight_file="a.pth"), lambda: task.fit(make_vessel(), resume="a.pth")):
        with pytest.raises(pickle.UnpicklingError, match=f"a.pth needs {name}.*QLIB_RL_COMPAT_TRUST={name}"):
            load()
    assert not Path("ran").exists()
    monkeypatch.setenv("QLIB_RL_COMPAT_TRUST", name)
    assert torch.equal(weights(make_policy(weight_file="a.pth")), weights(policy))
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("gone", "does not exist"),
        ("cut", "truncated"),
        ("flipped", "fails the checksum"),
        ("empty", "is empty"),
        ("list", "holds no weights"),
        ("other", "another network"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(file, cause):
    good = (FIXTURES / "stock-numpy1/ppo.pth").read_bytes()
    Path("cut.pth").write_bytes(good[: len(good) // 2])
    weight = weights(make_policy(weight_file=FIXTURES / "stock-numpy1/ppo.pth")).numpy().tobytes()[:16]
    Path("flipped.pth").write_bytes(good.replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    Path("empty.pth").touch()
    torch.save([1], "list.pth")
    task.fit(
        make_vessel(make_policy(trunk=task.Trunk(torch.nn.Linear(6, 6)))), callbacks=[Checkpoint(".", "other.pth")]
    )
    vessel = make_vessel()
    before = weights(vessel.policy)
    for load in (lambda: make_policy(weight_file=f"{file}.pth"), lambda: task.fit(vessel, resume=f"{file}.pth")):
        with pytest.raises((RuntimeError, FileNotFoundError), match=f"{file}.pth.*{cause}"):
            load()
    assert torch.equal(weights(vessel.policy), before)


@pytest.mark.parametrize("zipped", [True, False])
def test_torchs_own_settings_do_not_make_a_sound_file_corrupt(monkeypatch, zipped):
    torch.save({"weight": torch.ones(2)}, "sound.pth", _use_new_zipfile_serialization=zipped)
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with contextlib.ExitStack() as settings:
        with contextlib.suppress(ImportError):  # older releases have no such setting
            config = importlib.import_module("torch.utils.serialization.config")
            settings.enter_context(config.patch({"load.mmap": True}))
        assert checkpoint_files.load("sound.pth")["weight"].tolist() == [1, 1]


def test_a_checkpoint_records_its_versions_and_switches(monkeypatch):
    monkeypatch.setenv("QLIB_RL_COMPAT", "all")
    task.fit(make_vessel(), callbacks=[saving()])
    made_with = checkpoint_files.load("run/001.pth")["qlib_rl_compat"]["made_with"]
    assert made_with["versions"]["tianshou"] == importlib.metadata.version("tianshou")
    assert made_with["versions"]["numpy"] == np.__version__
    assert made_with["switches"] == "all"
    assert "exact_resume" in made_with["patches"]


def test_a_newer_format_is_refused():
    torch.save({"current_iter": 1, "qlib_rl_compat": {"format": 99}}, "new.pth")
    with pytest.raises(RuntimeError, match=r"format 99.*Upgrade"):
        task.fit(make_vessel(), resume="new.pth")


@pytest.mark.parametrize("save_latest", ["link", "copy"])
def test_a_failed_save_leaves_the_last_checkpoint_whole(save_latest):
    class FullDisk:
        def __reduce__(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    task.fit(make_vessel(), callbacks=[saving(filename="only.pth", save_latest=save_latest)])
    before = {path.name: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(OSError, match="No space"):
        task.fit(make_vessel(), callbacks=[Stateful(FullDisk()), saving(filename="only.pth", save_latest=save_latest)])
    assert {path.name: path.read_bytes() for path in Path("run").iterdir()} == before


@pytest.mark.parametrize("folder", [Path, lambda name: Path(name).absolute()])
@pytest.mark.parametrize("every", [None, 1])
def test_latest_opens_after_its_folder_moves(folder, every):
    vessel = make_vessel()
    task.fit(vessel, callbacks=[Checkpoint(folder("run"), every_n_iters=every)])
    assert Path("run/latest.pth").exists()
    shutil.move("run", "moved")
    assert Path("moved/latest.pth").exists() or (every and folder is not Path)
    assert torch.equal(weights(make_policy(weight_file="moved/latest.pth")), weights(vessel.policy))


def test_latest_is_a_copy_where_links_are_not_allowed(monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse)
    task.fit(make_vessel(), 2, callbacks=[saving()])
    assert not Path("run/latest.pth").is_symlink()
    assert Path("run/latest.pth").read_bytes() == Path("run/002.pth").read_bytes()


def test_a_vessel_without_a_policy_resumes():
    class Counter(TrainingVesselBase):
        simulator_fn, state_interpreter, action_interpreter, reward = task.Lamps, task.Observer(), task.Chooser(), None
        count = 0

        def train_seed_iterator(self):
            return []

        def train(self, vector_env):
            self.count += 1

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]

    task.fit(Counter(), 2, callbacks=[saving()])
    assert task.fit(Counter(), 3, resume="run/latest.pth").vessel.count == 3
