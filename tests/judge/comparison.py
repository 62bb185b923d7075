"""Compares what one program noted on the two sides."""

import math
import re
from typing import Any, NamedTuple

from tests.judge.intended import INTENDED
from tests.judge.listed import LISTED

EXACT = 1e-9
FLOAT32 = 2.5e-7  # two units in the last place
LEARNED = 1e-5  # for tensors, which have been through many float32 sums


class Difference(NamedTuple):
    path: str
    what: str  # "value", "type", "missing", "extra" or "crash"
    stock: Any = None
    patched: Any = None

    def __str__(self):
        stock, patched = self.stock, self.patched
        if self.what == "value" and isinstance(stock, list) and isinstance(patched, list):
            gaps = [(place, *pair) for place, pair in enumerate(zip(stock, patched)) if not _close(*pair, EXACT)]
            if gaps and len(stock) == len(patched):
                place, stock, patched = gaps[0]
                return f"{self.path}[{place}]: stock {stock}, patched {patched} ({len(gaps)} of {len(self.stock)})"
            if all(isinstance(item, str) for item in stock + patched) and set(stock) != set(patched):
                stock, patched = sorted(set(stock) - set(patched)), sorted(set(patched) - set(stock))
                return f"{self.path}: only stock has {str(stock)[:240]}, only patched has {str(patched)[:240]}"
        return f"{self.path} ({self.what}): stock {str(stock)[:240]}, patched {str(patched)[:240]}"


def differences(stock, patched):
    """Every difference between two outcomes of a program that ran to its end under stock."""
    if patched["error"]:
        return [Difference("the program", "crash", None, patched["error"])]
    failures, theirs, ours = patched["failures"], stock["values"], patched["values"]
    found = [Difference(name, "crash", None, failure["error"]) for name, failure in failures.items()]
    for path, (kind, data) in theirs.items():
        if any(f"{path}/".startswith(f"{name}/") for name in failures):
            continue
        if path not in ours:
            found.append(Difference(path, "missing", data))
            continue
        our_kind, our_data = ours[path]
        tolerance = LEARNED if kind.startswith("Tensor") else FLOAT32 if "float32" in kind else EXACT
        if not _close(data, our_data, tolerance):
            found.append(Difference(path, "value", data, our_data))
        elif kind != our_kind:
            found.append(Difference(path, "type", kind, our_kind))
    return found + [Difference(path, "extra", None, data) for path, (_, data) in ours.items() if path not in theirs]


def judge(stock, patched):
    """The differences that nothing explains, and the names of the rows and listed changes that explain the others."""
    unexplained, rows = [], set()
    for difference in differences(stock, patched):
        names = [row.name for row in INTENDED if _explains(row, difference, stock["facts"])]
        names += [entry.name for entry in LISTED if entry.explains(difference, tuple(patched["tianshou"]))]
        if names:
            rows.add(names[0])
        else:
            unexplained.append(difference)
    return unexplained, rows


def _explains(row, difference, facts):
    try:
        return row.explains is not None and row.explains(difference, facts)
    except (TypeError, ValueError, AttributeError):  # values of a kind that the row was not written for
        return False


def first_of_each(found):
    """The first difference in each attempt, and the first few elsewhere."""
    in_attempts, others = {}, []
    for difference in found:
        attempt, *rest = re.split("/result|(?<=.)/next draws", difference.path)
        if rest or difference.what == "crash":
            in_attempts.setdefault(attempt, difference)
        else:
            others.append(difference)
    return [*in_attempts.values(), *others[:5]]


def _close(a, b, tolerance):
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(_close(x, y, tolerance) for x, y in zip(a, b))
    if isinstance(a, (int, float)) and isinstance(b, (int, float)):
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance) or (math.isnan(a) and math.isnan(b))
    return a == b
