"""Runs whose results are written to order, so that a report is tested without training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).parents[1] / "project"
DAYS = pd.bdate_range("2024-03-01", periods=40).strftime("%Y-%m-%d")
LABELS = {"vwap": "VWAP", "twap": "TWAP", "dynamic_vwap": "dynamic VWAP", "static": "its own average schedule"}


def start_project():
    shutil.copytree(STORED / "format_2", "p", ignore=shutil.ignore_patterns("runs", "data"))


def orders(scores, dates=DAYS, labels=LABELS, **columns):
    """A buy and a sell for each date. `scores` are of the policy ("") and the baselines, and -9 where none is given."""
    table = {"date": np.repeat(dates, 2), "symbol": "NA", "direction": ["buy", "sell"] * len(dates), "amount": 100.0}
    for name in ("", *labels):
        prefix, score = f"{name}_" if name else "", np.asarray(scores.get(name, -9), dtype=float)
        figures = {"pa": score + 2, "ffr": 1.0, "cost_bp": 2.0, "net_pa": score, "score": score}
        figures.update(shortfall_bp=-score, penalty_bp=0.0, risk_bp=0.0, tracking_bp=0.0)
        table.update({prefix + figure: value for figure, value in figures.items()})
    return pd.DataFrame({**table, "value": 1e6, "size": 0.01, **columns})


def add_run(
    test, valid=None, name="opds", seed=1, labels=LABELS, objective="cost", best=1, arrival="last price", **simulator
):
    """`test` and `valid` are tables, or scores for `orders`. Without `test`, the test days were left untouched."""
    run = Path(shutil.copytree(STORED / "format_2/runs/opds/seed-1", f"p/runs/{name}/seed-{seed}"))
    record = json.loads((run / "result.json").read_text())
    for split, table in {"test": test, "valid": {} if valid is None else valid}.items():
        (run / f"{split}.csv").unlink()
        if table is None:
            del record["splits"][split]
        else:
            table = orders(table, labels=labels) if isinstance(table, dict) else table
            table.to_csv(run / f"{split}.csv", index=False)
            record["splits"][split]["orders"] = len(table)
    record["best"]["iteration"] = best
    record["examples"][0].update(score=-5.0, twap_score=0.0)
    baselines = [{"name": name, "label": label, "description": f"About {label}."} for name, label in labels.items()]
    record.update(format=4, objective=objective, arrival=arrival, baselines=baselines)
    (run / "result.json").write_text(json.dumps(record))
    change(run / "config.json", lambda saved: saved["config"]["simulator"].update(objective=objective, **simulator))
    return run


def change(path, edit):
    content = json.loads(Path(path).read_text())
    edit(content)
    Path(path).write_text(json.dumps(content))
