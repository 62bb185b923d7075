"""The one check for a user's method that stock would call, and that the code which runs here does not."""

from __future__ import annotations

from typing import Iterable

from qlib_rl_compat import stack
from qlib_rl_compat.provenance import is_library_code


def refuse_overrides(owner: object, names: Iterable[str], fix: str) -> None:
    """Raise if one of these methods is a user's: in a subclass, assigned on a class, or on the instance."""
    for name in names:
        method = getattr(owner, name, None)
        if not is_library_code(method):
            raise TypeError(
                f"Your {name} ({getattr(method, '__qualname__', method)}) would never be called, since the code that "
                f"runs with qlib-rl-compat on tianshou {stack.version('tianshou')} has no such step. {fix}"
            )
