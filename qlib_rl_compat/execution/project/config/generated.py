"""The commented YAML files that `prepare` writes to ``configs/``, without losing what a user wrote there."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import math
import os
import shutil
from pathlib import Path

import jinja2
import pandas as pd

from qlib_rl_compat.execution.market.bars import CLOSE, FIELDS
from qlib_rl_compat.execution.market.clock import hours_text, time_text
from qlib_rl_compat.execution.market.errors import InputError, some
from qlib_rl_compat.execution.market.sessions.trading_day import TradingDay
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.store import folder
from qlib_rl_compat.execution.project.store.folder import write_text

TITLES = {
    "opds": "OPDS: PPO, rewarded at every step for its price advantage.",
    "ppo": "PPO, rewarded once for each order.",
    "dqn": "DQN, rewarded at every step for its price advantage.",
}
# Iterations, orders in each and learning rate, for a day of 48 bars and 8 steps.
TRAINING_LENGTHS = {"opds": (18, 128, 0.003), "ppo": (18, 128, 0.003), "dqn": (120, 32, 0.004)}
PACES = (0, 1, 2, 4)  # multiples of TWAP's pace
# Impact differs between schedules by much less than prices do, so learning it takes more orders.
TRAINING_LENGTHS_WITH_COSTS = {"opds": (24, 512, 0.003), "ppo": (24, 512, 0.003), "dqn": (120, 128, 0.004)}
DIRECT_BARS, DIRECT_ORDERS = 2_500_000, 32_000  # the most that direct holds in memory to learn from
VOLUME_PACES = (0.25, 0.7, 1, 1.4, 3)  # multiples of VWAP's pace
GENERATED = ".generated.json"
"""The file with a digest of each config as `prepare` wrote it, by which an edited one is told."""
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), trim_blocks=True, keep_trailing_newline=True)


def write_configs(
    folder: Path,
    trading_day: TradingDay,
    scales: list[features.Scale],
    training: pd.DataFrame,
    backtest: pd.DataFrame,
    costs: bool,
) -> None:
    """Create `folder`, with a training and a backtest config for each algorithm, to suit these orders.

    Args:
        folder: The project's ``configs``.
        trading_day: The hours, the bars and the steps of a day.
        scales: The user's signals.
        training: The training orders, whose usual length sets the actions and the penalty.
        backtest: The orders of Qlib's backtest, which share one window.
        costs: If false, trading is free, as in Qlib.
    """
    bars, steps = len(trading_day.starts), trading_day.steps
    size = trading_day.bar_size
    today, yesterday = features.columns(scales)
    first, stop = (int(backtest[key].iloc[0]) // size for key in ("start", "end"))
    usual_minutes = (training["end"] - training["start"]).median()
    usual_steps = math.ceil(usual_minutes / trading_day.step)
    shared = {
        "bars": bars,
        "steps": steps,
        "bar_size": trading_day.bar_size,
        "step": trading_day.step,
        "hours": hours_text(trading_day.sessions),
        "first_minute": time_text(trading_day.starts[first]),
        "last_minute": time_text(trading_day.starts[stop - 1] + size - 1),
        "clock_shift": trading_day.clock_shift,
        "frequency": trading_day.frequency,
        "today": today,
        "yesterday": yesterday,
        "quotes": qlib_data.QUOTES,
        "costs": costs,
        "paces": VOLUME_PACES,
        "actions": sorted({min(round(pace / usual_steps, 6), 1.0) for pace in PACES}),
        "penalty": float(round(usual_minutes / size)),  # costs an even schedule 1 basis point, whatever the bar size
    }
    folder.mkdir()

    def write(file: str, template: str, **values: object) -> None:
        text = _TEMPLATES.get_template(f"{template}.yml.j2").render(shared, file=file, **values)
        write_text(folder / f"{file}.yml", text)

    write("twap", "backtest", title="TWAP on the test orders, in Qlib's full backtest.")
    held = min(DIRECT_BARS // bars, DIRECT_ORDERS) * steps
    seen = {"today": [today[CLOSE], *today[len(FIELDS) :]], "yesterday": [yesterday[CLOSE], *yesterday[len(FIELDS) :]]}
    write("direct", "direct", name="direct", buffer_size=max(held, 20_480 * steps), **seen)
    # An order costs more the more steps it has and the more bars the network reads at each.
    cost = max(1.0, steps / 8 * (bars + 48) / 96)
    validations = 6 if cost < 2 else 3
    for name, (epochs, episodes, lr) in (TRAINING_LENGTHS_WITH_COSTS if costs else TRAINING_LENGTHS).items():
        length = {"epochs": epochs, "episodes": max(32, round(episodes / cost / 32) * 32)}
        write(name, "train", name=name, lr=lr, title=TITLES[name], validate_every=epochs // validations, **length)
        title = f"The policy of {name}.yml on the test orders, in Qlib's full backtest."
        weights = f"runs/{name}/seed-1/checkpoints/best.pth"
        write(f"backtest_{name}", "backtest", name=name, lr=lr, title=title, weights=weights)


def keep_users_configs(old_project: Path, new_project: Path) -> list[str]:
    """Copy the user's files beside the configs that were just generated, and return notes on them."""
    old, new = old_project / "configs", new_project / "configs"
    digests = {path.name: _digest(path) for path in sorted(new.iterdir())}
    earlier = {}
    with contextlib.suppress(InputError):  # Without them, any config may have been edited.
        earlier = folder.read_json(old / GENERATED, ["digests"])["digests"]
    own, edited = [], []
    for path in sorted(old.iterdir()) if old.is_dir() else ():
        is_generated = path.is_file() and _digest(path) in (earlier.get(path.name), digests.get(path.name))
        if is_generated or path.name == GENERATED:
            continue
        if os.path.lexists(new / path.name):
            name = _free_name(path, new)
            edited.append(f"{path.name} as {name}")
        else:
            name = path.name
            own.append(name)
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, new / name, symlinks=True)
        else:
            shutil.copy2(path, new / name, follow_symlinks=False)
    folder.write_json(new / GENERATED, {"digests": digests})
    notes = []
    if own:
        notes.append(f"Kept your own files in configs: {some(own)}.")
    if edited:
        notes.append(f"Wrote the configs anew, and kept {some(edited)}. Copy your changes, such as fees, from there.")
    return notes


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _free_name(path: Path, new: Path) -> str:
    names = (f"{path.stem}-kept-{number}{path.suffix}" for number in itertools.count(1))
    return next(name for name in names if not any(os.path.lexists(each / name) for each in (path.parent, new)))
