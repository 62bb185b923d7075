from __future__ import annotations

from typing import Any


def column(owner: Any, table: str, name: str) -> Any:
    """One column of a simulator's ``history_exec`` or ``history_steps``."""
    return getattr(owner, table)[name]
