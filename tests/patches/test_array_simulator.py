"""With Qlib's own parts a trainer runs on the engine, and gets what Qlib's simulator gives. Otherwise that runs."""

import functools
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from qlib.rl import interpreter as validation
from qlib.rl.contrib import train_onpolicy
from qlib.rl.data.native import DataframeIntradayBacktestData
from qlib.rl.order_execution import (
    PPO,
    AllOne,
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    Recurrent,
    simulator_simple,
)
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple as Simulator
from qlib.rl.reward import RewardCombination
from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback
from qlib.rl.utils import CsvWriter, EnvWrapper, LogBuffer, LogCollector, LogLevel

from qlib_rl_compat.engine.simulation.batch import OrderBatch
from tests.engine.test_batched import parts_for
from tests.patches.scenarios import order_for
from tests.switching import switched_to

pytestmark = [pytest.mark.each_numpy, pytest.mark.filterwarnings("ignore:.*Casting input")]


@pytest.fixture
def reasons(caplog):
    """Gives the debug lines so far."""
    caplog.set_level(logging.DEBUG, "qlib_rl_compat.array_simulator")
    return lambda: [record.getMessage() for record in caplog.records if record.name.endswith("array_simulator")]


@pytest.fixture
def engine_steps(monkeypatch):
    calls, step = [], OrderBatch.step
    monkeypatch.setattr(OrderBatch, "step", lambda *args: calls.append(1) or step(*args))
    return calls


def command(market, output, **options):
    config = market.training_config(output, **{"envs": 3, "episode_per_collect": 5, "batch_size": 8, **options})
    train_onpolicy.main(config, run_training=True, run_backtest=True)
    weights = Trainer.get_policy_state_dict(Path(output, "checkpoints/latest.pth"))
    tables = [pd.read_csv(Path(output, f"{name}result.csv")) for name in ("train_", "validation_", "")]
    return torch.cat([weight.flatten() for weight in weights.values()]).numpy(), tables


def test_qlibs_command_runs_on_the_engine_in_any_mode_with_the_results_of_qlibs_simulator(
    market, reasons, engine_steps
):
    options = {"vol_limit": 0.005, "val_every_n_epoch": 1}
    with switched_to("-array_simulator"):
        weights, tables = command(market, "plain", **options)
    assert not engine_steps
    for mode in ("dummy", "subproc", "shmem", "ray"):
        ours = command(market, mode, mode=mode, **options)
        np.testing.assert_allclose(ours[0], weights, atol=2e-5)
        for pair in zip(ours[1], tables):
            pd.testing.assert_frame_equal(*pair, rtol=1e-6)
    assert engine_steps
    assert reasons() == []


def rows(market, orders, mode="dummy", vessel=TrainingVessel, writer=CsvWriter, trainer=Trainer, hooks=(), **changes):
    logger = writer(Path("out"))
    parts = {**parts_for(market), **changes}
    trainer(loggers=[logger], callbacks=list(hooks), finite_env_type=mode, concurrency=2).test(
        vessel(test_initial_states=orders, **parts)
    )
    table = pd.DataFrame(logger.all_records)
    # The engine logs nanoseconds, as the reference stack does. On pandas 3, Qlib's code logs the data's own unit.
    return table.astype({"datetime": "M8[ns]"}) if "datetime" in table else table


def subclass(cls, *names):
    return type("Mine", (cls,), {name: lambda *args, name=name: getattr(cls, name)(*args) for name in names})


OWN_PARTS = {
    "a reward": lambda parts: {"reward": RewardCombination({"a": (subclass(PAPenaltyReward)(), 1.0)})},
    "an interpreter": lambda parts: {"state_interpreter": subclass(CurrentStepStateInterpreter)(8)},
    "a lambda": lambda parts: {"simulator_fn": lambda order: parts["simulator_fn"](order)},
    "a simulator": lambda parts: {
        "simulator_fn": functools.partial(subclass(Simulator), **parts["simulator_fn"].keywords)
    },
    "a policy": lambda parts: {"policy": subclass(AllOne, "forward")(None, None)},
    "a vessel": lambda parts: {"vessel": subclass(TrainingVessel, "test")},
    "a trainer": lambda parts: {"trainer": subclass(Trainer, "venv_from_iterator")},
    "a writer": lambda parts: {"writer": subclass(CsvWriter, "log_step")},
    "a writer of details": lambda parts: {"writer": functools.partial(CsvWriter, loglevel=LogLevel.DEBUG)},
}


@pytest.mark.parametrize("part", OWN_PARTS)
def test_with_a_part_of_ones_own_qlibs_code_runs_and_one_line_says_why(market, reasons, engine_steps, part):
    assert len(rows(market, [order_for(market, last=5)], **OWN_PARTS[part](parts_for(market)))) == 1
    assert (len(reasons()), engine_steps) == (1, [])


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (simulator_simple, "price_advantage"),
        (Simulator, "done"),
        (PAPenaltyReward, "log"),
        (EnvWrapper, "step"),
        (LogCollector, "add_scalar"),
        (validation, "_gym_space_contains"),
    ],
)
def test_a_function_that_is_assigned_in_qlib_is_called(market, monkeypatch, reasons, owner, name):
    calls, original = [], getattr(owner, name)
    spy = functools.wraps(original)(lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    monkeypatch.setattr(owner, name, spy)
    rows(market, [order_for(market, last=5)])
    assert calls
    assert len(reasons()) == 1


def test_a_callback_that_makes_its_own_vector_env_gets_qlibs_environments(market, engine_steps):
    class Curious(Callback):
        def on_test_start(self, trainer, vessel):
            seen.extend(trainer.venv_from_iterator([]).get_env_attr("reward_fn"))

    seen = []
    rows(market, [order_for(market)], hooks=[Curious()])
    assert [type(reward) for reward in seen] == [PAPenaltyReward] * 2
    assert engine_steps


@pytest.mark.parametrize(
    ("odd", "mode"), [("time", "dummy"), ("amount", "dummy"), ("time", "subproc"), ("step", "dummy")]
)
def test_qlibs_code_takes_over_in_the_middle_of_a_stage(market, reasons, monkeypatch, odd, mode):
    orders = [order_for(market, amount=100.0 + number, last=last) for number, last in enumerate((5, 23, 11, 5, 17))]
    if odd == "time":
        orders[3].start_time -= pd.Timedelta(1, "ms")
    elif odd == "amount":
        orders[3].amount = 103
    else:
        step = OrderBatch.step
        monkeypatch.setattr(OrderBatch, "step", lambda self, *args: step(self, *args) or 1 / int(self.steps.max() - 3))
    ours = rows(market, orders, mode)
    assert len(reasons()) == 1
    with switched_to("-array_simulator"):
        pd.testing.assert_frame_equal(ours, rows(market, orders), rtol=1e-6)
    assert sorted(ours["deal_amount"].round()) == [100, 101, 102, 103, 104]


def test_qlibs_code_takes_over_in_the_middle_of_training(own_market, reasons):
    quotes = own_market.quotes("S001")
    own_market.save(
        "backtest", "S001", quotes.rename(index={quotes.index[-1]: quotes.index[-1] + pd.Timedelta(1, "ms")})
    )
    own_market.save_orders(own_market.orders().sort_index(level="instrument").iloc[:4], "train")
    options = {"envs": 2, "val_every_n_epoch": 1}
    weights, tables = command(own_market, "ours", **options)
    assert len(reasons()) == 3
    with switched_to("-array_simulator"):
        plain = command(own_market, "plain", **options)
    np.testing.assert_allclose(weights, plain[0], atol=2e-5)
    for pair in zip(tables, plain[1]):
        pd.testing.assert_frame_equal(*pair, rtol=1e-6)


def test_the_callback_of_a_log_buffer_sees_each_step(market, reasons):
    def count_steps(on_episode, on_collect, buffer):
        if on_episode:
            steps.append(len(buffer.episode_logs[0]))

    for mode in ("dummy", "batched"):
        steps, writer = [], LogBuffer(count_steps)
        vessel = TrainingVessel(test_initial_states=[order_for(market)], **parts_for(market))
        Trainer(loggers=[writer], finite_env_type=mode, concurrency=1).test(vessel)
        assert steps == [writer.global_step]
        assert writer.global_step > 1
    assert "a callback of your own" in reasons()[0]


def test_a_changed_default_of_a_function_that_the_engine_skips_is_used(market, monkeypatch, engine_steps):
    monkeypatch.setattr(DataframeIntradayBacktestData.__init__, "__defaults__", ("$volume0", "$volume0"))
    table = rows(market, [order_for(market)])
    assert not engine_steps
    assert table["market_price"][0] == pytest.approx(table["market_volume"][0] / len(market.clock))


def test_a_network_that_mixes_rows_gets_the_batches_of_qlibs_collector(market):
    def table():
        torch.manual_seed(0)
        state, action = (
            FullHistoryStateInterpreter(**market.agent()["state_interpreter"]["kwargs"]),
            CategoricalActionInterpreter(4, 8),
        )
        policy = PPO(Recurrent(state.observation_space), state.observation_space, action.action_space, 0.1)
        layers = policy.actor.layer_out
        policy.actor.layer_out = torch.nn.Sequential(torch.nn.BatchNorm1d(32, track_running_stats=False), *layers)
        parts = {"state_interpreter": state, "action_interpreter": action, "policy": policy}
        return rows(
            market, [order_for(market, day=day % 2, amount=1e4 * (day + 1), first=6 * day) for day in range(5)], **parts
        )

    on_engine = table()
    with switched_to("-array_simulator"):
        pd.testing.assert_frame_equal(on_engine, table(), rtol=1e-6)
