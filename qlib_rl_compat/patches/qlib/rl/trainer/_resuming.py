"""``exact_resume``: a Trainer's ``state_dict`` holds the whole state of its run.

This also checks the calls in ``fit`` that a resume relies on. The resume itself is in ``training/resume.py``.
"""

from __future__ import annotations

import inspect
import os
import platform
from typing import Any, Callable

from qlib.rl.trainer.trainer import Trainer

from qlib_rl_compat import __version__, stack
from qlib_rl_compat.patches._changes import applied, wrap
from qlib_rl_compat.patches._upstream import UnknownCodeError, is_library_code
from qlib_rl_compat.training import checkpoint_files, resume

_DISTRIBUTIONS = ("pyqlib", "tianshou", "torch", "numpy", "pandas", "gym", "gymnasium")


def wrap_trainer() -> None:
    """Save the whole state of a run, and continue from it."""
    require_calls_in_fit()
    wrap(Trainer, "state_dict", _state_dict)
    wrap(Trainer, "load_state_dict", _load_state_dict)


def require_calls_in_fit() -> None:
    """Raise UnknownCodeError if Qlib's ``fit`` no longer names a method that a resume relies on.

    A fork may change the rest. One that names them and skips them is noticed when it runs.
    """
    for method in ("initialize", "_call_callback_hooks"):
        if is_library_code(Trainer.fit) and method not in inspect.unwrap(Trainer.fit).__code__.co_names:
            raise UnknownCodeError(f"qlib.rl.trainer.trainer.Trainer.fit no longer calls {method}")


def _state_dict(original: Callable[..., dict[str, Any]], self: Trainer) -> dict[str, Any]:
    versions = {name: stack.version(name) for name in _DISTRIBUTIONS}
    versions.update({"python": platform.python_version(), "qlib-rl-compat": __version__})
    made_with = {"versions": versions, "switches": os.environ.get("QLIB_RL_COMPAT", ""), "patches": sorted(applied)}
    return {**original(self), resume.SECTION: {**resume.capture(self), "made_with": made_with}}


def _load_state_dict(original: Callable[..., None], self: Trainer, state_dict: dict[str, Any]) -> None:
    original(self, checkpoint_files.restore_arrays(state_dict))  # The user may have opened the file with torch.load.
