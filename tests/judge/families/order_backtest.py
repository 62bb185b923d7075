"""Orders executed in Qlib's nested backtest: by qlib.rl.contrib.backtest, by a loop of the user's, or step by step."""

import copy
from pathlib import Path

import pandas as pd
from qlib.backtest import collect_data_loop, get_strategy_executor
from qlib.backtest.decision import Order, OrderDir, TradeRangeByTime
from qlib.contrib.strategy.rule_strategy import FileOrderStrategy, TWAPStrategy
from qlib.rl.contrib import backtest as command
from qlib.rl.data.integration import init_qlib
from qlib.rl.order_execution import FullHistoryStateInterpreter, ProxySAOEStrategy, SAOEIntStrategy
from qlib.rl.order_execution.simulator_qlib import SingleAssetOrderExecution

from tests.judge.variations import accounts, orders, policies
from tests.judge.variations.markets import STOCKS, Market
from tests.judge.variations.overrides import Overrides

OWNERS = [
    *accounts.OWNERS,
    *orders.AGENT_OWNERS,
    "qlib.rl.contrib.backtest",
    "qlib.rl.data.native:IntradayBacktestData",
    "qlib.rl.order_execution.strategy",
    "qlib.rl.order_execution.strategy:SAOEIntStrategy",
    "qlib.rl.order_execution.strategy:SAOEStateAdapter",
    "qlib.rl.order_execution.strategy:SAOEStrategy",
]
WINDOWS = {
    "short": ("09:30", "10:59"),
    "noon": ("10:30", "13:59"),
    "late": ("13:30", "14:59"),
    "day": ("09:30", "14:59"),
}
KEPT_STATES = []


class Keeping(FullHistoryStateInterpreter):
    def interpret(self, state):
        KEPT_STATES.append(state)
        return super().interpret(state)


class Setting:
    def __init__(self, program):
        self.program, self.market = program, Market(program, 5)
        self.qlib = {"provider_uri_5min": self.market.write_bins()}
        self.overrides = Overrides(program, OWNERS)
        self.day, self.window = self.market.days[1], program.pick("window", WINDOWS)
        self.step = program.pick("step", ["30min", "30min", "60min"])
        self.exchange = accounts.exchange_settings(program)
        count = program.pick("orders", [1, 1, 2])
        amounts = program.numbers("amounts").uniform(5e3, 4e4, count).round(program.pick("decimals", [-2, 3]))
        sides = [(program.pick("side", [1, 0]) + place) % 2 for place in range(count)]
        columns = {
            "datetime": str(self.day.date()),
            "instrument": STOCKS[:count],
            "amount": amounts,
            "direction": sides,
        }
        self.orders = pd.DataFrame(columns)

    def strategy(self):
        """The strategy that splits a day's order into steps."""
        program, overrides = self.program, self.overrides
        if not program.chance("learned", 0.75):
            return overrides.make(TWAPStrategy)
        bars = len(self.market.bars(self.day))
        observer = orders.full_history(overrides, self.market.write_pickles(), 9, bars)
        if type(observer) is FullHistoryStateInterpreter and program.chance("keeps the states", 0.6):
            observer.__class__ = Keeping
        chooser, space = orders.categorical(program, overrides, 9), observer.observation_space
        if program.chance("policy from a config", 0.25):
            network = {"class": "Recurrent", "module_path": orders.PACKAGE, "kwargs": {"hidden_dim": 3}}
            policy = {"class": "PPO", "module_path": orders.PACKAGE, "kwargs": {"lr": 0.01}}
            return overrides.make(SAOEIntStrategy, policy, observer, chooser, network, data_granularity=5)
        network = orders.recurrent(program, overrides, space)
        policy = policies.make(program, overrides, network, space, chooser.action_space, ppo_only=True)  # as in stock
        return overrides.make(SAOEIntStrategy, policy, observer, chooser, data_granularity=5)


def run(program):
    ways = {"command": by_command, "loop": by_loop, "simulator": by_simulator}
    program.pick("way", ways)(program, Setting(program))
    program.note("states kept", len(KEPT_STATES))
    for place, state in list(enumerate(KEPT_STATES))[1:3]:
        program.note(f"state {place}, read late", state)


def by_command(program, setting):
    file = program.pick("order file", ["orders.csv", "orders.pkl"])
    setting.orders.to_csv("orders.csv", index=False)
    setting.orders.set_index(["datetime", "instrument"]).to_pickle("orders.pkl")
    Path("out").mkdir()
    strategy = setting.strategy()
    report = isinstance(strategy, SAOEIntStrategy) and program.chance("report", 0.4)
    config = {
        "order_file": file,
        "start_time": setting.window[0],
        "end_time": setting.window[1],
        "data_granularity": "5min",
        "qlib": setting.qlib,
        "exchange": {**setting.exchange, "cash_limit": None},
        "strategies": {"1day": strategy, setting.step: setting.overrides.make(TWAPStrategy)},
        "concurrency": 1,
        "generate_report": report,
        "output_dir": "out",
    }
    program.note("result", command.backtest(config, with_simulator=not report and program.chance("simulator", 0.2)))
    program.note("file", pd.read_csv("out/backtest_result.csv"))
    program.note("config afterwards", [*config, *config["exchange"]])
    if report:
        for freq, (summary, details) in pd.read_pickle("out/report.pkl")[STOCKS[0]].items():
            program.note(f"report/{freq}", {"summary": summary.iloc[-8:], "details": details.iloc[-8:]})


def by_loop(program, setting):
    init_qlib(setting.qlib)
    inner = setting.strategy()
    levels = [(setting.step, setting.overrides.make(TWAPStrategy)), ("1day", inner)]
    executor = accounts.executors(setting.overrides, "5min", levels)
    outer = FileOrderStrategy(setting.orders, TradeRangeByTime(*setting.window))
    exchange = {**setting.exchange, "freq": "5min", "codes": STOCKS[:1] if len(setting.orders) == 1 else STOCKS[:2]}
    account = {"cash": 1e7, **{stock: {"amount": 5e4, "price": 20.0} for stock in STOCKS[:2]}}
    end, benchmark, results = setting.day + pd.Timedelta(days=1), pd.Series(0.0, setting.market.days), {}
    outer, executor = get_strategy_executor(setting.day, end, outer, executor, benchmark, account, exchange)
    setting.overrides.dress(executor.trade_exchange)
    list(collect_data_loop(setting.day, setting.day, outer, executor, results))
    accounts.note_results(program, executor, results)
    for place, adapter in enumerate(getattr(inner, "adapter_dict", {}).values()):
        program.note(f"order {place}", adapter.saoe_state)


def by_simulator(program, setting):
    start, end = (setting.day + pd.Timedelta(f"{time}:00") for time in setting.window)
    row = setting.orders.iloc[0]
    order = Order(row["instrument"], float(row["amount"]), OrderDir(int(row["direction"])), start, end)
    init_qlib(setting.qlib)
    proxy = setting.overrides.make(ProxySAOEStrategy, data_granularity=5)
    levels = [(setting.step, setting.overrides.make(TWAPStrategy)), ("1day", proxy)]
    executor = accounts.executors(setting.overrides, "5min", levels, track_data=True)
    exchange = {**setting.exchange, "freq": "5min", "codes": STOCKS[:1]}
    simulator = SingleAssetOrderExecution(order, executor, exchange)
    keep = program.pick("states are kept", {"as they are": lambda state: state, "copy": copy.copy})
    edits, numbers = program.chance("edits the history", 0.3), program.numbers("steps")
    while not simulator.done():
        simulator.step(float(simulator.get_state().position) * numbers.choice([0.125, 0.3, 0.6]))
        KEPT_STATES.append(keep(simulator.get_state()))
        if edits:
            simulator.get_state().history_steps["mine"] = 1.5
    state = simulator.get_state()
    if program.chance("reuses the order", 0.3):
        order.direction, order.amount = OrderDir(1 - order.direction), 1.0
    program.note("last state", state)
    data = state.backtest_data
    program.note("data", [len(data), data.get_volume(), data.get_time_index()[:3], simulator.twap_price])
    accounts.note_results(program, executor, simulator.report_dict)
