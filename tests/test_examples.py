import functools
import json
import runpy
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from qlib.backtest import Order
from qlib.rl.order_execution import AllOne, TwapRelativeActionInterpreter
from qlib.rl.trainer import backtest

from qlib_rl_compat.execution import SimulatorWithCosts, load, prepare
from tests.processes import ROOT

pytestmark = pytest.mark.one_stack


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.fixture(scope="module")
def prepared_sample(tmp_path_factory):
    return prepare(sample=True, out=tmp_path_factory.mktemp("examples") / "sample").path


@pytest.fixture
def sample(prepared_sample):
    """In ./sample, where the examples look for it."""
    return Path(shutil.copytree(prepared_sample, "sample"))


def test_the_notebook_learns_in_a_real_kernel_without_importing_this_package():
    notebook = nbformat.read(ROOT / "examples/when_to_sell.ipynb", as_version=4)
    assert not any("qlib_rl_compat" in cell.source for cell in notebook.cells)
    nbclient.execute(notebook, timeout=240)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    (printed,) = [output.text for output in outputs if "Premium" in output.get("text", "")]
    assert float(printed.split()[-1]) > 0.8
    assert not any("INFO" in output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_a_task_on_arrays_trains_the_weights_of_its_scalar_version():
    are_equal, profit = example("from_scalar_to_arrays.py")["main"](iterations=3)
    assert are_equal
    assert profit > 4


def test_daily_bars():
    policy, buy_and_hold = example("daily_bars.py")["main"]()
    assert policy > max(buy_and_hold, 0) + 30


def test_a_portfolio_read_from_qlibs_data_beats_equal_weights(sample):
    assert example("portfolio_weights.py")["main"]() > 2


@pytest.mark.sb3
def test_optuna_leaves_the_test_days_to_the_winner(sample):
    study = example("tune_with_optuna.py")["main"](trials=2, iterations=1)
    stored = [json.loads(path.read_text()) for path in sorted(sample.glob("runs/trial-*/*/config.json"))]
    assert [each["config"]["policy"]["kwargs"]["lr"] for each in stored] == [t.params["lr"] for t in study.trials]
    assert len(stored) == 2
    assert [path.parts[2] for path in sample.glob("runs/*/*/test.csv")] == [f"trial-{study.best_trial.number}"]


@pytest.mark.sb3
def test_stable_baselines3_is_judged_against_the_projects_baselines(sample):
    report = example("stable_baselines3_execution.py")["main"](steps=2000)
    (row,) = report.table.itertuples()
    assert row.cost_bp > 0
    assert row.net_pa > report.baselines.loc["vwap", "net_pa"]


def test_the_student_learns_from_a_teacher_and_never_sees_the_future(sample):
    small = {"trainer.max_epoch": 2, "trainer.val_every_n_epoch": 2, "trainer.episode_per_collect": 256}
    small.update({"trainer.floor": False, "trainer.batch_size": 256, "network.kwargs.hidden_dim": 8})
    scores = example("oracle_distillation.py")["main"](seeds=[1], changes=small)["valid_score"]
    assert scores["teacher", 1] > scores["student", 1] + 3
    assert scores["student", 1] != scores["untaught", 1]

    student = load(sample, "student")
    bars = pd.read_csv(sample / "data/sample_bars.csv", parse_dates=["datetime"]).query("symbol == 'SYN1'")
    day = bars["datetime"].max().normalize()
    planned = student.schedule(bars, "SYN1", day, 1000, "buy")["amount"]
    so_far = bars[bars["datetime"] < planned.index[12]]
    live = student.next_amount(so_far, "SYN1", 1000, "buy", filled=planned.iloc[:12].sum(), now=planned.index[12])
    assert live == pytest.approx(planned.iloc[12:18].sum())


def test_the_teachers_outlook_is_the_same_for_one_order_and_on_arrays(sample):
    parts = example("oracle_distillation.py")
    seeing = yaml.safe_load((sample / "configs/opds.yml").read_text())["state_interpreter"]["kwargs"]
    seeing["processed_data_provider"]["kwargs"]["data_dir"] = str(sample / "data/pickle")
    window = pd.Timestamp("2024-03-01 10:00"), pd.Timestamp("2024-03-01 11:30")
    orders = [Order("SYN1", 1000, side, *window) for side in (Order.BUY, Order.SELL)]

    def outlooks(mode):
        seen = []

        class Looking(AllOne):
            def forward(self, batch, state=None, **kwargs):
                seen.append(batch.obs["outlook"].copy())
                return super().forward(batch, state, **kwargs)

        simulator = functools.partial(SimulatorWithCosts, data_dir=sample / "data/pickle", data_granularity=5)
        interpreters = parts["WithOutlook"](**seeing), TwapRelativeActionInterpreter()
        backtest(simulator, *interpreters, orders, Looking(None, None), [], finite_env_type=mode, concurrency=2)
        return np.array(seen)

    one_by_one = outlooks("dummy")
    np.testing.assert_allclose(outlooks("batched"), one_by_one, atol=1e-6)
    assert np.count_nonzero(one_by_one[:, 0, :, 1], axis=1).tolist() == [18, 12, 6]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_projects_policy_executes_a_portfolio():
    shutil.copytree(ROOT / "tests/execution/project/format_1", "project")
    results = example("portfolio_execution.py")["main"]("project", days=2)
    assert results["policy"]["ffr"].max() == results["twap"]["ffr"].max() == pytest.approx(1)
    assert results["twap"]["pa"].abs().max() < 1e-9 < results["policy"]["pa"].abs().max()
