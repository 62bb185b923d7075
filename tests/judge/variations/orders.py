"""Orders, and Qlib's simple simulator, interpreters, rewards and network for them."""

import functools
import weakref

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order, OrderDir
from qlib.rl.data.native import HandlerProcessedDataProvider
from qlib.rl.data.pickle_styled import PickleProcessedDataProvider
from qlib.rl.order_execution import (
    CategoricalActionInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    Recurrent,
    SingleAssetOrderExecutionSimple,
)
from qlib.rl.order_execution.reward import PPOReward

from tests.judge.variations.markets import QUOTES, STOCKS, TODAY, YESTERDAY, Market

PACKAGE = "qlib.rl.order_execution"
AGENT_OWNERS = [
    f"{PACKAGE}.interpreter",
    f"{PACKAGE}.interpreter:FullHistoryStateInterpreter",
    f"{PACKAGE}.interpreter:CategoricalActionInterpreter",
    f"{PACKAGE}.network:Recurrent",
    "qlib.rl.data.native",
    "qlib.rl.data.native:HandlerIntradayProcessedData",
    "qlib.rl.data.native:HandlerProcessedDataProvider",
]
SIMULATOR_OWNERS = [
    f"{PACKAGE}.simulator_simple",
    f"{PACKAGE}.simulator_simple:SingleAssetOrderExecutionSimple",
    f"{PACKAGE}.reward:PAPenaltyReward",
    "qlib.rl.data.native:DataframeIntradayBacktestData",
    "qlib.backtest.decision:Order",
]
WINDOWS = {
    "day": ("09:30", "15:00"),
    "late": ("10:30", "15:00"),
    "early": ("09:30", "13:45"),
    "odd": ("09:47", "14:20"),
}


def full_history(overrides, root, max_step, bars, style="handler"):
    if style == "handler":
        provider = overrides.make(HandlerProcessedDataProvider, str(root), TODAY, YESTERDAY)
    else:
        provider = PickleProcessedDataProvider(root / "feature")
    return overrides.make(FullHistoryStateInterpreter, max_step, bars, len(TODAY), provider)


def categorical(program, overrides, max_step):
    values = program.pick("actions", {"quarters": 4, "small": [0.0, 0.125, 0.3]})
    return overrides.make(CategoricalActionInterpreter, values, program.pick("last step sells all", [max_step, None]))


def recurrent(program, overrides, space):
    cell, layers = program.pick("cell", ["gru", "gru", "lstm", "rnn"]), program.pick("layers", [1, 1, 2])
    network = overrides.make(Recurrent, space, hidden_dim=3, output_dim=4, rnn_type=cell, rnn_num_layers=layers)
    for module in network.fc:  # a layer this narrow is often dead at the start
        if hasattr(module, "bias"):
            module.bias.data.abs_()
    return network


def report_unfilled_orders():
    """Have stock's own code work out and log the metrics of an unfilled order, for the patches' to be compared with.

    Stock asks whether it is done before it moves the clock, and so misses them. Here that answer looks ahead.
    """
    cls, traded_in = SingleAssetOrderExecutionSimple, weakref.WeakKeyDictionary()
    split, done, next_time = cls._split_exec_vol, cls.done, cls._next_time

    def split_and_remember(self, exec_vol_sum):
        traded_in[self] = self.cur_step
        return split(self, exec_vol_sum)

    def done_after_this_step(self):
        return done(self) or (traded_in.get(self) == self.cur_step and next_time(self) >= self.order.end_time)

    cls._split_exec_vol, cls.done = split_and_remember, done_after_this_step


class Desk:
    """A market, and the settings with which a program trades on the simple simulator."""

    def __init__(self, program):
        self.program = program
        if program.on_stock:
            report_unfilled_orders()
        self.market = Market(program, program.pick("bar", [15, 15, 10]), days=2)
        self.style = program.pick("files", ["handler", "handler", "handler", "frames"])
        self.root = self.market.write_pickles(program.pick("quote dtype", ["float32", "float64"]), self.style)
        self.step = program.pick("step", [60, 60, 30, 90])
        self.day = self.market.days[1]
        self.bars = len(self.market.bars(self.day))
        self.max_step = -(-self.bars * self.market.minutes // self.step)
        self.limit = program.pick("volume limit", [None, None, None, 0.5, 0.02])

    def orders(self, count):
        program = self.program
        kinds = {"float": float, "int": int, "float64": np.float64, "float32": np.float32}
        kind = program.pick("amount type", kinds) if program.chance("other amount type", 0.3) else float
        if not issubclass(kind, float):
            program.facts.add("an order's amount was no float")
        if kind is np.float32:
            program.facts.add("an order's amount was float32")
        window = program.pick("window", WINDOWS) if program.chance("part of the day", 0.4) else WINDOWS["day"]
        start, end = (self.day + pd.Timedelta(f"{time}:00") for time in window)
        amounts = program.numbers("amounts").uniform(5e3, 4e4, count)
        return [
            Order(STOCKS[place // 2 % 2], kind(amount), OrderDir(place % 2), start, end)
            for place, amount in enumerate(amounts)
        ]

    def simulator(self, overrides, order, root=None):
        settings = root or self.root, QUOTES, [], self.market.minutes, self.step, self.limit
        return overrides.make(SingleAssetOrderExecutionSimple, order, *settings)

    def partial(self):
        """Qlib's own class with its settings, and nothing of the user's in between."""
        columns = {"feature_columns_today": QUOTES, "feature_columns_yesterday": []}
        steps = {"data_granularity": self.market.minutes, "ticks_per_step": self.step, "vol_threshold": self.limit}
        return functools.partial(SingleAssetOrderExecutionSimple, data_dir=self.root, **columns, **steps)

    def observer(self, overrides):
        return full_history(overrides, self.root, self.max_step, self.bars, self.style)

    def reward(self, overrides):
        if self.program.pick("reward", ["PAPenaltyReward", "PAPenaltyReward", "PPOReward"]) == "PPOReward":
            return overrides.make(PPOReward, self.max_step)
        return overrides.make(PAPenaltyReward, penalty=4.0, scale=0.05)
