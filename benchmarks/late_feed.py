"""How far live calls stray from the schedule on real bars, when the feed is late or a window opens within a step.

Each order is traded step by step with `next_amount`, and compared with its `schedule` on the whole day's bars.
It takes any bars, such as the sets that docs/costs-and-verdict.md names. Prints a Markdown table, and fails
if a row's mean is over 5%.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from qlib_rl_compat import execution

MOST_MOVED = 0.05
ORDER_SIZE = 0.01  # of the volume in the order's window on an average day
VOLUME_LIMIT = 0.25  # as in the configs that `prepare` writes
# By how many bars the feed is late, and whether the first call waits for the window to open.
FEEDS = {"On time": (0, False), "One bar late": (1, False), "One bar late, first call as the window opens": (1, True)}


def traded_live(policy, bars, order, steps, bars_late, waits):
    """The fills of each step. What a call asks for is filled under the schedule's volume limit."""
    filled = []
    for start, step in steps:
        now = step.index[0] if waits else start
        arrived = bars[bars["datetime"] < now - pd.Timedelta(bars_late * policy.bar_size, "min")]
        wanted = policy.next_amount(arrived, **order, filled=sum(filled), now=now)
        limits = VOLUME_LIMIT * step["volume"].to_numpy(float)
        fills = np.minimum(wanted / len(step), limits)
        if len(filled) == len(steps) - 1:  # The order's last bar also tries what is left.
            fills[-1] = min(wanted - fills[:-1].sum(), limits[-1])
        filled.append(fills.sum())
    return np.array(filled)


def moved_shares(policy, bars, symbol, date, window):
    """For each of FEEDS, the share of an order that trades in another step than in its schedule."""
    start, end = window
    bars = bars[bars["datetime"].dt.normalize().between(date - pd.Timedelta(14, "D"), date)]
    in_window = bars.set_index("datetime").between_time(start, end)["volume"]
    amount = ORDER_SIZE * float(in_window.sum()) / in_window.index.normalize().nunique()
    order = {"symbol": symbol, "amount": amount, "direction": "buy", "start": start, "end": end}
    schedule = policy.schedule(bars, date=date, **order)
    steps = schedule.groupby(schedule.index.floor(f"{policy.step}min"))
    planned = steps["amount"].sum().to_numpy()
    live = [traded_live(policy, bars, order, steps, *feed) for feed in FEEDS.values()]
    return [np.abs(each - planned).sum() / 2 / amount for each in live]


def stored_bars(project, symbol):
    """The project's own bars, as a feed would give them: stamped at their start."""
    (calendar,) = (path for path in project.glob("data/bin/calendars/*.txt") if "future" not in path.name)
    times, columns = pd.to_datetime(calendar.read_text().splitlines()), {}
    for name in ("open", "high", "low", "close", "volume"):
        first, *values = np.fromfile(project / f"data/bin/features/{symbol.lower()}/{name}.{calendar.stem}.bin", "<f4")
        columns[name] = pd.Series(values, times[int(first) :][: len(values)])
    return pd.DataFrame(columns).dropna().rename_axis("datetime").reset_index()


def measure(project, name, windows, count):
    """Shaped (window, order, feed), for `count` symbols and test days drawn at random."""
    policy = execution.load(project, name, stamp="start", columns={"volume": "volume"})
    tested = pd.read_csv(project / "runs" / name / "seed-1" / "test.csv", dtype={"symbol": str}, parse_dates=["date"])
    drawn = tested[["symbol", "date"]].drop_duplicates().sample(frac=1, random_state=0)[:count]
    bars = {symbol: stored_bars(project, symbol) for symbol in set(drawn["symbol"])}
    days = list(drawn.itertuples(index=False))
    return np.array([[moved_shares(policy, bars[day.symbol], *day, window) for day in days] for window in windows])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.late_feed", description=__doc__)
    parser.add_argument("bars", type=Path, help="a file or a folder of bars")
    parser.add_argument("--exchange", default="XNYS")
    parser.add_argument("--end", help="the last day to read")
    parser.add_argument("--volume-column")
    parser.add_argument("--windows", nargs="+", default=["09:30-16:00", "09:40-15:45", "10:10-14:20"])
    parser.add_argument("--objectives", nargs="+", default=["cost", "tracking", "shortfall"])
    parser.add_argument("--orders", type=int, default=40, help="for each objective and window")
    options = parser.parse_args()
    windows = [window.split("-") for window in options.windows]
    columns = {"volume": options.volume_column} if options.volume_column else None
    warnings.simplefilter("ignore", UserWarning)  # of the late feed
    print(f"| Objective | Window | Feed | Mean | 95th percentile | Largest | Orders over {MOST_MOVED:.0%} |")
    print("|---" * 7 + "|")
    largest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        execution.prepare(options.bars, out=project, exchange=options.exchange, end=options.end, columns=columns)
        for objective in options.objectives:
            # Without the floor, a policy that gains nothing would be VWAP, which no late bar can move.
            changes = {"simulator.objective": objective, "trainer.floor": False}
            execution.train(project, "direct", changes=changes, name=objective)
            for window, moved in zip(options.windows, measure(project, objective, windows, options.orders)):
                for feed, shares in zip(FEEDS, moved.T):
                    figures = shares.mean(), np.percentile(shares, 95), shares.max(), (shares > MOST_MOVED).mean()
                    cells = [objective, window, feed, *(f"{figure:.1%}" for figure in figures)]
                    print(f"| {' | '.join(cells)} |", flush=True)
                largest = max(largest, moved.mean(axis=0).max())
    return 0 if largest <= MOST_MOVED else f"On average, over {MOST_MOVED:.0%} of an order trades in another step."


if __name__ == "__main__":
    raise SystemExit(main())
