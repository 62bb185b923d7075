"""The configs in Qlib's RL quick start are older than its commands. These checks say what to change."""

from __future__ import annotations

import warnings
from typing import Any

_RENAMED = {
    "data_dir": "feature_root_dir",
    "default_start_time": "default_start_time_index",
    "default_end_time": "default_end_time_index",
}
_ADDED = {"feature_columns_today": '["$close0", "$volume0"]', "feature_columns_yesterday": "[]"}


def check_data_source(source: dict[str, Any]) -> None:
    """Raise ValueError, with every change that is needed, if a training config has an old key in place of the new."""
    changes = [f"rename {old} to {new}" for old, new in _RENAMED.items() if old in source and new not in source]
    if not changes:
        return
    if "feature_root_dir" not in source:
        changes.append("point feature_root_dir at the folder that holds the folder `backtest`")
    changes += [f"add {key}: {value}" for key, value in _ADDED.items() if key not in source]
    raise ValueError(f"data.source has keys that Qlib no longer reads. In it, {'; '.join(changes)}.")


def check_backtest(config: dict[str, Any]) -> None:
    """The quick start's backtest config has lost some of its indentation."""
    _check_arguments(config["strategies"], "strategies")
    if config.get("volume_threshold") and "volume_threshold" not in config["exchange"]:
        warnings.warn("Qlib ignores volume_threshold at the top of a config. Indent it under exchange.", stacklevel=2)


def _check_arguments(section: object, path: str) -> None:
    if not isinstance(section, dict):
        return
    if "class" in section and section.get("kwargs", {}) is None:
        raise ValueError(
            f"{path}.kwargs is empty. Indent the arguments of {section['class']} under it, or write `kwargs: {{}}`."
        )
    for key, part in section.items():
        _check_arguments(part, f"{path}.{key}")
