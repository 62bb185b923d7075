"""What the default configs save on VWAP on the test days of two public sets of bars.

docs/costs-and-verdict.md names the sets. Prints a Markdown table.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.own_orders import one_sided, orders_of
from qlib_rl_compat import execution

READING = {
    "us100": {"exchange": "XNYS", "end": "2026-03-09"},
    "dow30": {"exchange": "XNYS", "bar_size": 5, "columns": {"date": "date_event", "time": "ts_event"}},
}
# The config, the kind of orders, and the objective.
ROWS = {
    "direct": ("direct", "generated", "cost"),
    "large": ("direct", "large", "cost"),
    "tracking": ("direct", "generated", "tracking"),
    "shortfall": ("direct", "generated", "shortfall"),
    "opds": ("opds", "generated", "cost"),
    "one_sided": ("direct", "one_sided", "cost"),
    "one_sided_shortfall": ("direct", "one_sided", "shortfall"),
}
RIVALS = ("dynamic_vwap", "volume_almgren_chriss")


def project_for(bars, name, kind, folder):
    """Prepared once for each kind of orders. Large ones are ten times the generated 1%."""
    project = folder / f"{name}-{kind}"
    if not project.exists():
        orders = None
        if kind != "generated":
            orders = orders_of(project_for(bars, name, "generated", folder))
            orders = one_sided(orders) if kind == "one_sided" else orders.assign(amount=10 * orders["amount"])
        execution.prepare(bars, out=project, orders=orders, **READING[name])
    return project


def share(gain, cost):
    return f"{gain / cost:.2%}"


def measure(project, row, seeds):
    """A row of the table: the figures are means over the seeds, as in a report."""
    config, _, objective = ROWS[row]
    started = time.process_time()
    execution.train(project, config, seeds, changes={"simulator.objective": objective}, name=f"row_{row}")
    seconds = (time.process_time() - started) / len(seeds)
    found = execution.report(project).table.loc[f"row_{row}"]
    runs = [pd.read_csv(path) for path in sorted(project.glob(f"runs/row_{row}/*/test.csv"))]
    loss = -runs[0]["vwap_score"].mean()
    saved = share(found["net_gain"], loss), share(found["net_low"], loss), share(found["net_high"], loss)
    cells = [f"{loss:.3f}", "{} ({} to {})".format(*saved)]
    cells.append(", ".join(share(run["score"].mean() + loss, loss) for run in runs))
    cells += [share(runs[0][f"{rival}_score"].mean() + loss, loss) for rival in RIVALS]
    cells.append(share((runs[0]["vwap_penalty_bp"] - sum(run["penalty_bp"] for run in runs) / len(runs)).mean(), loss))
    errors = [(run[name] ** 2).mean() ** 0.5 for run in runs for name in ("vwap_tracking_bp", "tracking_bp")]
    cells.append(f"{errors[0]:.1f} to " + ", ".join(f"{error:.1f}" for error in errors[1::2]))
    for gain in ("net", "costs_and_risk"):
        cells.append("{:+.3f} ({:+.3f} to {:+.3f})".format(*found[[f"{gain}_gain", f"{gain}_low", f"{gain}_high"]]))
    return [*cells, f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_bars", description=__doc__)
    for name in READING:
        parser.add_argument(f"--{name}", type=Path, help="the folder of its files")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    headings = ["Bars", "Row", "VWAP's loss, bp", "Saved, with its interval", "By seed", *RIVALS]
    headings += ["Avoided penalty", "Tracking error, bp", "Gain, bp", "In costs and risk", "CPU seconds a seed"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    with tempfile.TemporaryDirectory() as folder:
        for row in options.rows:
            for name in filter(lambda name: getattr(options, name), READING):
                project = project_for(getattr(options, name), name, ROWS[row][1], Path(folder))
                print(f"| {' | '.join([name, row, *measure(project, row, options.seeds)])} |", flush=True)


if __name__ == "__main__":
    main()
