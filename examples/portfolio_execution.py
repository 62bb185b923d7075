"""Let a trained policy execute a stock portfolio's daily orders in Qlib's backtest, beside even trading (TWAP).

    python portfolio_execution.py [PROJECT]

PROJECT is a folder made by `qlib-rl-compat prepare`, and trained by `qlib-rl-compat train`. Without one, a synthetic
sample is made and trained in ./sample.
"""

import sys
from pathlib import Path

from qlib.backtest import backtest
from qlib.data import D
from qlib.rl.data.integration import init_qlib

from qlib_rl_compat.execution import load, prepare, train

TWAP = {"class": "TWAPStrategy", "module_path": "qlib.contrib.strategy.rule_strategy"}


def executor(step, strategy=None, inner=None):
    """An executor that trades once a `step`, or has `strategy` split each step's orders for the `inner` one."""
    # Qlib counts turnover and costs at the innermost level, so that needs its metrics too.
    options = {"time_per_step": step, "generate_portfolio_metrics": True}
    if inner:
        options.update(inner_strategy=strategy, inner_executor=inner)
    name = "NestedExecutor" if inner else "SimulatorExecutor"
    return {"class": name, "module_path": "qlib.backtest.executor", "kwargs": options}


def main(project="sample", days=10):
    if project == "sample" and not Path(project).exists():
        prepare(sample=True, out=project)
        train(project)
    policy = load(project)
    step, bar = f"{policy.step}min", f"{policy.bar_size}min"
    # Unlike qlib.init, this cuts days into steps rightly on any market's hours.
    init_qlib({f"provider_uri_{bar}": str(Path(project, "data", "bin"))})

    # The portfolio holds the stocks that fell most on the day before. Put your model's predictions here.
    prices = D.features(D.instruments("all"), ["$close"], freq=bar)["$close"].unstack("instrument")
    closes = prices.groupby(prices.index.normalize()).last().rename_axis("datetime")
    scores = (1 - closes / closes.shift()).stack().dropna()
    options = {"signal": scores, "topk": max(closes.shape[1] // 2, 1), "n_drop": 1, "risk_degree": 0.5}
    portfolio = {"class": "TopkDropoutStrategy", "module_path": "qlib.contrib.strategy", "kwargs": options}

    results = {}
    for name, strategy in (("policy", policy.strategy()), ("twap", TWAP)):
        reports, indicators = backtest(
            start_time=closes.index[-days],  # the last days are the project's test days
            end_time=prices.index[-1],
            strategy=portfolio,
            executor=executor("day", strategy, executor(step, TWAP, executor(bar))),
            benchmark=list(closes.columns),
            account=1e7,
            exchange_kwargs={"freq": bar, "deal_price": "close", "trade_unit": None, "min_cost": 0},
        )
        daily = results[name] = indicators["1day"][0].assign(account=reports["1day"][0]["account"])
        print(
            f"{name:6} price advantage {daily['pa'].mean() * 1e4:+.1f} bp, filled {daily['ffr'].mean():.0%}, "
            f"account {daily['account'].iloc[-1]:,.0f}"
        )
    return results


if __name__ == "__main__":
    main(*sys.argv[1:2])
