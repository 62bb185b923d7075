"""The one place that knows of earlier formats. It gives what they stored today's shape, in memory.

Format 2 added night sessions, signals, reading.json, costs, valid.csv, a run's periods and the baselines beside TWAP.
Format 3 added the objective with its score, the list of baselines, trials, runs without a test and a run's own code.
Format 4 added each day's opening price, each order's charge for risk, and how a run took the arrival price.
A figure that cannot be derived from those that were stored stays absent.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Callable, Mapping

if TYPE_CHECKING:
    import pandas as pd

BASELINES = (
    ("vwap", "VWAP", "In proportion to the symbol's mean volume curve over its earlier days."),
    ("twap", "TWAP", "The same amount in every bar."),
    ("almgren_chriss", "Almgren-Chriss", "Holdings fall as sinh(x), where x is the share of the window that is left."),
    (
        "static",
        "its own average schedule",
        "What the policy asked for in each step on the validation days, on average.",
    ),
)
"""The name, label and description of the baselines of format 2. Format 1 has TWAP alone."""
_ADDED_IN = {"reading.json": 2, "valid.csv": 2, "opening": 4}


def lacks(content: Mapping[str, Any], file: str) -> bool:
    """Whether a project or a run with this JSON content never had a file or a folder of that name."""
    return bool(content["format"] < _ADDED_IN.get(file, 1))


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of project.json, in today's shape."""
    return {"exchange": None, "clock_shift": 0, "signals": [], **stored} if stored["format"] == 1 else stored


def run_config(stored: dict[str, Any]) -> dict[str, Any]:
    """The contents of a run's config.json, in today's shape."""
    return {"base": None, "changes": {}, **stored}


def result(
    record: dict[str, Any], tables: dict[str, pd.DataFrame], project_splits: Callable[[], dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The contents of result.json and the run's tables, in today's shape.

    Args:
        record: The stored contents of result.json.
        tables: The stored valid.csv and test.csv, by split.
        project_splits: Gives the periods of a run of format 1, which stored none.
    """
    record = {"arrival": "first close", **record}
    if "baselines" in record:
        return record, tables
    baselines = [
        {"name": name, "label": label, "description": description}
        for name, label, description in BASELINES
        if name == "twap" or any(f"{name}_pa" in table for table in tables.values())
    ]
    record = {
        **record,
        "objective": "cost",
        "baselines": baselines,
        "splits": record.get("splits") or project_splits(),
        "best": _iteration(record["best"]),
        "history": [_iteration(row) for row in record["history"]],
        "examples": [{**example, **_derived(example, record["format"])} for example in record["examples"]],
    }
    return record, {split: table.assign(**_derived(table, record["format"])) for split, table in tables.items()}


def _derived(orders: pd.DataFrame | dict[str, Any], stored_format: int) -> dict[str, object]:
    """The figures that a table or one order lacks. Format 1 had no costs, and format 2 no objective but cost."""
    found: dict[str, object] = {}
    for prefix in ("", *(f"{name}_" for name, _, _ in BASELINES)):
        with contextlib.suppress(KeyError):  # The run has no such baseline, or the file is damaged.
            pa, ffr = orders[f"{prefix}pa"], orders[f"{prefix}ffr"]
            if stored_format == 1:
                cost, net_pa = 0.0, ffr * pa
            else:
                cost, net_pa = orders[f"{prefix}cost_bp"], orders[f"{prefix}net_pa"]
            figures = {"cost_bp": cost, "net_pa": net_pa, "score": net_pa, "penalty_bp": ffr * (pa - cost) - net_pa}
            found.update({prefix + name: values for name, values in figures.items()})
    return found


def _iteration(row: dict[str, Any]) -> dict[str, Any]:
    """A row of the learning curve with its ``val/score``, which before format 3 was the net PA or the PA."""
    score = row.get("val/net_pa", row.get("val/pa"))
    return row if score is None else {**row, "val/score": score}
