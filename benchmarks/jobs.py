"""The work that is measured. Each job runs in a process of its own, and times only what follows its imports."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import torch
from qlib.rl.contrib import train_onpolicy

from tests.market import Market

STOCKS, TRAINING_DAYS, TEST_DAYS = 20, 250, 100
BATCH = 1024
HALF_SHARES = [0.0, 0.125, 0.25, 0.375, 0.5]  # an order takes about five steps
SMALL_SHARES = [0.0, 0.03, 0.06, 0.09, 0.12]  # no order is filled before the eighth step


@contextmanager
def timed():
    times, wall, cpu = {}, time.perf_counter(), time.process_time()
    yield times
    times.update(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu)


def market_in(folder, stocks=STOCKS):
    market = Market(Path(folder, f"{stocks} stocks"), stocks, TRAINING_DAYS + TEST_DAYS)
    if not market.root.exists():
        market.write().save_orders(market.orders(market.days[:TRAINING_DAYS]), "train")
    return market


def warm_up_market(folder):
    """Other stocks than the timed ones. A run on them finishes the lazy imports and numba's compiling."""
    market = Market(Path(folder, "warm-up"), day_count=2)
    market.stocks = ["W0", "W1"]
    return market.write()


def prepare(folder, stocks):
    market_in(folder, stocks)
    return {}


def evaluate(folder, orders, envs, mode, stocks=STOCKS):
    """On the latest days' orders."""
    output, market = Path(folder, "evaluation"), market_in(folder, stocks)
    warm_up = warm_up_market(folder).training_config(output, envs=1, mode=mode)
    train_onpolicy.main(warm_up, run_training=False, run_backtest=True)
    market.save_orders(market.orders().iloc[-orders:])
    config = market.training_config(output, envs=envs, mode=mode)
    config["action_interpreter"]["kwargs"]["values"] = HALF_SHARES
    with timed() as times:
        train_onpolicy.main(config, run_training=False, run_backtest=True)
    table = pd.read_csv(output / "result.csv").sort_values(["stock_id", "datetime"])
    return {**times, "values": table[["pa", "ffr", "reward"]].to_numpy().tolist()}


def train(folder, episodes, repeats, envs, mode, long=False, **trainer):
    """One iteration. It uses fewer orders than there are, so stock Qlib's shuffling can be repeated."""
    output, market = Path(folder, "training"), market_in(folder)
    options = {"trained": False, "mode": mode, "batch_size": BATCH, **trainer}
    warm_up = warm_up_market(folder).training_config(output, **options)
    train_onpolicy.main(warm_up, run_training=True, run_backtest=False)
    time.sleep(1)  # until the thread of stock Qlib's queue, which draws random numbers, has come to rest
    schedule = {"episode_per_collect": episodes, "repeat_per_collect": repeats}
    config = market.training_config(output, envs=envs, **schedule, **options)
    if long:
        config["action_interpreter"]["kwargs"]["values"] = SMALL_SHARES
    with timed() as times:
        train_onpolicy.main(config, run_training=True, run_backtest=False)
    weights = torch.load(output / "checkpoints/latest.pth", weights_only=False)["vessel"]["policy"]  # our own file
    names = sorted(name for name in weights if name.startswith(("actor.", "critic.")))
    return {**times, "values": torch.cat([weights[name].flatten() for name in names]).tolist()}


if __name__ == "__main__":
    name, folder, options = sys.argv[1:]
    torch.set_num_threads(1)
    Path(folder, "report.json").write_text(json.dumps(globals()[name](folder, **json.loads(options))))
