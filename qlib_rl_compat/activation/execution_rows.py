"""The order-execution rows of the patch table."""

from __future__ import annotations

from qlib_rl_compat.activation.row import Patch

EXECUTION_PATCHES: tuple[Patch, ...] = ()
