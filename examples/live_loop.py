"""Trade one order step by step, as its bars arrive. A day of the sample stands in for the feed and the broker.

qlib-rl-compat prepare --sample --out demo
qlib-rl-compat train demo --config direct
python examples/live_loop.py demo direct
"""

from __future__ import annotations

import sys
from pathlib import Path

import pandas as pd

from qlib_rl_compat.execution import load


def trade(project: Path, bars: pd.DataFrame, amount: float = 20_000, config: str | None = None) -> float:
    """Buy the project's first symbol on the last day of `bars`, and return the shares that were filled."""
    policy = load(project, config)  # once, before the open
    symbol = policy.symbols[0]
    bars = bars[bars["symbol"] == symbol]
    today = bars[bars["datetime"].dt.date == bars["datetime"].max().date()]
    bars_per_step = policy.step // policy.bar_size

    filled = 0.0
    for first in range(0, len(today), bars_per_step):
        step = today.iloc[first : first + bars_per_step]
        now = step["datetime"].iloc[0]  # live: wait for this moment, and for the bar that ends at it
        so_far = bars[bars["datetime"] < now]  # live: your feed
        # Stale bars raise ValueError. Live, fetch them again or, after a halt, name its period in did_not_trade.
        wanted = policy.next_amount(so_far, symbol, amount, "buy", filled, now=now)
        filled += min(wanted, step["volume"].sum() / 4)  # live: what your broker reports
        print(f"{now:%H:%M}  asked for {wanted:>7,.0f}, filled {filled:>7,.0f} of {amount:,.0f}")
    return filled


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "demo")
    sample = pd.read_csv(folder / "data" / "sample_bars.csv", parse_dates=["datetime"])
    trade(folder, sample, config=sys.argv[2] if len(sys.argv) > 2 else None)
