"""Finding a Ray cluster."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from qlib_rl_compat.extras import import_extra


def connect() -> Any:
    """The ``ray`` module, connected: as it already is, to ``RAY_ADDRESS``, or to a private cluster on loopback."""
    private = not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules
    if private:
        # Ray reads these on import. The first keeps it from swapping loopback for the machine's public address.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "Running on Ray", "ray>=2.10")
    if not ray.is_initialized():
        if os.environ.get("RAY_ADDRESS"):
            ray.init()
        else:
            ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="WARNING")
    return ray


def whereabouts() -> tuple[str, list[str]]:
    return os.getcwd(), list(sys.path)


def settle_in(folder: str, import_path: list[str]) -> None:
    """On a Ray worker: see relative paths and the user's modules as the driver does, where this node has them."""
    import qlib_rl_compat

    with contextlib.suppress(OSError):
        os.chdir(folder)
    sys.path.extend(entry for entry in import_path if entry not in sys.path)
    qlib_rl_compat.install()
