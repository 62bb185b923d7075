"""Finding a Ray cluster."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from qlib_rl_compat.extras import import_extra
from qlib_rl_compat.patching import shadowing


def connect() -> Any:
    """The ``ray`` module, connected: as it already is, to ``RAY_ADDRESS``, or to a private cluster on loopback."""
    ray = import_extra("ray", "Running on Ray", "ray>=2.10")
    if ray.is_initialized():
        return ray
    if os.environ.get("RAY_ADDRESS"):
        ray.init()
        return ray
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray swaps loopback for the machine's own address unless clusters are switched off. It reads that switch on
    # import, which tianshou has done already.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with shadowing(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False):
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
