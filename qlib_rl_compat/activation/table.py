"""Every change that this package makes to Qlib or tianshou. Rows of one target apply in this order."""

from __future__ import annotations

from qlib_rl_compat.activation.execution_rows import EXECUTION_PATCHES
from qlib_rl_compat.activation.row import Patch

__all__ = ["PATCHES", "Patch"]

PATCHES: tuple[Patch, ...] = (*EXECUTION_PATCHES,)
