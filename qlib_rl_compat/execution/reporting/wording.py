"""The figures as text, for the terminal and the page alike."""

from __future__ import annotations

import math
from typing import Any

from qlib_rl_compat.execution.reporting.comparison import FEWEST_DAYS

SYNTHETIC = "Synthetic data: these bars were made up with a learnable pattern, and say nothing about real markets."
HEADINGS = ("Policy", "Seeds", "PA", "TWAP's PA", "Difference", "95% interval", "Over seeds", "FFR", "TWAP's FFR")


def signed(value: float, digits: int = 2) -> str:
    """A number with its sign, unless it rounds to zero."""
    return f"{value:+.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def cells(row: dict[str, Any]) -> list[str]:
    """A config's figures, one text for each of HEADINGS."""
    return [
        row["config"],
        str(row["seeds"]),
        *(signed(row[key]) for key in ("pa", "twap_pa", "pa_gain")),
        "-" if math.isnan(row["pa_low"]) else f"{signed(row['pa_low'])} to {signed(row['pa_high'])}",
        "-" if row["seeds"] == 1 else f"{signed(row['seed_min'])} to {signed(row['seed_max'])}",
        *(f"{row[key]:.1%}" for key in ("ffr", "twap_ffr")),
    ]


def _has_costs(row: dict[str, Any]) -> bool:
    return not math.isnan(row.get("net_gain", math.nan))


def verdict(row: dict[str, Any]) -> tuple[str, str]:
    """One of better, worse or unclear, and a sentence. A run with costs is judged after them."""
    measure, when = ("net", " after costs") if _has_costs(row) else ("pa", "")
    gain, low, high = (row[f"{measure}_{part}"] for part in ("gain", "low", "high"))
    name, size = row["config"], f"{abs(gain):.2f} bp"
    if math.isnan(low):
        kind, text = "unclear", f"{name} cannot be judged on fewer than {FEWEST_DAYS} test days."
    elif round(low, 2) > 0:
        kind, text = "better", f"{name} beats TWAP by {size}{when} on held-out days."
    elif round(high, 2) < 0:
        kind, text = "worse", f"{name} trails TWAP by {size}{when} on held-out days."
    else:
        kind, text = "unclear", f"{name} shows no clear difference from TWAP{when} on held-out days."
    if _has_costs(row):  # net PA already charges for what stays unfilled
        text += "" if math.isnan(low) else f" The 95% interval is {signed(low)} to {signed(high)} bp."
        text += f" Its costs are {row['cost_bp']:.2f} bp and its net PA {signed(row['net_pa'])} bp;"
        return kind, f"{text} TWAP's are {row['twap_cost_bp']:.2f} and {signed(row['twap_net_pa'])} bp."
    if abs(row["ffr_gain"]) >= 0.0005:
        # PA counts only what was filled, so it can be bought with a lower fill rate.
        spread = f" (95% interval {signed(100 * row['ffr_low'], 1)} to {signed(100 * row['ffr_high'], 1)})"
        text += f" Its FFR differs by {signed(100 * row['ffr_gain'], 1)} points"
        text += f"{'' if math.isnan(row['ffr_low']) else spread}, and PA covers only what was filled."
        kind = "unclear" if kind == "better" and row["ffr_gain"] < 0 else kind
    return kind, text
