"""What a worker that does not inherit this process's memory runs first."""

from __future__ import annotations

from typing import Callable

calls: set[Callable[[], None]] = set()
"""While patches are applied, this holds the function that applies them."""
