"""Run unchanged Qlib RL code on every tianshou, gym, NumPy, pandas and torch release."""

# This module runs at every interpreter start, so it imports nothing, not even typing.
__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PUBLIC = {
    "FiniteVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteDummyVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteSubprocVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteShmemVectorEnv": "qlib.rl.utils.finite_env",
    "make_env": "qlib_rl_compat.envs.gymnasium_env",
    "ProgressBar": "qlib_rl_compat.tracking.progress",
}

__all__ = ["install", "uninstall", *_PUBLIC]


def install() -> None:
    """Apply the patches that ``QLIB_RL_COMPAT`` selects, now and as their modules are imported.

    Safe to call repeatedly, after Qlib was imported, and after an import of it failed.
    Raises ValueError if ``QLIB_RL_COMPAT`` is misspelt.
    """
    from qlib_rl_compat.activation import installation

    installation.install()


def uninstall() -> None:
    """Take back every patch, and patch no module that is imported later. `install` applies them again.

    Trainers, environments and simulators that were made under the patches must not be used afterwards.
    """
    from qlib_rl_compat.activation import installation

    installation.uninstall()


def __getattr__(name: str) -> "Any":
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    install()
    return getattr(importlib.import_module(_PUBLIC[name]), name)


def __dir__() -> "list[str]":
    return sorted([*__all__, "__version__"])
