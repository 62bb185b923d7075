"""Train Stable-Baselines3's PPO on a project's orders, and judge it with that project's costs, baselines and report.

    pip install stable-baselines3
    python stable_baselines3_execution.py [PROJECT]

PROJECT is a folder made by `qlib-rl-compat prepare`. Without one, a synthetic sample is made in ./sample.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import yaml
from gymnasium import spaces
from qlib.rl import StateInterpreter
from qlib.rl.contrib.train_onpolicy import LazyLoadDataset
from qlib.utils import init_instance_by_config
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from qlib_rl_compat import make_env
from qlib_rl_compat.execution import SimulatorWithCosts, evaluate_policy, prepare


class Summary(StateInterpreter):
    """Time gone, position left, and how the price has moved in the order's favour, from finished bars alone."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    def interpret(self, state):
        bars_gone = state.ticks_index.searchsorted(state.cur_time)
        prices = state.backtest_data.get_deal_price().to_numpy()[: max(bars_gone, 1)]
        side = (-1 if state.order.direction == state.order.BUY else 1) * (bars_gone > 0)
        moves = [100 * side * (prices[-1] / base - 1) for base in (prices[0], prices.mean())]
        return np.array([bars_gone / len(state.ticks_index), state.position / state.order.amount, *moves], np.float32)


def main(project="sample", steps=40_000):
    if project == "sample" and not Path(project).exists():
        prepare(sample=True, out=project)
    os.chdir(project)
    config = yaml.safe_load(Path("configs/opds.yml").read_text(encoding="utf-8"))
    source, rules = config["data"]["source"], config["simulator"]
    bar = rules["data_granularity"]
    simulator = functools.partial(
        SimulatorWithCosts,
        data_dir=Path(source["feature_root_dir"]),
        feature_columns_today=source["feature_columns_today"],
        feature_columns_yesterday=[],
        data_granularity=bar,
        ticks_per_step=rules["time_per_step"],
        vol_threshold=rules["vol_limit"],
        costs=rules.get("costs", {"impact": 0}),
        **{key: rules[key] for key in ("objective", "risk_aversion", "lot_size") if key in rules},
    )
    first, last = (source[f"default_{end}_time_index"] // bar for end in ("start", "end"))
    orders = LazyLoadDataset(source["feature_root_dir"], Path(source["order_dir"], "train"), first, last)
    actions, reward = (init_instance_by_config(config[name]) for name in ("action_interpreter", "reward"))

    envs = DummyVecEnv([lambda: make_env(simulator, Summary(), actions, orders, reward)] * 16)
    model = PPO("MlpPolicy", envs, n_steps=64, batch_size=256, learning_rate=0.003, gamma=1.0, seed=0, device="cpu")
    model.learn(steps)

    report = evaluate_policy(".", model, "opds", name="PPO from SB3", state_interpreter=Summary())
    print(report)
    return report


if __name__ == "__main__":
    main(*sys.argv[1:2])
