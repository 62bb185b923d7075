"""The patches without which a workflow would fail or give other results."""

from __future__ import annotations

from qlib_rl_compat.activation import installation
from qlib_rl_compat.execution.market.errors import InputError


def install(command: str) -> None:
    """Install the patches before Qlib RL is imported. Raises InputError if one that `command` needs is left out."""
    try:
        installation.require_for_workflow(command)
    except ValueError as error:
        raise InputError(str(error)) from None
