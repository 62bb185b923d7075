"""The work that is measured. Each job runs in a process of its own, and times only what follows its imports."""

import itertools
import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from qlib.backtest.decision import Order, OrderDir
from qlib.data.cache import H
from qlib.rl.contrib import backtest as backtest_command
from qlib.rl.contrib import train_onpolicy
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple
from qlib.rl.trainer import TrainingVessel
from qlib.utils import init_instance_by_config

from tests.market import QUOTES, Market

ENVIRONMENTS = 32
BATCH = 1024
REPEATS = 10
report = {}


def cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])


@contextmanager
def timed():
    wall, cpu = time.perf_counter(), cpu_seconds()
    yield
    report.update(wall=time.perf_counter() - wall, cpu=cpu_seconds() - cpu)


def market_in(folder, stocks, days):
    market = Market(Path(folder, f"{stocks}x{days}"), stocks, days)
    return market if (market.root / "weights.pth").exists() else market.write()


def some_orders(market, count):
    orders = market.orders()
    return orders.iloc[np.random.RandomState(0).permutation(len(orders))[:count]]


def warm_up_market(folder):
    """Other stocks than the timed ones. A run on them finishes the lazy imports and numba's compiling."""
    market = Market(Path(folder, "warm-up"), day_count=2)
    market.stocks = ["W0", "W1"]
    return market.write()


def prepare(folder, stocks, days):
    market_in(folder, stocks, days)


def evaluate(folder, stocks, days, orders, envs=ENVIRONMENTS, mode="dummy"):
    warm_up = warm_up_market(folder).training_config(Path(folder, "evaluation"), envs=1)
    train_onpolicy.main(warm_up, run_training=False, run_backtest=True)
    market = market_in(folder, stocks, days)
    market.save_orders(some_orders(market, orders))
    config = market.training_config(Path(folder, "evaluation"), envs=envs, mode=mode)
    with timed():
        train_onpolicy.main(config, run_training=False, run_backtest=True)
    table = pd.read_csv(Path(folder, "evaluation", "result.csv")).sort_values(["stock_id", "datetime"])
    report.update(values=table[["pa", "ffr", "reward"]].to_numpy().tolist(), steps=table["steps_per_episode"].sum())


def train(folder, stocks, days, episodes):
    def iteration(market, episodes):
        schedule = {"episode_per_collect": episodes, "batch_size": BATCH, "repeat_per_collect": REPEATS}
        config = market.training_config(Path(folder, "training"), trained=False, envs=ENVIRONMENTS, **schedule)
        train_onpolicy.main(config, run_training=True, run_backtest=False)

    def in_fixed_order(vessel):
        orders = vessel.train_initial_states
        return (orders[index] for index in itertools.cycle(np.random.RandomState(0).permutation(len(orders)).tolist()))

    TrainingVessel.train_seed_iterator = in_fixed_order  # stock Qlib's own order cannot be repeated
    iteration(warm_up_market(folder), ENVIRONMENTS)
    market = market_in(folder, stocks, days)
    with timed():
        iteration(market, episodes)
    # Our own file, just written.
    saved = torch.load(Path(folder, "training/checkpoints/latest.pth"), weights_only=False)["vessel"]["policy"]
    report.update(values=torch.cat([saved[name].flatten() for name in sorted(saved)]).tolist(), tolerance=1e-5)


def backtest(folder, stocks, days, orders, learned):
    other = warm_up_market(folder)
    other.save_orders(other.orders(other.days[:1]))
    backtest_command.backtest(other.backtest_config(Path(folder, "backtest"), learned))
    H.clear()  # Stock Qlib would keep that calendar.
    market = market_in(folder, stocks, days)
    market.save_orders(market.orders(market.days[: max(orders // stocks, 1)]))
    with timed():
        table = backtest_command.backtest(market.backtest_config(Path(folder, "backtest"), learned))
    report["values"] = table[["pa", "ffr"]].to_numpy().tolist()


def parts_of(market, episodes):
    """What a library other than Qlib's trainer needs: a simulator factory, two interpreters, orders and a reward."""
    config = market.training_config("")
    orders = [
        Order(stock, amount, OrderDir(side), day + market.clock[0], day + market.clock[-1] + pd.Timedelta(minutes=1))
        for (day, stock), amount, side in some_orders(market, episodes).itertuples()
    ]

    def simulator(order):
        return SingleAssetOrderExecutionSimple(order, market.root / "pickle", QUOTES, [], market.bar, market.step)

    state, action, reward = (
        init_instance_by_config(config[name]) for name in ("state_interpreter", "action_interpreter", "reward")
    )
    return simulator, state, action, orders, reward


def random_play(market, episodes):
    """The observations that an untrained policy meets."""
    make_simulator, state, action, orders, _ = parts_of(market, episodes)
    random, seen = np.random.RandomState(0), []
    for order in orders:
        simulator = make_simulator(order)
        while not simulator.done():
            seen.append(state(simulator.get_state()))
            simulator.step(action(simulator.get_state(), random.randint(5)))
    return {key: torch.as_tensor(np.stack([each[key] for each in seen])) for key in seen[0]}


def network(folder, stocks, days, episodes):
    """The least that a PPO iteration asks of the network: one pass to act, and one each way per repeat."""
    from qlib.rl.order_execution import Recurrent

    seen = random_play(market_in(folder, stocks, days), episodes)
    count = len(seen["target"])
    torch.manual_seed(0)
    trunk = Recurrent({"data_processed": seen["data_processed"]})
    optimizer = torch.optim.Adam(trunk.parameters(), 1e-4)
    with timed():
        with torch.no_grad():
            for rows in torch.randperm(count).split(ENVIRONMENTS):
                trunk({key: value[rows] for key, value in seen.items()})
        for _ in range(REPEATS):
            for rows in torch.randperm(count).split(BATCH):
                optimizer.zero_grad()
                trunk({key: value[rows] for key, value in seen.items()}).mean().backward()
                optimizer.step()
    report["steps"] = count


def stable_baselines(folder, stocks, days, episodes):
    """Its PPO, with the same simulator, network, batch size and repeats, for as many steps."""
    import gymnasium
    from qlib.rl.order_execution import Recurrent
    from stable_baselines3 import PPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import DummyVecEnv

    from qlib_rl_compat import make_env

    class Trunk(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, 32)
            self.network = Recurrent(space)

        def forward(self, seen):
            numbers = {key: seen[key].flatten() for key in ("cur_tick", "cur_step", "num_step", "target")}
            return self.network({**seen, **numbers, "acquiring": seen["acquiring"].reshape(-1, 2)[:, 1]})

    def environment():
        simulator, state, action, orders, reward = parts_of(market, episodes)
        env = make_env(simulator, state, action, orders, reward)
        # Stable-Baselines3 cannot hold a Box without dimensions.
        spaces = {
            key: gymnasium.spaces.Box(-np.inf, np.inf, (1,))
            if isinstance(box, gymnasium.spaces.Box) and not box.shape
            else box
            for key, box in env.observation_space.items()
        }
        return gymnasium.wrappers.TransformObservation(env, dict, gymnasium.spaces.Dict(spaces))

    market = market_in(folder, stocks, days)
    steps = len(random_play(market, episodes)["target"])
    options = {"features_extractor_class": Trunk, "net_arch": []}
    envs = DummyVecEnv([environment] * ENVIRONMENTS)
    with timed():
        schedule = {"n_steps": steps // ENVIRONMENTS, "batch_size": BATCH, "n_epochs": REPEATS}
        model = PPO("MultiInputPolicy", envs, policy_kwargs=options, seed=0, device="cpu", **schedule)
        model.learn(model.n_steps * ENVIRONMENTS)
    report["steps"] = model.num_timesteps


def trivial(folder, envs, steps):
    from benchmarks.trivial import run

    report.update(run(envs, steps))


if __name__ == "__main__":
    name, folder, options = sys.argv[1:]
    torch.set_num_threads(1)
    globals()[name](folder, **json.loads(options))
    arrays = sys.modules.get("qlib_rl_compat.patches.qlib.rl.data._shared_file")
    report["arrays"] = arrays.shared_file().size() if arrays else 0
    Path(folder, "report.json").write_text(json.dumps(report))
