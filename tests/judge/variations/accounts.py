"""Exchanges and executors for Qlib's backtest loop, and what a user reads after it. Imports nothing of qlib.rl."""

from qlib.backtest.executor import NestedExecutor, SimulatorExecutor

OWNERS = [
    "qlib.backtest.account:Account",
    "qlib.backtest.exchange:Exchange",
    "qlib.backtest.executor:NestedExecutor",
    "qlib.backtest.executor:SimulatorExecutor",
    "qlib.backtest.high_performance_ds:NumpyQuote",
    "qlib.backtest.high_performance_ds:NumpyOrderIndicator",
    "qlib.backtest.report:Indicator",
    "qlib.backtest.utils:TradeCalendarManager",
    "qlib.contrib.strategy.rule_strategy:TWAPStrategy",
    "qlib.utils.index_data:SingleData",
    "qlib.utils.resam",
]


def exchange_settings(program):
    settings = {
        "deal_price": program.pick("deal price", {"close": "$close", "by side": ["$open", "$close"]}),
        "limit_threshold": program.pick("price limit", [None, 0.095]),
        "trade_unit": program.pick("trade unit", [None, 100]),
    }
    if program.chance("costs", 0.5):
        settings.update(open_cost=0.001, close_cost=0.002, min_cost=1.0, impact_cost=0.05)
    if program.chance("volume limit", 0.3):
        settings["volume_threshold"] = {"all": ("current", "0.02 * $volume")}
    return settings


def executors(overrides, bar, levels, **settings):
    """Nest a SimulatorExecutor in `levels`, a list of (time per step, inner strategy) from the inside out."""
    executor = overrides.make(SimulatorExecutor, bar, **settings)
    for step, strategy in levels:
        executor = overrides.make(NestedExecutor, step, executor, strategy, **settings)
    return executor


def note_results(program, executor, results):
    """Note the account, and the tables that `collect_data_loop` left in `results`."""
    position = executor.trade_account.current_position
    if not position.skip_update():
        program.note("account", {"cash": position.get_cash(), "amounts": position.get_stock_amount_dict()})
    for freq, (table, _) in results["portfolio_dict"].items():
        program.note(f"portfolio/{freq}", table.iloc[-8:])
    for freq, (table, indicator) in results["indicator_dict"].items():
        program.note(f"indicators/{freq}", table.iloc[-16:])
        program.note(f"indicators/{freq}/steps", len(table))
        for orders in list(indicator.order_indicator_his.values())[-1:]:
            program.note(
                f"last orders/{freq}", {name: dict(metric.items()) for name, metric in orders.to_series().items()}
            )
