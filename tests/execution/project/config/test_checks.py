"""A wrong config or damaged data gets one line that names it, before any run starts."""

import shutil
from pathlib import Path

import pytest

from qlib_rl_compat.execution import prepare, train
from tests.execution.project.bars import make_bars, shorten

pytestmark = pytest.mark.two_stacks


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    project = prepare(make_bars(days=6), out=tmp_path_factory.mktemp("checks") / "p").path
    shorten(project, floor="false")
    return project


@pytest.fixture(autouse=True)
def project(prepared, scratch_folder):
    shutil.copytree(prepared, "p")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_epoch:", "max_epochs:", "unknown key trainer.max_epochs. Did you mean 'max_epoch'"),
        ("simulator:", "simulater:", "unknown key simulater. Did you mean 'simulator'"),
        ("  use_cuda:", "  epsilon: 1\n  use_cuda:", "It belongs under 'trainer'"),
        ("hidden_dim:", "hiden_dim:", "network.kwargs: unknown key hiden_dim. Did you mean 'hidden_dim'"),
        ("data_dir:", "datadir:", "processed_data_provider.kwargs: unknown key datadir. Did you mean 'data_dir'"),
        ("class: Recurrent", "class: Recurent", "Did you mean 'Recurrent'"),
        ("  batch_size:", "  # batch_size:", "trainer.batch_size is missing"),
        ("max_epoch: 2", "max_epoch: two", "'two', but must be a whole number"),
        ("buffer_size: 20000", "buffer_size: 10", "the buffer would lose some"),
        ("time_per_step: 30", "time_per_step: 15", "Set every max_step to 8"),
        ("  buffer_size:", "  epsilon: 0.1\n  buffer_size:", "epsilon is for DQN"),
        ("max_epoch: 2", "max_epoch: true", "trainer.max_epoch is True, but must be a whole number above 0"),
        ("vol_limit: 0.25", "vol_limit: 5", "vol_limit is 5, but must be a number from 0.0001 to 1, or null"),
        ("  buffer_size:", "  loggers: [a]\n  buffer_size:", r"loggers\[0\] must be a mapping with the keys class"),
        ("trainer:", "trainer: [", "is not valid YAML"),
    ],
)
def test_bad_configs(old, new, message):
    path = Path("p/configs/opds.yml")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        train("p")
    assert not list(Path("p").glob("runs/*/seed-*"))


def test_wrong_names():
    with pytest.raises(ValueError, match="Did you mean 'opds'"):
        train("p", "opd")
    with pytest.raises(ValueError, match=r"nothing to train.*qlib.rl.contrib.backtest"):
        train("p", "twap")
    with pytest.raises(ValueError, match="is not a project"):
        train(".")


ODD_VALUES = {
    "policy.kwargs.lr": [-1, 0, "fast", None, True, float("nan"), 1e9],
    "policy.kwargs.discount_factor": [2],
    "policy.kwargs.value_clip": ["no"],
    "policy.kwargs.weight_file": ["none.pth"],
    "policy.kwargs.obs_space": [1],
    "policy.module_path": ["", "nowhere"],
    "network.kwargs.hidden_dim": [0, 1.5, 10**9],
    "network.kwargs.rnn_type": ["transformer"],
    "network.class": ["EPS", "Tuple_"],
    "action_interpreter.kwargs.paces": [[], [0], [-1, 1], ["a"], 3],
    "action_interpreter.kwargs.curve": [[1], [0] * 4],
    "state_interpreter.kwargs.data_dim": [3],
    "state_interpreter.kwargs.data_ticks": [5, 99],
    "state_interpreter.kwargs.processed_data_provider": [None],
    "state_interpreter.kwargs.processed_data_provider.kwargs.data_dir": ["elsewhere"],
    "state_interpreter.kwargs.processed_data_provider.kwargs.feature_columns_today": [[], ["$vwap"] * 5],
    "reward": [{"class": "TwapRelativeActionInterpreter", "module_path": "qlib.rl.order_execution"}],
    "reward.kwargs.scale": [0, float("inf")],
    "simulator.vol_limit": [0, -1, float("nan")],
    "trainer.epsilon": [float("nan")],
    "simulator.costs.fee_bp": [-1, "1", float("nan")],
    "simulator.data_granularity": [5],
    "simulator.objective": ["speed"],
    "simulator.lot_size": [0, 0.5],
    "simulator.costs.by_symbol": [{"600000": {"impact": 1}}],
    "data.source.order_dir": ["elsewhere"],
    "data.source.feature_root_dir": ["elsewhere"],
    "data.source.feature_columns_today": [[], ["$close"]],
    "trainer.batch_size": [1],
    "trainer.buffer_size": [10**12],
    "env.parallel_mode": ["batch"],
    "env.concurrency": [10**9],
}


@pytest.mark.one_stack
def test_an_odd_value_gets_one_line_with_its_key():
    for key, values in ODD_VALUES.items():
        for value in values:
            with pytest.raises(ValueError) as refusal:
                train("p", changes={key: value}, name="odd")
            cause = str(refusal.value).partition(": ")[2]
            assert type(refusal.value).__name__ == "InputError" and "\n" not in cause, (key, value)
            assert key.rpartition(".")[2] in cause, (key, value, cause)
    assert not list(Path("p").glob("runs/*/seed-*"))


@pytest.mark.one_stack
def test_parts_that_do_not_fit_each_other_get_one_line():
    with pytest.raises(ValueError, match=r"cannot be built. TypeError: .*network"):
        train("p", changes={"network": None})


@pytest.mark.parametrize("name", ["orders/test/orders.pkl", "pickle/feature/600000.pkl", "pickle/backtest/000001.pkl"])
@pytest.mark.one_stack
def test_damaged_data_is_named(name):
    path = Path("p/data", name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        train("p")
    path.unlink()
    with pytest.raises(ValueError, match=f"{path.name} is missing"):
        train("p")
