"""Words and figures as a report writes them. Figures get enough digits that rounding hides no sign."""

from __future__ import annotations

import math
from typing import Sequence

from qlib_rl_compat.engine.statistics import NOISE_BP, Estimate

SYNTHETIC = "Synthetic data: these bars were made up with a learnable pattern, and say nothing about real markets."
UNITS = (
    "Figures are in basis points (bp, 0.01%). A gain is the policy's score less the baseline's, so higher is better."
)
TERMS = (
    f"{UNITS} By value, each order counts by what it is worth. Money is in the currency of the prices. "
    "Size is an order's amount over the usual daily volume."
)
NO_FIGURE = "-"
MOST_DIGITS = 6


def signed(value: float, digits: int = 2) -> str:
    """A number with its sign, unless it rounds to zero."""
    if not math.isfinite(value):
        return NO_FIGURE
    return f"{value:+,.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def plain(value: float, digits: int = 2) -> str:
    """A number without a plus sign."""
    return signed(value, digits).lstrip("+")


def percent(share: float) -> str:
    """A share, with its sign. More than the whole is a multiple."""
    if not math.isfinite(share):
        return NO_FIGURE
    return f"{signed(100 * share, 1)}%" if abs(share) <= 1 else f"{signed(share, 1)}x"


def money(amount: float) -> str:
    """An amount of money with its sign, and with decimals only if it is small."""
    return signed(amount, 0 if abs(amount) >= 100 else 2)


def decimals_for(*values: float) -> int:
    """The decimals that show two digits of the largest value, and at least two."""
    largest = max((abs(value) for value in values if abs(value) > NOISE_BP), default=1)
    return max(2, 1 - math.floor(math.log10(largest)))


def mean_and_interval(found: Estimate, digits: int = 2) -> tuple[str, str]:
    """The texts of a mean and its interval, with further digits where an end would look like zero."""
    digits = max(digits, decimals_for(*found))
    if any(abs(value) > NOISE_BP for value in found):
        while digits < MOST_DIGITS and any(end and not round(end, digits) for end in (found.low, found.high)):
            digits += 1
    return signed(found.mean, digits), span(found.low, found.high, digits)


def span(low: float, high: float, digits: int) -> str:
    """An interval, or a dash if there is none."""
    return NO_FIGURE if math.isnan(low) else f"{signed(low, digits)} to {signed(high, digits)}"


def listed(words: Sequence[str]) -> str:
    """The words as in 'a, b and c'."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def capital(text: str) -> str:
    """The text with a capital first letter. Unlike ``str.capitalize``, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]
