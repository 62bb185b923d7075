"""What ``doctor`` reports."""

from __future__ import annotations

import contextlib
import importlib
import os
import platform
import sys
from typing import TypedDict

from qlib_rl_compat import __version__, stack
from qlib_rl_compat.activation import hook, installation, registry, switch
from qlib_rl_compat.activation.table import PATCHES
from qlib_rl_compat.patches import _changes

_SHOWN = ("pyqlib", "tianshou", "gym", "gymnasium", "numpy", "pandas", "torch", "numba")
# Any other missing module comes back with pyqlib's and tianshou's own requirements. Its name may not be its package's.
_PROVIDERS = {"cachetools": "cachetools", "pkg_resources": "setuptools<81", "tblib": "tblib"}


class Diagnosis(TypedDict):
    """What ``doctor --json`` prints."""

    ok: bool
    versions: dict[str, str | None]
    hook_active: bool
    switch: str
    """The value of ``QLIB_RL_COMPAT``."""
    patches: list[dict[str, str]]
    """Each row's name, kind, target, reason, state, and the detail of why it is not applied."""
    changes: dict[str, list[str]]
    """The full name of everything that is changed, with the rows that changed it."""
    problems: list[dict[str, str]]
    """Each problem's cause and fix."""


def _import_targets() -> list[tuple[str, str]]:
    """Importing is what applies the patches. Returns the first failure and its fix."""
    for target in dict.fromkeys(["qlib.rl", *(patch.trigger for patch in PATCHES)]):
        try:
            importlib.import_module(target)
        except ModuleNotFoundError as error:
            package = (error.name or target).partition(".")[0]
            if error.name == target and package in sys.modules:
                continue  # this Qlib has no such module
            if package not in sys.modules:
                fix = stack.install_command(_PROVIDERS.get(package, "pyqlib"))
                return [(f"{target} cannot be imported: {error}", fix)]
            return [(f"{target} cannot be imported: {error}", _general_fix())]
        except Exception as error:
            return [(f"{target} cannot be imported: {error!r}", _general_fix())]
    return []


def _general_fix() -> str:
    return f"unset {switch.VARIABLE}" if os.environ.get(switch.VARIABLE) else stack.known_good_command()


def _try_training() -> list[tuple[str, str]]:
    try:
        from qlib_rl_compat.activation import demo

        demo.train_and_score(iterations=1, episodes=4, show_progress=False)
    except Exception as error:
        return [(f"A small training run failed: {error!r}", _general_fix())]
    return []


def diagnose() -> Diagnosis:
    """Check the installed versions, apply every patch and train briefly."""
    hook_active = hook.started and hook.PatchFinder in sys.meta_path
    problems: list[tuple[str, str]] = [*stack.problems()]
    try:
        installation.install()
    except ValueError as error:
        problems.append((str(error), f"unset {switch.VARIABLE}"))
        outcomes = [registry.Outcome("skipped", f"{switch.VARIABLE} is misspelt")] * len(PATCHES)
    else:
        if not problems:  # importing a library that was compiled for another NumPy can end the process
            with contextlib.redirect_stdout(sys.stderr):  # keeps --json clean of what libraries print
                failures = _import_targets() or _try_training()
            problems = registry.problems() + failures
        outcomes = [registry.outcome(patch) for patch in PATCHES]
    patches = [
        {"name": patch.name, "kind": patch.kind, "target": patch.target, "reason": patch.reason} for patch in PATCHES
    ]
    for patch, (state, detail) in zip(patches, outcomes):
        patch.update(state="skipped" if state == "pending" else state, detail=detail)
    versions = {"qlib-rl-compat": __version__, "python": platform.python_version()}
    return {
        "ok": not problems,
        "versions": {**versions, **{name: stack.version(name) for name in _SHOWN}},
        "hook_active": hook_active,
        "switch": os.environ.get(switch.VARIABLE, ""),
        "patches": patches,
        "changes": _changes.changed(),
        "problems": [{"cause": cause, "fix": fix} for cause, fix in problems],
    }
