"""Mistakes that Qlib's own quick start and example lead to."""

from pathlib import Path

import pandas as pd
import pytest
from qlib.contrib.data.highfreq_handler import HighFreqGeneralBacktestHandler, HighFreqGeneralHandler
from qlib.contrib.ops import high_freq
from qlib.rl.contrib import backtest, train_onpolicy

from tests.market import component
from tests.patches.test_simulators import DataFrameMarket
from tests.portfolio import Universe


def test_every_old_key_is_named_with_its_successor(market):
    config = market.training_config("out")
    config["data"]["source"] = {"order_dir": "a", "data_dir": "b", "default_start_time": 0, "default_end_time": 240}
    with pytest.raises(ValueError, match=r"data\.source") as caught:
        train_onpolicy.main(config, run_training=True, run_backtest=False)
    for words in (
        "data_dir to feature_root_dir",
        "start_time to default_start_time_index",
        "add feature_columns_today",
    ):
        assert words in str(caught.value)


def test_the_quick_starts_pickled_dataframes_give_what_data_sets_give(market, tmp_path):
    frames = DataFrameMarket(tmp_path / "frames").write()
    configs = [each.training_config(tmp_path / str(number)) for number, each in enumerate((market, frames))]
    configs[1]["state_interpreter"]["kwargs"]["processed_data_provider"] = component(
        "qlib.rl.data.pickle_styled.PickleProcessedDataProvider", data_dir=str(frames.root / "pickle" / "feature")
    )
    for config in configs:
        train_onpolicy.main(config, run_training=False, run_backtest=True)
    new, old = (sorted(pd.read_csv(tmp_path / name / "result.csv")["pa"]) for name in "01")
    assert len(old) == 6
    assert old == pytest.approx(new)


def test_lost_indentation_in_the_backtests_config_is_named(market):
    config = market.backtest_config("out", learned=True)
    config["strategies"]["1day"]["kwargs"]["state_interpreter"]["kwargs"] = None
    with pytest.raises(ValueError, match=r"strategies\.1day\.kwargs\.state_interpreter\.kwargs is empty"):
        backtest.backtest(config)
    config = market.backtest_config("out", volume_threshold={"all": ["current", "$volume"]}, order_file="none.pkl")
    with pytest.warns(UserWarning, match="Indent it under exchange"), pytest.raises(FileNotFoundError):
        backtest.backtest(config)


@pytest.fixture
def bars(tmp_path):
    operators = [high_freq.DayLast, high_freq.FFillNan, high_freq.IsNull, high_freq.Cut]
    return Universe(tmp_path, stock_count=1, day_count=5, bar=30).write_bars().start(custom_ops=operators)


def features(fit=("2023-03-01", "2023-03-31"), day_length=8, columns=("$close",)):
    norm = component(
        "qlib.contrib.data.highfreq_processor.HighFreqNorm", feature_save_dir="stat/", norm_groups={"a": 2}
    )
    return HighFreqGeneralHandler("all", None, None, [norm], [], *fit, True, day_length, "30min", list(columns))


def test_an_empty_fitting_period_is_named_and_leaves_no_statistics(bars):
    with pytest.raises(
        ValueError, match=r"=2020-01-01 to fit_end_time=2020-06-30\. The bars run from 2023-03-06 09:30"
    ):
        features(fit=("2020-01-01", "2020-06-30"))
    with pytest.raises(ValueError, match=r"=2023-03-01 .* first 2 \* day_length bars"):
        features(day_length=240)
    assert not Path("stat").exists()
    assert features().fetch().iloc[:, :2].abs().to_numpy().mean() > 0.1


def test_a_missing_field_is_named_with_its_file(bars):
    with pytest.raises(FileNotFoundError, match=r"\$vwap of S000, but .*s000.vwap\.30min\.bin does not exist"):
        features(columns=["$close", "$vwap"])
    with pytest.raises(FileNotFoundError, match=r"vwap\.30min\.bin"):
        HighFreqGeneralBacktestHandler(["S000"], day_length=8, freq="30min")


def test_the_training_command_builds_the_writers_of_its_yaml(market):
    writer = component("qlib.rl.utils.log.PickleWriter", folder="episodes")
    config = market.training_config("out", episode_per_collect=1, envs=1, loggers=[writer])
    train_onpolicy.main(config, run_training=True, run_backtest=False)
    assert Path("episodes/train-0001.pkl").exists()
