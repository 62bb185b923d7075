"""What a worker that does not inherit this process's memory runs first."""

from __future__ import annotations

from typing import Callable

calls: set[Callable[[], None]] = set()
"""Holds ``install`` once the program has called it, since the start-up hook may not run in a worker either."""
