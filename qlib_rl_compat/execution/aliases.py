"""Replacing a function that other Qlib modules import by name."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def rebind(module: ModuleType, name: str, new: Any) -> None:
    """Set ``module.name``, and the copies of it in the Qlib modules that were imported before the patch."""
    old = getattr(module, name)
    for other_name, other in list(sys.modules.items()):
        if other_name.startswith("qlib.") and getattr(other, "__dict__", {}).get(name) is old:
            setattr(other, name, new)
    setattr(module, name, new)
