import io
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import qlib
from qlib.rl.trainer import Checkpoint, Trainer
from qlib.rl.utils.log import MlflowWriter, PickleWriter, TensorboardWriter
from qlib.utils import init_instance_by_config
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from qlib_rl_compat import ProgressBar
from tests import task

HPARAMS = {
    "policy": {"lr": np.float32(0.5), "layers": [8, 8], "init": None},
    "data": Path("bars"),
    "steps": np.int64(3),
    "cuda": np.bool_(False),
    "limit": float("inf"),
    1: task.Game(0),
}
TAGS = {
    *("loss", "loss/clip", "loss/vf", "loss/ent"),
    *(f"train/{name}" for name in ("n/ep", "n/st", "rew", "len", "rew_std", "len_std")),
    *(f"{stage}/{name}" for stage in ("train", "val") for name in ("reward", "number", "steps_per_episode")),
}


def fit_and_resume(make_writer):
    """Three iterations, then again from the second up to the fourth. Returns the last run's rewards."""
    rewards = {}
    record = task.On(iter_end=lambda trainer, vessel: rewards.update({trainer.current_iter: trainer.metrics["reward"]}))
    for iterations, resume in ((3, None), (4, "run/002.pth")):
        callbacks = [Checkpoint(Path("run"), every_n_iters=1), record]
        writer = make_writer()
        task.fit(
            task.make_vessel(), iterations, resume=resume, loggers=writer, callbacks=callbacks, val_every_n_iters=2
        )
    return writer, rewards


@pytest.mark.core
def test_tensorboard_gets_metrics_losses_and_hparams_and_continues_after_a_resume():
    config = {
        "class": "TensorboardWriter",
        "module_path": "qlib.rl.utils.log",
        "kwargs": {"folder": "a/b", "hparams": HPARAMS},
    }
    _, rewards = fit_and_resume(lambda: init_instance_by_config(config))
    events = EventAccumulator("a/b").Reload()
    assert set(events.Tags()["scalars"]) == TAGS
    assert [event.step for event in events.Scalars("loss")] == [1, 2, 3, 4]
    assert [event.step for event in events.Scalars("val/reward")] == [2, 4]
    served = plugin_event_accumulator.EventAccumulator("a/b").Reload()  # the reader of TensorBoard's Python server
    assert [event.step for event in served.Tensors("loss")] == [1, 2, 3, 4]
    assert {event.step: event.value for event in events.Scalars("train/reward")} == pytest.approx(rewards)
    stored = parse_session_start_info_plugin_data(
        events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    ).hparams
    assert (stored["policy/lr"].number_value, stored["steps"].number_value) == (0.5, 3)
    assert [stored[key].string_value for key in ("policy/layers", "policy/init", "data")] == ["[8, 8]", "None", "bars"]


def test_event_files_sort_in_the_order_they_were_written():
    Path("events").mkdir()
    earlier = Path("events", f"events.out.tfevents.{int(time.time())}.~")  # last among the names of this second
    earlier.touch()
    task.fit(task.make_vessel(), loggers=TensorboardWriter("events"))
    assert b"train/reward" in max(Path("events").iterdir()).read_bytes()


@pytest.fixture
def store():
    """A folder, under MLflow's default settings."""
    import mlflow

    with mock.patch.dict(os.environ):
        os.environ.pop("MLFLOW_ALLOW_FILE_STORE", None)
        yield Path("mlruns").absolute().as_uri()
        mlflow.set_tracking_uri(None)


def test_mlflow_gets_the_same_within_its_limits(store):
    from mlflow.tracking import MlflowClient

    awkward = {
        "$a": 1,
        "#a": 2,
        "../up": 3,
        "std. /dev.": 5,
        "data/kind": 4,
        "aux": 6,
        "weights/nul.first": 7,
        "k" * 300: "v" * 9000,
        **{f"many{n}": n for n in range(150)},
    }
    rates = iter([0.1, 0.2])
    writer, rewards = fit_and_resume(lambda: MlflowWriter("trial", {**HPARAMS, **awkward, "lr": next(rates)}, store))
    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("trial").experiment_id])
    assert (set(run.data.metrics), run.info.status) == ({tag.replace("loss/", "loss.") for tag in TAGS}, "FINISHED")
    assert {each.step: each.value for each in client.get_metric_history(writer.run_id, "train/reward")} == rewards
    params = run.data.params
    assert (params["policy/lr"], params["lr"], params["lr from iteration 3"]) == ("0.5", "0.1", "0.2")
    assert len(params) == 8 + len(awkward) + 2


def test_mlflow_keeps_apart_names_that_differ_only_in_case(store):
    from mlflow.tracking import MlflowClient

    class Both(task.Pay):
        def reward(self, scene):
            self.log("pa", 1.0)
            self.log("PA", 2.0)
            return 0.0

    writer = MlflowWriter("cases", tracking_uri=store)
    task.fit(task.make_vessel(reward=Both()), iterations=2, loggers=writer)
    client = MlflowClient(store)
    keys = [key for key in client.get_run(writer.run_id).data.metrics if key.lower().startswith("train/pa")]
    histories = [[each.value for each in client.get_metric_history(writer.run_id, key)] for key in keys]
    assert sorted(histories) == [[1, 1], [2, 2]]


def test_mlflow_hears_of_a_failure(store):
    from mlflow.tracking import MlflowClient

    writer = MlflowWriter("failing", tracking_uri=store)
    with pytest.raises(ValueError, match="reward"):
        task.fit(task.make_vessel(reward=task.Pay(lambda scene: None)), loggers=writer)
    assert MlflowClient(store).get_run(writer.run_id).info.status == "FAILED"


def test_mlflow_goes_on_after_a_deleted_run_and_explains_a_deleted_experiment(store):
    from mlflow.tracking import MlflowClient

    def fit(iterations, resume=None, **hooks):
        writer, callbacks = MlflowWriter("trial", tracking_uri=store), [Checkpoint(Path("run")), task.On(**hooks)]
        task.fit(task.make_vessel(), iterations, resume=resume, loggers=writer, callbacks=callbacks)
        return writer.run_id

    first, client = fit(1), MlflowClient(store)
    client.delete_run(first)
    with pytest.warns(UserWarning, match="was deleted.*new run"):
        second = fit(2, "run/001.pth")
    assert [each.step for each in client.get_metric_history(second, "train/reward")] == [2]
    with pytest.raises(RuntimeError, match="deleted during training"):
        fit(3, "run/002.pth", train_start=lambda trainer, vessel: client.delete_run(second))
    client.delete_experiment(client.get_experiment_by_name("trial").experiment_id)
    with pytest.raises(ValueError, match=r"'trial' was deleted.*restore"):
        fit(1)


def test_runs_that_start_together_share_one_experiment(store):
    from qlib_rl_compat.tracking.mlflow import open_experiment

    with ThreadPoolExecutor(6) as threads:
        found = list(threads.map(open_experiment, ["shared"] * 6, [store] * 6))
    assert len({experiment_id for _, experiment_id in found}) == 1


def test_mlflows_refusal_of_a_folder_stands_if_the_user_asked_for_it(store):
    from qlib_rl_compat.tracking import allow_if_folder

    allow_if_folder("sqlite:///store.db")
    assert "MLFLOW_ALLOW_FILE_STORE" not in os.environ
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "false"
    allow_if_folder(store)
    assert os.environ["MLFLOW_ALLOW_FILE_STORE"] == "false"


def default_manager(store):
    """Qlib's own, whose folder is fixed when Qlib is imported."""
    manager = qlib.config.C["exp_manager"]
    return {**manager, "kwargs": {**manager["kwargs"], "uri": store}}


def test_mlflow_writes_to_qlibs_active_recorder(store):
    from qlib.workflow import R

    qlib.init(provider_uri=".", exp_manager=default_manager(store))
    with pytest.raises(RuntimeError, match=r"R\.start"):
        task.fit(task.make_vessel(), loggers=MlflowWriter())
    with R.start(experiment_name="active"):
        trainer = task.fit(task.make_vessel(), loggers=MlflowWriter())
        assert R.get_recorder().list_metrics()["train/reward"] == trainer.metrics["reward"]


def test_pickle_writer_stores_whole_episodes_in_format_1():
    policy = task.make_policy()
    policy.actor.layer_out[0].bias.data[1] = 99
    for _ in range(2):
        Trainer(loggers=PickleWriter("a/b"), finite_env_type="dummy").test(task.make_vessel(policy, task.games(2)))
    assert sorted(path.name for path in Path("a/b").iterdir()) == ["test-0000-2.pkl", "test-0000.pkl"]
    stored = pickle.loads(Path("a/b/test-0000.pkl").read_bytes())
    first = stored["episodes"][0]
    assert ([obs[4] for obs in first["observations"]], first["actions"], first["rewards"]) == (
        [0, 1, 2, 3],
        [1] * 3,
        [0, 1, 0],
    )
    np.testing.assert_equal(
        stored, pickle.loads((Path(__file__).parents[1] / "fixtures/episodes-format1.pkl").read_bytes())
    )


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_shows_on_a_terminal_only():
    for screen in (Terminal(), io.StringIO()):
        trainer = task.fit(task.make_vessel(), 2, callbacks=[ProgressBar(file=screen, ncols=160)], val_every_n_iters=1)
        trainer.test(task.make_vessel())
        shown = [
            text in screen.getvalue() for text in ("12/12 [00:", "<00:00", "steps/s=", "val/reward=", "test: 100%")
        ]
        assert shown == [screen.isatty()] * 5
        assert len(trainer.loggers) == 1


def test_qlibs_recorder_opens_its_default_folder(store):
    from qlib.workflow.expm import MLflowExpManager

    assert MLflowExpManager(store, "default").client.get_experiment_by_name("none") is None
    assert os.environ["MLFLOW_ALLOW_FILE_STORE"] == "true"
