"""What a finished run has stored."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.project import folder, settings
from qlib_rl_compat.execution.project.runs import Run, find_runs

ORDER_KEY = ["date", "symbol", "direction", "amount"]
TEXT_COLUMNS = ["date", "symbol", "direction", "start", "end"]


@dataclass
class Result:
    """A run's settings, its result.json, and a row for each of its orders."""

    run: Run
    config: dict[str, Any]
    record: dict[str, Any]
    test: pd.DataFrame
    valid: pd.DataFrame | None
    """A run of format 1 has none."""
    stands_alone: bool = False
    """Whether a walk-forward window is judged without the others."""

    @property
    def valid_score(self) -> float:
        """The best checkpoint's mean net PA on the validation days."""
        if self.valid is not None:
            return float(self.valid["net_pa"].mean())
        return float(self.record["best"].get("val/net_pa", self.record["best"].get("val/pa", -math.inf)))

    def changed_settings(self) -> list[str]:
        """Those in which the project's config file now differs from what the run was trained with."""
        try:
            now = settings.read_config(settings.find_config(self.run.project, self.run.config_name))
        except InputError:  # The file is gone, or is being edited.
            return []
        return settings.differences(self.config, json.loads(json.dumps(now, default=str)))

    def period(self, split: str, manifest: dict[str, Any]) -> dict[str, Any]:
        """The first and the last date of a split, and its numbers of days and orders."""
        return dict(self.record.get("splits", manifest["splits"])[split])


def read_result(run: Run) -> Result:
    """Raises InputError if a file is damaged."""
    config, record = folder.read_json(run.config)["config"], folder.read_json(run.result)
    valid = _read_orders(run.validation) if record["format"] > 1 else None
    return Result(run, config, record, _read_orders(run.orders), valid)


def finished_runs(project: Path, config: str | None = None) -> tuple[list[Run], list[Run]]:
    """The finished and the unfinished runs, of one config or of all. Raises InputError if none is finished."""
    runs = find_runs(project)
    own = [run for run in runs if config in (None, run.name, run.config_name)]
    finished, unfinished = ([run for run in own if run.result.exists() == is_done] for is_done in (True, False))
    if not finished:
        command = f"train DIR{f' --config {config}' * bool(config)}{' --resume' * bool(unfinished)}"
        others = some(sorted({run.config_name for run in runs if run.result.exists()}))
        raise InputError(
            f"{project} has no finished run{f' of {config!r}' * bool(config)}. Run: qlib-rl-compat {command}"
            + f"\nIt has runs of {others}." * bool(others)
        )
    return finished, unfinished


def _read_orders(path: Path) -> pd.DataFrame:
    try:
        orders = pd.read_csv(path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False)
        needed = (*ORDER_KEY, "pa", "ffr", "twap_pa", "twap_ffr")
        if absent := [name for name in needed if name not in orders]:
            raise ValueError(f"it has no column {absent[0]}")
        orders = orders.astype({name: float for name in orders if name not in TEXT_COLUMNS})
    except (ValueError, FileNotFoundError) as error:
        raise InputError(f"{path} is damaged ({error}). Write it again with train --resume.") from None
    for prefix in ("", "twap_"):
        if f"{prefix}net_pa" not in orders:  # Format 1 has no costs.
            orders[f"{prefix}cost_bp"] = 0.0
            orders[f"{prefix}net_pa"] = orders[f"{prefix}pa"] * orders[f"{prefix}ffr"]
    return orders
