"""Errors that the user can put right, and the wording that they share."""

from __future__ import annotations

import difflib
from typing import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, so the commands print it without a traceback."""


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or else lists them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(str(word), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {some(choices, 20)}."


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(number: int, noun: str) -> str:
    """Such as '1 day' or '2,000 days'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
