"""Seeded order-execution projects in Qlib's formats, for the tests, the reference script and the benchmark.

Uses nothing of this package, so that stock Qlib can run it.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

CHINA = (("09:30", "11:30"), ("13:00", "15:00"))
NEW_YORK = (("09:30", "16:00"),)
HONG_KONG = (("09:30", "12:00"), ("13:00", "16:00"))
QUOTES = ["$close0", "$volume0"]
TODAY = ["$move", "$drift", "$swing", "$volume", "$clock"]
YESTERDAY = [f"{name}_1" for name in TODAY]
MODULE = "qlib.rl.order_execution"
TWAP = {"class": "TWAPStrategy", "module_path": "qlib.contrib.strategy.rule_strategy", "kwargs": {}}


def component(path, **kwargs):
    module, name = path.rsplit(".", 1)
    return {"class": name, "module_path": module, "kwargs": kwargs}


def save_dataset(file, stock, table):
    from qlib.data.dataset import DatasetH
    from qlib.data.dataset.handler import DataHandlerLP

    handler = DataHandlerLP.from_df(pd.concat({stock: table.rename_axis("datetime")}, names=["instrument"]))
    handler.data_loader = None
    dataset = DatasetH(handler, segments={})
    dataset.config(dump_all=True, recursive=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    dataset.to_pickle(file)


@dataclass
class Market:
    root: Path
    stock_count: int = 2
    day_count: int = 3
    sessions: tuple = CHINA
    bar: int = 5
    step: int = 30
    seed: int = 0

    def __post_init__(self):
        self.stocks = [f"S{number:03d}" for number in range(self.stock_count)]
        self.days = pd.bdate_range("2023-03-02", periods=self.day_count)
        hours = [pd.timedelta_range(f"{a}:00", f"{b}:00", freq=f"{self.bar}min")[:-1] for a, b in self.sessions]
        self.clock = hours[0].append(hours[1:]) if hours[1:] else hours[0]
        self.stamps = pd.DatetimeIndex((self.days.values[:, None] + self.clock.values).ravel())
        self.max_step = -(-len(self.clock) * self.bar // self.step)

    def quotes(self, stock):
        random = np.random.RandomState([self.seed, self.stocks.index(stock)])
        cents = random.randint(2000, 9000) + random.randint(-6, 7, len(self.stamps)).cumsum()
        volume = random.randint(2000, 9000, len(self.stamps)) * 100
        return pd.DataFrame({"$close0": np.abs(cents) / 100 + 1, "$volume0": volume}, self.stamps, dtype="float32")

    def features(self, stock):
        price, volume = (column.to_numpy(float) for _, column in self.quotes(stock).items())
        move = np.diff(price, prepend=price[0]) * 20
        drift = (price - np.repeat(price[:: len(self.clock)], len(self.clock))) * 5
        clock = np.tile(np.linspace(-1, 1, len(self.clock)), self.day_count)
        today = np.column_stack([move, drift, abs(move), volume / 5e5 - 1, clock])
        both = np.hstack([today, np.roll(today, len(self.clock), axis=0)])
        return pd.DataFrame(both, self.stamps, TODAY + YESTERDAY, dtype="float32")

    def orders(self, days=None, dtype="float64"):
        """One order per stock and day."""
        index = pd.MultiIndex.from_product([self.days if days is None else days, self.stocks])
        random = np.random.RandomState(self.seed + 1)
        amounts, sides = random.uniform(3e4, 3e5, len(index)).astype(dtype), random.randint(0, 2, len(index))
        return pd.DataFrame({"amount": amounts, "order_type": sides}, index.set_names(["date", "instrument"]))

    def save(self, kind, stock, table):
        save_dataset(self.root / "pickle" / kind / f"{stock}.pkl", stock, table)

    def save_bins(self, stock, quotes):
        folder = self.root / "bin" / "features" / stock.lower()
        folder.mkdir(parents=True, exist_ok=True)
        fields = {"close": quotes["$close0"], "volume": quotes["$volume0"], "factor": 1.0, "change": 0.0}
        for name, values in pd.DataFrame(fields).items():
            np.append(0, values).astype("<f4").tofile(folder / f"{name}.{self.bar}min.bin")

    def save_orders(self, orders, name="test"):
        (self.root / "orders").mkdir(parents=True, exist_ok=True)
        orders.to_pickle(self.root / "orders" / name, compression=None)
        orders.to_pickle(self.root / "orders" / f"{name}.pkl")

    def write(self):
        for stock in self.stocks:
            self.save("backtest", stock, self.quotes(stock))
            self.save("feature", stock, self.features(stock))
            self.save_bins(stock, self.quotes(stock))
        (self.root / "bin" / "calendars").mkdir(exist_ok=True)
        (self.root / "bin" / "calendars" / f"{self.bar}min.txt").write_text("\n".join(map(str, self.stamps)))
        for name in ("train", "valid", "test"):
            self.save_orders(self.orders(), name)
        self._save_weights()
        return self

    def _save_weights(self):
        """A PPO policy whose choices vary with what it sees, the same on every torch release."""
        import torch
        from qlib.rl.order_execution.network import Recurrent

        random = np.random.RandomState(11)
        trunk = Recurrent({"data_processed": np.zeros((1, len(TODAY)))}).state_dict()
        shapes = {f"actor.extractor.{name}": tuple(weight.shape) for name, weight in sorted(trunk.items())}
        shapes.update({"actor.layer_out.0.weight": (5, 32), "critic.value_out.weight": (1, 32)})
        weights = {
            name: random.uniform(-3, 3, shape) / shape[-1] ** 0.5 * (len(shape) == 2) for name, shape in shapes.items()
        }
        weights.update({name.replace("actor", "critic", 1): w for name, w in weights.items() if "extractor" in name})
        weights.update({"actor.layer_out.0.bias": [1.5, 1.5, 0.0, -1.0, -1.0], "critic.value_out.bias": [0.0]})
        tensors = {name: torch.tensor(weight, dtype=torch.float32) for name, weight in weights.items()}
        torch.save(tensors, self.root / "weights.pth")

    def agent(self, algorithm="PPO", trained=True):
        provider = component(
            "qlib.rl.data.native.HandlerProcessedDataProvider",
            data_dir=str(self.root / "pickle"),
            feature_columns_today=TODAY,
            feature_columns_yesterday=YESTERDAY,
        )
        weights = {"weight_file": str(self.root / "weights.pth")} if trained else {}
        return {
            "state_interpreter": component(
                f"{MODULE}.interpreter.FullHistoryStateInterpreter",
                max_step=self.max_step,
                data_ticks=len(self.clock),
                data_dim=len(TODAY),
                processed_data_provider=provider,
            ),
            "action_interpreter": component(
                f"{MODULE}.interpreter.CategoricalActionInterpreter", values=4, max_step=self.max_step
            ),
            "network": component(f"{MODULE}.network.Recurrent"),
            "policy": component(f"{MODULE}.policy.{algorithm}", lr=1e-4, **weights),
        }

    def training_config(self, output, algorithm="PPO", trained=True, vol_limit=None, envs=2, mode="dummy", **trainer):
        """For ``qlib.rl.contrib.train_onpolicy``."""
        source = {
            "order_dir": str(self.root / "orders"),
            "feature_root_dir": str(self.root / "pickle"),
            "feature_columns_today": QUOTES,
            "feature_columns_yesterday": [],
            "default_start_time_index": 0,
            "default_end_time_index": len(self.clock) * self.bar,
        }
        schedule = {"max_epoch": 1, "episode_per_collect": 4, "repeat_per_collect": 1, "batch_size": 32}
        return {
            **self.agent(algorithm, trained),
            "reward": component(f"{MODULE}.reward.PAPenaltyReward", penalty=4.0, scale=0.01),
            "simulator": {"data_granularity": self.bar, "time_per_step": self.step, "vol_limit": vol_limit},
            "env": {"concurrency": envs, "parallel_mode": mode},
            "data": {"source": source},
            "runtime": {"seed": 1},
            "trainer": {**schedule, "checkpoint_path": str(output), **trainer},
        }

    def backtest_config(self, output, learned=False, **changes):
        """For ``qlib.rl.contrib.backtest``."""
        policy = component(f"{MODULE}.strategy.SAOEIntStrategy", data_granularity=self.bar, **self.agent())
        last = self.days[0] + self.clock[-1] + pd.Timedelta(minutes=self.bar - 1)
        return {
            "order_file": str(self.root / "orders" / "test.pkl"),
            "start_time": self.sessions[0][0],
            "end_time": f"{last:%H:%M}",
            "data_granularity": f"{self.bar}min",
            "qlib": {f"provider_uri_{self.bar}min": str(self.root / "bin")},
            "exchange": {"deal_price": ["$close", "$close"], "trade_unit": None, "cash_limit": None},
            "strategies": {"1day": policy if learned else TWAP, f"{self.step}min": TWAP},
            "concurrency": 1,
            "generate_report": False,
            "output_dir": str(output),
            **changes,
        }
