"""tianshou's own code always gets its own meaning of a call."""

from __future__ import annotations

import sys

from qlib_rl_compat.policies.generation import means_04


def calling_module() -> str:
    """The module whose code called the patched method."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("qlib_rl_compat.patches."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def is_old_call() -> bool:
    """Whether the patched method was called with 0.4's meaning."""
    return means_04() and not calling_module().startswith("tianshou.")
