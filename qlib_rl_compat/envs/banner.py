"""gym prints that it is unmaintained whenever it is imported, which here is Qlib's choice and not the user's."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType


def silence(package: ModuleType) -> None:
    if "gym" not in sys.modules:
        with contextlib.suppress(ImportError):
            from gym_notices.notices import notices

            notices.clear()
