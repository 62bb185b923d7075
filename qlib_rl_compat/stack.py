"""The only place that looks at versions. Everything else asks for a named capability."""

from __future__ import annotations

import sys
import warnings
from functools import lru_cache
from importlib import metadata
from typing import TYPE_CHECKING, Collection, NamedTuple

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

NEWEST_TIANSHOU = "2.1.0"
_OLDEST = {"pyqlib": "0.9.6", "tianshou": "0.4.8", "pandas": "1.5", "torch": "1.8"}
_HELD = ("numpy", "pandas", "tianshou")
_BUILT_ON_NUMPY = ("pandas", "numba", "scipy", "tianshou")
_NUMPY_SERIES = [*((1, minor) for minor in range(17, 27)), *((2, minor) for minor in range(30))]

# capability: (distribution, first release that has it)
CAPABILITIES = {
    "huber_loss": ("tianshou", "0.4.9"),
    "collector_reset_options": ("tianshou", "0.4.9"),
    "greedy_discrete_sac": ("tianshou", "0.4.9"),
    "statistics_normalise": ("tianshou", "0.4.9"),
    "buffer_has_truncated": ("tianshou", "0.4.10"),
    "actor_takes_info": ("tianshou", "0.4.11"),
    "advantage_epsilon": ("tianshou", "0.4.11"),
    "reset_returns_info": ("tianshou", "0.5.0"),
    "layer_arguments": ("tianshou", "0.5.0"),
    "public_max_action": ("tianshou", "0.5.1"),
    "stats_objects": ("tianshou", "1.0.0"),
    "keyword_policies": ("tianshou", "1.0.0"),
    "training_step_flag": ("tianshou", "1.1.0"),
    "collector_needs_reset": ("tianshou", "1.1.0"),
    "batch_copies": ("tianshou", "1.1.0"),
    "collector_hooks": ("tianshou", "1.2.0"),
    "buffer_generators": ("tianshou", "1.2.0"),
    "algorithms": ("tianshou", "2.0.0"),
    "gym_own_generator": ("gym", "0.22"),
    "gym_plain_generator": ("gym", "0.26"),
    "numpy_vector_sort": ("numpy", "1.25"),
    "numpy_weak_scalars": ("numpy", "2.0"),
    "pandas_datetime_units": ("pandas", "2.0"),
    "pandas_loads_on_numpy_2": ("pandas", "2.2.2"),
    "pandas_copy_on_write": ("pandas", "3.0"),
    "pandas_wide_group_means": ("pandas", "3.1"),
    "torch_honours_unpickler": ("torch", "2.0"),
    "follows_joblib_rename": ("pyqlib", "0.9.7"),
    "skips_priceless_periods": ("pyqlib", "0.9.7"),
}


class Problem(NamedTuple):
    """Something about the installed versions that cannot work."""

    cause: str
    fix: str
    """The command that mends it."""


@lru_cache(maxsize=None)
def version(distribution: str) -> str | None:
    """The installed version, found without importing the distribution."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _release(text: str) -> tuple[int, ...]:
    """A pre-release counts as the release that it leads to."""
    from packaging.version import Version

    return (*Version(text).release, 0, 0)[:3]


@lru_cache(maxsize=None)
def has(capability: str) -> bool:
    """Whether the installed release has a capability from the table above."""
    distribution, first = CAPABILITIES[capability]
    return _release(version(distribution) or "0") >= _release(first)


def satisfies(condition: str) -> bool:
    """Evaluate capabilities, each perhaps after ``not``, joined by ``and``. Empty is true."""
    return all(has(term.split()[-1]) != term.startswith("not ") for term in condition.split(" and ") if term)


def first_release(capability: str) -> str:
    """For messages, such as ``tianshou 1.1.0``."""
    return " ".join(CAPABILITIES[capability])


def unmet(requirement: str) -> str:
    """Why the installed release does not meet a requirement such as ``pydantic>=2``; empty if it does."""
    from packaging.requirements import Requirement

    wanted = Requirement(requirement)
    installed = version(wanted.name)
    if installed is None:
        return f"{wanted.name} is not installed"
    return "" if wanted.specifier.contains(installed, prereleases=True) else f"{wanted.name} {installed} is installed"


def install_command(*requirements: str) -> str:
    """A pip command that holds the rest of the stack in place, which pip would otherwise replace as it likes.

    Args:
        *requirements: What to install, such as ``tianshou<1``.

    Returns:
        The command, for a message.
    """
    from packaging.requirements import Requirement

    named = {Requirement(requirement).name for requirement in requirements}
    held = [f"{name}=={version(name)}" for name in _HELD if name not in named and version(name)]
    return "pip install " + " ".join(f'"{requirement}"' for requirement in (*requirements, *held))


@lru_cache(maxsize=None)
def warn_if_unknown() -> None:
    """Warn, once, of a tianshou that is newer than any tested."""
    if _release(version("tianshou") or "0") > _release(NEWEST_TIANSHOU):
        warnings.warn(
            f"tianshou {version('tianshou')} is newer than any release that qlib-rl-compat was tested with, "
            f"so it is treated as {NEWEST_TIANSHOU}. If results look wrong: "
            + install_command(f"tianshou=={NEWEST_TIANSHOU}"),
            RuntimeWarning,
            stacklevel=2,
        )


def known_good_command() -> str:
    """The command that puts back the files of a tested Qlib and tianshou, and moves nothing else."""
    qlib = "pyqlib==0.9.6" if version("pyqlib") == "0.9.6" else "pyqlib==0.9.7"
    if sys.version_info >= (3, 13):  # no wheels
        qlib = "git+https://github.com/microsoft/qlib@v0.9.7"
    tianshou = min(version("tianshou") or NEWEST_TIANSHOU, NEWEST_TIANSHOU, key=_release)
    return f'pip install --force-reinstall --no-deps "{qlib}" "tianshou=={tianshou}"'


def too_old() -> list[Problem]:
    """Installed releases from before any that the patches were written for."""
    found = []
    for name, oldest in _OLDEST.items():
        installed = version(name)
        # A checkout of Qlib without its tags calls itself 0.1.dev1.
        if installed and _release(installed) < _release(oldest) and not installed.startswith("0.1.dev"):
            found.append(Problem(f"{name} {installed} is too old.", install_command(f"{name}>={oldest}")))
    return found


def _numpy_accepted_by(distribution: str) -> SpecifierSet:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    # These were compiled against NumPy 1, and most do not say so.
    accepted = SpecifierSet("<2" if distribution == "pandas" and not has("pandas_loads_on_numpy_2") else "")
    for needed in map(Requirement, metadata.requires(distribution) or []):
        if needed.name == "numpy" and (needed.marker is None or needed.marker.evaluate({"extra": ""})):
            accepted &= needed.specifier
    return accepted


def _nearest_numpy(installed: str, ranges: Collection[SpecifierSet]) -> str | None:
    """The series, such as ``1.26``, that is in all the ranges and the fewest series away from the installed one."""
    here = sum(series < _release(installed)[:2] for series in _NUMPY_SERIES)
    for _, (major, minor) in sorted(enumerate(_NUMPY_SERIES), key=lambda entry: abs(entry[0] - here)):
        if all(accepted.contains(f"{major}.{minor}.99") for accepted in ranges):
            return f"{major}.{minor}"
    return None


def _numpy_misfits() -> list[Problem]:
    """Another NumPy alone is the smallest mend. If none suits everything, what refuses this one has to move."""
    numpy = version("numpy")
    accepted = {name: _numpy_accepted_by(name) for name in _BUILT_ON_NUMPY if version(name)}
    misfits = [name for name in accepted if numpy and not accepted[name].contains(numpy, prereleases=True)]
    if not numpy or not misfits:
        return []
    cause = f"NumPy {numpy} does not fit {' and '.join(f'{name} {version(name)}' for name in misfits)}."
    if series := _nearest_numpy(numpy, accepted.values()):
        return [Problem(cause, f'pip install "numpy=={series}.*"')]
    floors = {"pandas": f">={CAPABILITIES['pandas_loads_on_numpy_2'][1]}"} if has("numpy_weak_scalars") else {}
    return [Problem(cause, install_command(*(name + floors.get(name, "") for name in misfits)))]


def problems() -> list[Problem]:
    """Installed versions that cannot work. Nothing is imported, since it might not load."""
    missing = [Problem(f"{name} is not installed.", install_command(name)) for name in _OLDEST if not version(name)]
    return missing + too_old() + _numpy_misfits()
