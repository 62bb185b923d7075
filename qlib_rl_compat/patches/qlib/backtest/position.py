"""A starting position with float32 prices or amounts is valued as on NumPy 1."""

from __future__ import annotations

from qlib.backtest.position import Position

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib._numbers import with_wide_arguments


def position_numbers() -> None:
    wrap(Position, "__init__", with_wide_arguments)
