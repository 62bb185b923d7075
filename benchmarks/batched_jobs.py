"""The work of the rows for ``parallel_mode: batched``. Stock Qlib does the same work with ``dummy``."""

import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from qlib.rl.contrib import train_onpolicy
from qlib.rl.trainer import TrainingVessel

from benchmarks.jobs import BATCH, market_in, report, some_orders, timed, warm_up_market

CONCURRENCY = 1024
MODE = "dummy" if os.environ.get("QLIB_RL_COMPAT") == "off" else "batched"
SMALL_SHARES = [0.0, 0.03, 0.06, 0.09, 0.12]  # no order is filled before the eighth step


def evaluation(config):
    with timed():
        train_onpolicy.main(config, run_training=False, run_backtest=True)
    table = pd.read_csv(Path(config["trainer"]["checkpoint_path"], "result.csv")).sort_values(["stock_id", "datetime"])
    report.update(values=table[["pa", "ffr", "reward"]].to_numpy().tolist(), tolerance=1e-9)


def iteration(config, episodes, repeats, long=False, **trainer):
    def in_fixed_order(vessel):
        orders = vessel.train_initial_states
        return (orders[index] for index in itertools.cycle(np.random.RandomState(0).permutation(len(orders)).tolist()))

    TrainingVessel.train_seed_iterator = in_fixed_order  # stock Qlib's own order cannot be repeated
    config["trainer"].update(episode_per_collect=episodes, batch_size=BATCH, repeat_per_collect=repeats, **trainer)
    if long:
        config["action_interpreter"]["kwargs"]["values"] = SMALL_SHARES
    with timed():
        train_onpolicy.main(config, run_training=True, run_backtest=False)
    # Our own file, just written.
    saved = torch.load(Path(config["trainer"]["checkpoint_path"], "checkpoints/latest.pth"), weights_only=False)
    weights = saved["vessel"]["policy"]
    report.update(values=torch.cat([weights[name].flatten() for name in sorted(weights)]).tolist(), tolerance=1e-4)


def evaluate(folder, stocks, days, orders):
    evaluation(warm_up_market(folder).training_config(Path(folder, "evaluation"), mode=MODE))
    market = market_in(folder, stocks, days)
    market.save_orders(some_orders(market, orders))
    evaluation(market.training_config(Path(folder, "evaluation"), envs=CONCURRENCY, mode=MODE))


def train(folder, stocks, days, **schedule):
    output = Path(folder, "training")
    iteration(warm_up_market(folder).training_config(output, trained=False, mode=MODE), 8, 1)
    market = market_in(folder, stocks, days)
    iteration(market.training_config(output, trained=False, envs=CONCURRENCY, mode=MODE), **schedule)


if __name__ == "__main__":
    name, folder, options = sys.argv[1:]
    torch.set_num_threads(1)
    globals()[name](folder, **json.loads(options))
    Path(folder, "report.json").write_text(json.dumps({**report, "arrays": 0}))
