"""qlib.rl.contrib.train_onpolicy, from a config."""

from pathlib import Path

import pandas as pd
import torch
from qlib.rl.contrib import train_onpolicy

from tests.judge.variations import orders, training
from tests.judge.variations.markets import QUOTES, STOCKS, TODAY, YESTERDAY, Market
from tests.judge.variations.overrides import Overrides
from tests.task import portable_draws

OWNERS = ["qlib.rl.contrib.train_onpolicy:LazyLoadDataset", *orders.AGENT_OWNERS, *orders.SIMULATOR_OWNERS]


def component(path, **kwargs):
    module, _, name = path.rpartition(".")
    return {"class": name, "module_path": module, "kwargs": kwargs}


def write_orders(program, market):
    dtype = program.pick("amount dtype", ["float64", "int64", "float32"])
    if dtype != "float64":
        program.facts.add("an order's amount was no float")
    if dtype == "float32":
        program.facts.add("an order's amount was float32")
    Path("orders").mkdir()
    for name, count in (("train", training.QUEUE_LENGTH), ("valid", 3), ("test", 3)):
        numbers = program.numbers(name)
        table = {"date": market.days[1], "instrument": numbers.choice(STOCKS[:2], count)}
        table.update(amount=numbers.uniform(5e3, 4e4, count).astype(dtype), order_type=numbers.randint(2, size=count))
        pd.DataFrame(table).set_index(["date", "instrument"]).to_pickle(f"orders/{name}")


def run(program):
    market, package = Market(program, 15, days=2, flaws=["NaN volume", "flat price", "jump"]), orders.PACKAGE
    root = str(market.write_pickles())
    write_orders(program, market)
    Overrides(program, OWNERS, ordered=False)
    columns = {"feature_columns_today": TODAY, "feature_columns_yesterday": YESTERDAY}
    provider = component("qlib.rl.data.native.HandlerProcessedDataProvider", data_dir=root, **columns)
    shape = {"max_step": 4, "data_ticks": 16, "data_dim": len(TODAY), "processed_data_provider": provider}
    source = {"order_dir": "orders", "feature_root_dir": root, "feature_columns_today": QUOTES}
    source.update(feature_columns_yesterday=[], default_end_time_index=240)
    source["default_start_time_index"] = program.pick("first minute", [0, 60])
    mode, workers = program.pick(
        "workers", {"dummy 1": ("dummy", 1), "dummy 2": ("dummy", 2), "subproc": ("subproc", 1)}
    )
    schedule = {"max_epoch": 2, "episode_per_collect": 3, "repeat_per_collect": 1, "batch_size": 8}
    config = {
        "runtime": {"seed": program.seed},
        "env": {"parallel_mode": mode, "concurrency": workers},
        "simulator": {"data_granularity": 15, "time_per_step": 60, "vol_limit": None},
        "data": {"source": source},
        "state_interpreter": component(f"{package}.interpreter.FullHistoryStateInterpreter", **shape),
        "action_interpreter": component(f"{package}.interpreter.CategoricalActionInterpreter", values=4, max_step=4),
        "reward": component(f"{package}.reward.PAPenaltyReward", penalty=4.0, scale=0.05),
        "network": component(f"{package}.network.Recurrent", hidden_dim=3, output_dim=4),
        # The decay keeps every gradient far above rounding error, which Adam would turn into whole steps.
        "policy": component(f"{package}.policy.PPO", lr=0.001, weight_decay=0.01),
        "trainer": {
            **schedule,
            "checkpoint_path": "out",
            "val_every_n_epoch": program.pick("validate every", [None, 1]),
        },
    }
    with portable_draws():
        train_onpolicy.main(config, run_training=True, run_backtest=program.chance("backtest", 0.5))
    for file in sorted(Path("out").glob("*.csv")):
        table = pd.read_csv(file)
        table = table.sort_values("trade_value") if file.stem == "result" else table
        program.note(f"{file.stem}/table", {name: column.to_numpy() for name, column in table.items()})
    weights = torch.load("out/checkpoints/latest.pth", weights_only=False)["vessel"]["policy"]
    program.note(
        "weights", torch.cat([weights[name].flatten() for name in sorted(weights) if name.startswith("actor.")])
    )
