import runpy
import shutil
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

from qlib_rl_compat.execution import prepare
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


def test_daily_bars():
    policy, buy_and_hold = example("daily_bars.py")["main"]()
    assert policy > max(buy_and_hold, 0) + 30


def test_a_portfolio_read_from_qlibs_data_beats_equal_weights(sample):
    assert example("portfolio_weights.py")["main"]() > 2


@pytest.mark.sb3
def test_optuna_leaves_the_test_days_to_the_winner(sample):
    study = example("tune_with_optuna.py")["main"](trials=2, iterations=1)
    assert len({trial.value for trial in study.trials}) == 2
    assert [path.parts[2] for path in sample.glob("runs/*/*/test.csv")] == [f"trial-{study.best_trial.number}"]


@pytest.mark.sb3
def test_stable_baselines3_is_scored_by_qlibs_backtest(sample):
    test_orders = sample / "data/orders/test/orders.pkl"
    pd.read_pickle(test_orders).iloc[::3].to_pickle(test_orders)
    scores = example("stable_baselines3_execution.py")["main"](steps=2000)
    assert len(scores["sb3"]) == len(scores["twap"]) > 0
    assert scores["sb3"].ffr.min() == pytest.approx(1)
    assert scores["sb3"].pa.mean() > scores["twap"].pa.mean() + 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_projects_policy_executes_a_portfolio():
    shutil.copytree(ROOT / "tests/execution/project/format_1", "project")
    results = example("portfolio_execution.py")["main"]("project", days=2)
    assert results["policy"]["ffr"].max() == results["twap"]["ffr"].max() == pytest.approx(1)
    assert results["twap"]["pa"].abs().max() < 1e-9 < results["policy"]["pa"].abs().max()
