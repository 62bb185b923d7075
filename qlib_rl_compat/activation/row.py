"""What a row of the patch table holds."""

from __future__ import annotations

from typing import NamedTuple


class Patch(NamedTuple):
    name: str
    kind: str
    """compat, repair or speed."""
    target: str
    """The module whose import sets the patch off."""
    function: str
    """``module:function`` below this package. It is called with the target module."""
    reason: str
    condition: str = ""
    """A capability from ``stack.py``, or ``not`` and a capability."""
    needs: tuple[str, ...] = ()
    """Patches without which this one is skipped."""
    before: bool = False
    """Apply before the target's own code runs."""
