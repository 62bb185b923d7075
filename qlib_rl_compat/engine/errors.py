"""How the engine declines what it does not reproduce."""

from __future__ import annotations

from typing import NoReturn


class UnsupportedPartError(ValueError):
    """``batched`` was asked to run something that it does not reproduce."""

    part = ""
    """What that is, as words that follow "cannot run"."""


def refuse(what: str, remedy: str = "") -> NoReturn:
    """Raise UnsupportedPartError. `what` completes "cannot run", and `remedy` is advice in whole sentences."""
    error = UnsupportedPartError(
        f"parallel_mode batched cannot run {what}. {remedy}{' ' if remedy else ''}"
        'Set parallel_mode (in Python, finite_env_type) to "dummy", which runs anything.'
    )
    error.part = what
    raise error from None
