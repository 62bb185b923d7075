"""The configs in Qlib's RL quick start are older than its commands. When Qlib fails on one, these say what to change.

Nothing is refused before Qlib has failed, since a fork or a user's own class may read such a config.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator

_RENAMED = {
    "data_dir": "feature_root_dir",
    "default_start_time": "default_start_time_index",
    "default_end_time": "default_end_time_index",
}
_ADDED = {"feature_columns_today": '["$close0", "$volume0"]', "feature_columns_yesterday": "[]"}


@contextlib.contextmanager
def explaining_old_keys(config: dict[str, Any]) -> Iterator[None]:
    """If the block misses a key that a training config has under its old name, list every change that is needed."""
    try:
        yield
    except KeyError as error:
        source = config.get("data", {}).get("source", {})
        outdated = {old: new for old, new in _RENAMED.items() if old in source and new not in source}
        if not any(error.args == (new,) for new in outdated.values()):
            raise
        raise _outdated_source(source, outdated) from error


def _outdated_source(source: dict[str, Any], outdated: dict[str, str]) -> ValueError:
    changes = [f"rename {old} to {new}" for old, new in outdated.items()]
    if "feature_root_dir" not in source:
        changes.append("point feature_root_dir at the folder that holds the folder `backtest`")
    changes += [f"add {key}: {value}" for key, value in _ADDED.items() if key not in source]
    return ValueError(f"data.source has keys that Qlib no longer reads. In it, {'; '.join(changes)}.")


def warn_of_ignored_threshold(config: dict[str, Any]) -> None:
    """The quick start's backtest config has lost the indentation of ``volume_threshold``."""
    if config.get("volume_threshold") and "volume_threshold" not in config["exchange"]:
        warnings.warn("Qlib ignores volume_threshold at the top of a config. Indent it under exchange.", stacklevel=2)


@contextlib.contextmanager
def explaining_empty_kwargs(config: dict[str, Any]) -> Iterator[None]:
    """If the block stumbles over None, and a class among a backtest's strategies has ``kwargs: null``, name it."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        empty = next(_empty_kwargs(config.get("strategies"), "strategies"), None)
        if empty is None or "NoneType" not in str(error):
            raise
        path, name = empty
        fix = f"Indent the arguments of {name} under it, or write `kwargs: {{}}`."
        raise ValueError(f"{path}.kwargs is empty. {fix}") from error


def _empty_kwargs(section: object, path: str) -> Iterator[tuple[str, object]]:
    """The path and the class of each such part of a config."""
    if isinstance(section, dict):
        if "class" in section and section.get("kwargs", {}) is None:
            yield path, section["class"]
        for key, part in section.items():
            yield from _empty_kwargs(part, f"{path}.{key}")
