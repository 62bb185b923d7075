"""``parallel_mode: batched`` in Qlib's command and its trainer."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qlib.rl.contrib import train_onpolicy
from qlib.rl.order_execution import (
    AllOne,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    SingleAssetOrderExecutionSimple,
    TwapRelativeActionInterpreter,
    simulator_simple,
)
from qlib.rl.trainer import Trainer, TrainingVessel, backtest
from qlib.rl.utils import CsvWriter

from qlib_rl_compat.engine import order_env
from qlib_rl_compat.engine.loader import OrderLoader
from tests.market import QUOTES
from tests.patches.scenarios import evaluate, order_for
from tests.processes import run as run_python
from tests.switching import switched_to


def train(market, output, costs=None, **options):
    config = market.training_config(output, **{"envs": 3, "episode_per_collect": 7, "batch_size": 8, **options})
    config["simulator"]["costs"] = costs
    train_onpolicy.main(config, run_training=True, run_backtest=True)
    weights = Trainer.get_policy_state_dict(Path(output, "checkpoints/latest.pth"))
    tables = (pd.read_csv(Path(output, f"{name}result.csv")) for name in ("train_", ""))
    return torch.cat([weight.flatten() for weight in weights.values()]).numpy(), *tables


@pytest.mark.each_numpy
@pytest.mark.parametrize("envs", [1, 4, 50])
def test_an_evaluation_gives_the_rows_of_dummy(market, tmp_path, envs):
    batched = evaluate(market, tmp_path / "batched", mode="batched", envs=envs, vol_limit=0.005)
    with switched_to("-array_simulator"):
        pd.testing.assert_frame_equal(batched, evaluate(market, tmp_path / "dummy", vol_limit=0.005), rtol=1e-6)
    assert len(batched) == len(market.orders())
    assert batched["ffr"].min() < 1


@pytest.mark.parametrize(("envs", "is_sampled"), [(1, False), (3, False), (3, True)])
def test_whole_batches_give_the_writers_what_single_steps_give(market, monkeypatch, envs, is_sampled):
    class Watcher(CsvWriter):
        pass

    def heard(kind):
        def writer(folder):
            writers.append(kind(folder))
            return writers[-1]

        writers, config = [], market.training_config("out", mode="batched", envs=envs, vol_limit=0.005)
        config["policy"]["kwargs"]["deterministic_eval"] = not is_sampled
        monkeypatch.setattr(train_onpolicy, "CsvWriter", writer)
        train_onpolicy.main(config, run_training=False, run_backtest=True)
        return pd.read_csv("out/result.csv"), (writers[0].global_step, writers[0].global_episode)

    batches, summarise = [], order_env.summarise
    monkeypatch.setattr(order_env, "summarise", lambda *args: batches.append(1) or summarise(*args))
    whole, stepped = heard(CsvWriter), heard(Watcher)
    assert len(batches) == (not is_sampled)
    pd.testing.assert_frame_equal(whole[0], stepped[0], rtol=1e-12)
    assert whole[1] == stepped[1]
    assert whole[0]["steps_per_episode"].nunique() > 1


@pytest.mark.parametrize(("algorithm", "costs"), [("PPO", None), ("DQN", None), ("PPO", {"fee_bp": 2})])
def test_training_meets_the_orders_and_reaches_the_weights_of_dummy(market, algorithm, costs):
    options = {"algorithm": algorithm, "trained": False, "costs": costs, "max_epoch": 2, "val_every_n_epoch": 1}
    with switched_to("-array_simulator"):
        ours, theirs = (train(market, mode, mode=mode, **options) for mode in ("batched", "dummy"))
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-5)
    for pair in zip(ours[1:], theirs[1:]):
        pd.testing.assert_frame_equal(*pair, rtol=1e-6)
    assert ("net_pa" in ours[2]) == (costs is not None)


def test_workers_get_the_same_costs(market):
    def rows(mode):
        config = market.training_config(mode, mode=mode, vol_limit=0.005)
        config["simulator"]["costs"] = {"fee_bp": 1}
        train_onpolicy.main(config, run_training=False, run_backtest=True)
        return pd.read_csv(f"{mode}/result.csv").sort_values(["stock_id", "datetime"], ignore_index=True)

    batched = rows("batched")
    pd.testing.assert_frame_equal(batched, rows("subproc"), rtol=1e-6)
    assert batched["penalty_bp"].max() > 0


def test_with_costs_the_reward_is_net_and_pa_is_not(market):
    free, dear = (train(market, "out", costs, mode="batched")[1] for costs in ({}, {"fee_bp": 100}))
    assert dear["pa"][0] == free["pa"][0]
    assert dear["cost_bp"][0] == pytest.approx(free["cost_bp"][0] + 100)
    assert dear["reward"][0] == pytest.approx(free["reward"][0] - 100 * 0.01)


def test_minibatches_of_episodes_are_a_choice_for_ppo(market):
    steps, episodes, default = (
        train(market, "out", mode="batched", **choice)[0]
        for choice in ({"minibatches": "steps"}, {"minibatches": "episodes"}, {})
    )
    assert (steps == default).all()
    assert (steps != episodes).any()
    with pytest.raises(ValueError, match="is for Qlib's PPO, and the policy is DQN"):
        train(market, "out", algorithm="DQN", trained=False, minibatches="episodes")
    with pytest.raises(ValueError, match="'days', but must be steps or episodes"):
        train(market, "out", minibatches="days")


def parts_for(market, kind=SingleAssetOrderExecutionSimple):
    data = {"data_dir": market.root / "pickle", "feature_columns_today": QUOTES, "data_granularity": market.bar}
    return {
        "simulator_fn": functools.partial(kind, **data),
        "state_interpreter": CurrentStepStateInterpreter(8),
        "action_interpreter": TwapRelativeActionInterpreter(),
        "policy": AllOne(None, None),
        "reward": PAPenaltyReward(),
    }


def run(market, orders=None, **changes):
    options = {"logger": CsvWriter(Path("out")), "finite_env_type": "batched", "concurrency": 2}
    backtest(initial_states=orders or [order_for(market)], **{**options, **parts_for(market), **changes})
    return pd.read_csv("out/result.csv")


@pytest.mark.parametrize("mode", ["batched", "dummy"])
@pytest.mark.parametrize("name", ["state_interpreter", "action_interpreter", "reward"])
def test_a_part_that_is_passed_as_a_class_is_named(market, mode, name):
    cls = type(parts_for(market)[name])
    with pytest.raises(TypeError, match=f"{cls.__name__} is a class"):
        run(market, finite_env_type=mode, **{name: cls})


@pytest.mark.parametrize(("envs", "episodes"), [(5, 2), (3, 7)])
def test_training_loads_only_the_orders_that_it_plays_and_they_are_dummys(market, monkeypatch, envs, episodes):
    def played(mode):
        orders = [order_for(market, amount=100.0 + number, last=5 + 6 * (number % 3)) for number in range(30)]
        vessel, writer = TrainingVessel(**parts_for(market), train_initial_states=orders), CsvWriter(Path("out"))
        vessel.episode_per_iter = episodes
        torch.manual_seed(0)
        Trainer(max_iters=1, finite_env_type=mode, concurrency=envs, loggers=writer).fit(vessel)
        return [round(row["deal_amount"]) for row in writer.all_records]

    loaded, load = [], OrderLoader.load
    monkeypatch.setattr(OrderLoader, "load", lambda loader, orders: loaded.extend(orders) or load(loader, orders))
    ours = played("batched")
    assert sorted(order.amount for order in loaded) == sorted(ours)
    with switched_to("-array_simulator"):
        assert ours == played("dummy")


def test_a_finite_list_of_training_orders_runs_each_once(market):
    class Once(TrainingVessel):
        def train_seed_iterator(self):
            return [order_for(market, amount=100.0 + number, first=6 * number) for number in range(7)]

    vessel, writer = Once(**parts_for(market), episode_per_iter=9), CsvWriter(Path("out"))
    Trainer(max_iters=1, finite_env_type="batched", concurrency=3, loggers=writer).fit(vessel)
    assert sorted(row["deal_amount"] for row in writer.all_records) == pytest.approx(range(100, 107))


def test_another_simulator_or_initial_state_is_refused_by_name(market):
    simulator_fn = parts_for(market)["simulator_fn"]
    for name, change in {
        "the simulator Mine": parts_for(market, type("Mine", (SingleAssetOrderExecutionSimple,), {})),
        "the simulator_fn <lambda>": {"simulator_fn": lambda order: simulator_fn(order)},
        "the initial state 5": {"orders": [5]},
    }.items():
        with pytest.raises(ValueError, match=f'batched cannot run {name}.*"dummy"'):
            run(market, **change)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(simulator_simple, "price_advantage"), (SingleAssetOrderExecutionSimple, "done")],
)
def test_so_is_a_function_assigned_in_qlib(market, monkeypatch, owner, name):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(original)(lambda *args: original(*args)))
    with pytest.raises(ValueError, match=f'({name}|{owner.__name__}).*"dummy"'):
        run(market)


def test_a_reward_that_is_assigned_on_qlibs_class_is_called(market, monkeypatch):
    monkeypatch.setattr(PAPenaltyReward, "reward", lambda self, state: 1.0)
    assert run(market)["reward"].tolist() == [8.0]


def test_without_its_patch_the_mode_is_refused(market):
    with switched_to("-batched_mode"), pytest.raises(ValueError, match="needs the patch batched_mode"):
        run(market)


def test_an_order_that_the_data_cannot_serve_is_named(own_market):
    market = own_market
    with pytest.raises(FileNotFoundError, match=r"order for NONE on 2023-03-02: .*NONE.pkl does not exist"):
        run(market, [order_for(market, "NONE")])
    with pytest.raises(ValueError, match=r"order for S000 on 2023-03-04: .* has no bars on that day"):
        run(market, [order_for(market), order_for(market, day="2023-03-04")])
    with pytest.raises(ValueError, match="more than the state interpreter's max_step=3"):
        run(market, state_interpreter=CurrentStepStateInterpreter(3))
    assert run(market)["pa"][0] == pytest.approx(0, abs=1e-9)

    quotes, features = market.quotes("S000"), market.features("S001")
    market.save("backtest", "S000", pd.concat([quotes, quotes[:1]]).sort_index())
    with pytest.raises(ValueError, match="more than one bar at 2023-03-02 09:30"):
        run(market)
    features.iloc[2, 1] = np.nan
    market.save("feature", "S001", features[:-1])
    state = FullHistoryStateInterpreter(**market.agent()["state_interpreter"]["kwargs"])
    for day, message in ((0, "feature 2 has no value in bar 3"), (2, "gives 47 bars on that day")):
        with pytest.raises(ValueError, match=f"order for S001 on .*{message}"):
            run(market, [order_for(market, 1, day)], state_interpreter=state)


def test_a_task_that_the_engine_declines_does_not_import_it(market):
    code = f"""
        import functools, pathlib, sys
        import pandas as pd
        from qlib.backtest.decision import Order, OrderDir
        from qlib.rl import order_execution as parts
        from qlib.rl.trainer import backtest
        from qlib.rl.utils import CsvWriter

        class Mine(parts.SingleAssetOrderExecutionSimple):
            pass

        options = dict(data_dir={str(market.root / "pickle")!r}, feature_columns_today={QUOTES}, data_granularity=5)
        order = Order("S000", 100.0, OrderDir.BUY, pd.Timestamp("2023-03-02 09:30"), pd.Timestamp("2023-03-02 15:00"))
        interpreters = parts.CurrentStepStateInterpreter(8), parts.TwapRelativeActionInterpreter()
        writer, policy = CsvWriter(pathlib.Path("out")), parts.AllOne(None, None)
        backtest(functools.partial(Mine, **options), *interpreters, [order], policy, writer, None, "dummy", 1)
        print(len(writer.all_records), "qlib_rl_compat.engine" in sys.modules)
    """
    assert run_python(code).stdout.split()[-2:] == ["1", "False"]
