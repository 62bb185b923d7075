"""`init_qlib` takes bars of any size and any market's hours, and forgets the previous data folder."""

from __future__ import annotations

import re
from typing import Any, Callable

from qlib.config import C
from qlib.data.cache import H
from qlib.rl.data import integration as upstream

from qlib_rl_compat.patches._changes import wrap
from qlib_rl_compat.patches.qlib import _trading_hours
from qlib_rl_compat.patches.qlib.backtest import high_performance_ds
from qlib_rl_compat.patches.qlib.utils import resam


def data_folders() -> None:
    wrap(upstream, "init_qlib", _init_qlib)


def market_hours() -> None:
    resam.follow_other_hours()
    high_performance_ds.follow_other_hours()


def _init_qlib(original: Callable[..., None], qlib_config: dict[str, Any]) -> None:
    before = C["provider_uri"] if _trading_hours.was_set_up_by_init_qlib() else None
    original(qlib_config)
    matches = (re.fullmatch(r"provider_uri_(\d+min)", key) for key in qlib_config)
    ignored = {m[1]: qlib_config[m[0]] for m in matches if m and m[1] not in C["provider_uri"]}
    if ignored:
        C["provider_uri"] = {**C["provider_uri"], **ignored}
        C["mount_path"] = {**C["mount_path"], **dict.fromkeys(ignored)}
        C.resolve_path()
    if C["provider_uri"] != before:
        H.clear()
    _trading_hours.note_init_qlib()
