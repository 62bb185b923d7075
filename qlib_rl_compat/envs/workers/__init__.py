"""The workers that run a vector env's environments: in this process, in child processes or on Ray."""

from __future__ import annotations

from typing import Callable

# Here, since ``install()`` imports it and the modules below import NumPy or tianshou.
startup_calls: set[Callable[[], None]] = set()
"""What a spawned worker runs first: ``install`` if the program has called it, since the hook may not run there."""
