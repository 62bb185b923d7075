"""What a finished run has stored."""

from __future__ import annotations

import contextlib
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from qlib_rl_compat.execution.market.errors import InputError, counted, some
from qlib_rl_compat.execution.project.config import settings
from qlib_rl_compat.execution.project.config.plans import RunConfig, read_run_config
from qlib_rl_compat.execution.project.store import folder, migration
from qlib_rl_compat.execution.project.store.runs import Run, find_runs

ORDER_KEY = ["date", "symbol", "direction", "amount"]
TEXT_COLUMNS = ["date", "symbol", "direction", "start", "end"]
REQUIRED_METRICS = ("pa", "ffr", "cost_bp", "net_pa", "score")
"""The columns that the policy and each baseline have in a run of any format."""


@dataclass
class Result:
    """A run's settings, its result.json, and a row for each of its orders."""

    run: Run
    config: dict[str, Any]
    record: dict[str, Any]
    """The contents of result.json: the learning curve, the best checkpoint, the baselines and the splits' periods."""
    test: pd.DataFrame | None
    """None if the test days were left untouched."""
    valid: pd.DataFrame | None
    """None if the run stored only its mean."""
    stands_alone: bool = False
    """Whether a walk-forward window is judged without the others."""

    @property
    def valid_score(self) -> float:
        """The best checkpoint's mean score on the validation days."""
        if self.valid is not None:
            return float(self.valid["score"].mean())
        return float(self.record["best"].get("val/score", -math.inf))

    def changed_settings(self) -> list[str]:
        """The settings in which the project's config file now differs from what the run was trained with."""
        try:
            now = settings.read_config(settings.find_config(self.run.project, self.run.config_name))
        except InputError:  # The run is a trial, or the file is gone or is being edited.
            return []
        return settings.differences(self.config, settings.as_stored(now))


def write_result(
    run: Run, run_config: RunConfig, record: dict[str, Any], valid: pd.DataFrame, test: pd.DataFrame | None
) -> None:
    """Replace the run's results and its best weights, all of them or none."""
    texts = {
        run.result: folder.json_text(record),
        run.config: run_config.json_text(),
        run.validation: _csv_text(valid),
        run.orders: "" if test is None else _csv_text(test),  # An earlier table would be of other weights.
    }
    contents = {path: text.encode("utf-8", "backslashreplace") for path, text in texts.items()}
    if run.next_best.exists():
        contents[run.best] = run.next_best.read_bytes()
    run.replace_results(contents)
    run.next_best.unlink(missing_ok=True)


def _csv_text(orders: pd.DataFrame) -> str:
    return str(orders.to_csv(index=False).replace("\r\n", "\n"))


def read_result(run: Run) -> Result:
    """A finished run's results, in today's format. Raises InputError if a file is damaged."""
    if run.arriving.exists():
        raise InputError(f"The results in {run.path} are half replaced. Try again, with the right to write there.")
    config = read_run_config(run).config
    stored = folder.read_json(run.result, ["history", "best", "examples"])
    paths = {"valid": run.validation, "test": run.orders}
    if "test" not in stored.get("splits", paths):
        del paths["test"]
    tables = {split: _read_orders(path) for split, path in paths.items() if not migration.lacks(stored, path.name)}
    record, tables = migration.result(stored, tables, lambda: _listed_splits(run, config))
    for split, orders in tables.items():
        _check_whole(orders, paths[split], record["splits"][split]["orders"], record["baselines"])
    return Result(run, config, record, tables.get("test"), tables.get("valid"))


def finished_runs(project: Path, config: str | None = None) -> tuple[list[Run], list[Run]]:
    """The finished and the unfinished runs, of one config or of all. Raises InputError if none is finished."""
    runs = find_runs(project)
    own = [run for run in runs if config in (None, run.name, run.config_name)]
    finished = [run for run in own if run.result.exists()]
    unfinished = [run for run in own if run not in finished]
    if not finished:
        if config:
            message = f"{project} has no finished run of {config!r}. Run: qlib-rl-compat train DIR --config {config}"
        else:
            message = f"{project} has no finished run. Run: qlib-rl-compat train DIR"
        if unfinished:
            message += " --resume"
        if others := sorted({run.config_name for run in runs if run.result.exists()}):
            message += f"\nIt has runs of {some(others)}."
        raise InputError(message)
    return finished, unfinished


def _listed_splits(run: Run, config: settings.Config) -> dict[str, Any]:
    """The project's splits, with as many test orders as the run's config lists, which may be a user's own."""
    splits: dict[str, Any] = folder.read_manifest(run.project)["splits"]
    listed = run.project / config["data"]["source"]["order_dir"] / "test"
    with contextlib.suppress(Exception):  # A pickle can fail in any way, and a report does not need these.
        splits["test"]["orders"] = sum(len(pd.read_pickle(path)) for path in listed.iterdir())
    return splits


def _read_orders(path: Path) -> pd.DataFrame:
    try:
        content = path.read_bytes()
        if not content.endswith(b"\n"):
            raise ValueError("it ends within a row")
        orders = pd.read_csv(io.BytesIO(content), dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False)
        return orders.astype({name: float for name in orders if name not in TEXT_COLUMNS})
    except FileNotFoundError:
        raise _damaged(path, "it is missing") from None
    except ValueError as error:
        raise _damaged(path, str(error).strip()) from None


def _check_whole(orders: pd.DataFrame, path: Path, count: int, baselines: list[dict[str, str]]) -> None:
    prefixes = ["", *(f"{baseline['name']}_" for baseline in baselines)]
    for name in (*ORDER_KEY, *(prefix + figure for prefix in prefixes for figure in REQUIRED_METRICS)):
        if name not in orders:
            raise _damaged(path, f"it has no column {name}")
    if len(orders) != count:
        raise _damaged(path, f"it has {counted(len(orders), 'row')}, and the run had {counted(count, 'order')}")


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged ({cause}). Write it again with train --resume.")
