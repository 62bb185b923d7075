"""A training config: Qlib's YAML, checked before anything runs."""

from __future__ import annotations

import copy
import json
import math
import os
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Mapping

import numpy as np
from ruamel.yaml import YAML, YAMLError

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.project.config import schema

Config = Dict[str, Any]
"""A config as its YAML spells it."""

PATH_KEYS = {"order_dir", "feature_root_dir", "data_dir", "weight_file", "extra_module_paths"}
MOST_WORKERS = 512
DATA_FOLDERS = {"order_dir": "orders", "feature_root_dir": "pickle", "data_dir": "pickle"}
"""The folder under a project's ``data`` that each key names."""
_MAY_CHANGE_ON_RESUME = (
    "baselines",
    "trainer.max_epoch",
    "trainer.checkpoint_path",
    "trainer.checkpoint_every_n_iters",
    "trainer.loggers",
    "runtime.seed",
    "runtime.threads",
    "runtime.use_cuda",
)


def config_files(project: Path) -> dict[str, Path]:
    """The project's configs by name."""
    return {path.stem: path for path in sorted((project / "configs").glob("*.y*ml")) if not path.name.startswith(".")}


def find_config(project: Path, name: str, also: Iterable[str] = ()) -> Path:
    """The file of a config, given by its name in the project or by its path. `also` are names to suggest."""
    known, given = config_files(project), Path(name)
    if given.suffix in (".yml", ".yaml") and given.is_file() and not given.name.startswith("."):
        return given
    found = known.get(name) or known.get(given.stem if given.suffix in (".yml", ".yaml") else name)
    if found is None:
        raise InputError(f"{project / 'configs'} has no config {name!r}. {did_you_mean(name, [*known, *also])}")
    return found


def read_yaml(path: Path) -> Config:
    """The training config in the file, unchecked."""
    try:
        config = YAML(typ="safe", pure=True).load(path.read_bytes())
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must be a mapping with keys such as trainer and policy.")
    if "strategies" in config:
        raise InputError(
            f"{path} describes a backtest, and has nothing to train. In the project folder, run: "
            f"python -m qlib.rl.contrib.backtest --config_path configs/{path.name}"
        )
    return config


def read_config(path: Path) -> Config:
    """The config in the file, with its keys and values checked."""
    config = read_yaml(path)
    try:
        return checked(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def checked(config: Config) -> Config:
    """The same config. Raises InputError for the first key or value that is wrong."""
    _check_fit(schema.validate(config))
    return config


def as_stored(config: Config) -> Config:
    """The config as it would come back from a run's JSON, to be compared with a stored one."""
    return dict(json.loads(json.dumps(config, default=str)))


def plain_changes(changes: Mapping[str, object]) -> dict[str, object]:
    """The changes with values that a YAML could hold, in place of NumPy's, tuples and paths."""

    def plain(value: object) -> object:
        if isinstance(value, (np.generic, np.ndarray)):
            return value.tolist()
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        raise InputError(f"changes holds {value!r}, which a run cannot store. Use numbers, text, lists and mappings.")

    if not isinstance(changes, Mapping) or not all(isinstance(key, str) for key in changes):
        raise InputError(f'changes is {changes!r}, but must be a mapping such as {{"policy.kwargs.lr": 0.001}}.')
    return dict(json.loads(json.dumps(dict(changes), default=plain)))


def with_changes(config: Config, changes: Mapping[str, object]) -> Config:
    """A copy in which each dotted key has its new value. A number in a key is a position in a list."""
    changed = mapped(config, lambda key, text: text)  # unlike deepcopy, this separates what YAML anchors share
    for key, value in changes.items():
        _put(changed, key.split("."), copy.deepcopy(value), key)
    return changed


def _put(holder: object, path: list[str], value: object, key: str) -> None:
    """Set the value at `path` within `holder`. `key` is the whole dotted key, for the error."""
    name, *below = path
    if isinstance(holder, list) and name.isdecimal() and int(name) < len(holder):
        if below:
            _put(holder[int(name)], below, value, key)
        else:
            holder[int(name)] = value
    elif not isinstance(holder, dict) or not name:
        raise InputError(f"{key!r} names no setting. Write keys like policy.kwargs.lr.")
    elif below:
        if holder.get(name) is None:
            holder[name] = {}
        _put(holder[name], below, value, key)
    else:
        holder[name] = value


def _check_fit(settings: schema.Settings) -> None:
    """Raise InputError for settings that are each valid, but do not agree with each other."""
    source, trainer = settings.data.source, settings.trainer
    start, end = source.default_start_time_index, source.default_end_time_index
    step, size = settings.simulator.time_per_step, settings.simulator.data_granularity
    if start % size or end % size or step % size or start >= end:
        raise InputError(
            f"time_per_step and the default time indexes must be multiples of data_granularity, {size}, "
            "and the start must come before the end."
        )
    steps = math.ceil(end / step) - start // step
    max_step = settings.state_interpreter.kwargs.get("max_step", steps)
    if not isinstance(max_step, (int, float)) or max_step < steps:
        raise InputError(f"an order takes up to {steps} steps of {step} minutes. Set every max_step to {steps}.")
    if settings.action_interpreter.name == "VolumePaceActionInterpreter":
        given, length = settings.action_interpreter.kwargs, math.ceil(end / step)
        curve = given.get("curve")
        if given.get("bars_per_step") != step // size or (isinstance(curve, list) and len(curve) < length):
            raise InputError(
                f"with time_per_step: {step} and data_granularity: {size}, the action interpreter needs bars_per_step: "
                f"{step // size}, and any curve a number for each of the day's {length} steps. Or prepare again with "
                f"--step {step}."
            )
    simulator = settings.simulator
    if simulator.costs is None:
        if trainer.monitor in ("val/net_pa", "val/score"):
            raise InputError(f"trainer.monitor is {trainer.monitor}, but there are no simulator.costs. Use val/pa.")
        if simulator.objective != "cost" or simulator.lot_size is not None:
            raise InputError("simulator.objective and lot_size need simulator.costs. For free trading, set those to 0.")
    if trainer.floor and trainer.val_every_n_epoch is None:
        raise InputError("trainer.floor is decided in validation, but val_every_n_epoch is null. Set it to a number.")
    if settings.policy.name == "PPO" and trainer.batch_size < 2:
        raise InputError("trainer.batch_size must be at least 2, since PPO divides by a batch's standard deviation.")
    if settings.env.parallel_mode not in ("batched", "dummy") and settings.env.concurrency > MOST_WORKERS:
        raise InputError(
            f"env.concurrency is {settings.env.concurrency}, and {settings.env.parallel_mode} starts a process for "
            f"each. Give at most {MOST_WORKERS}, or use parallel_mode: batched."
        )
    if trainer.vessel is None and trainer.buffer_size < trainer.episode_per_collect * steps:
        raise InputError(
            f"one collect makes up to {trainer.episode_per_collect * steps} steps, and the buffer would lose some. "
            "Raise trainer.buffer_size to that."
        )


def located(config: Config, project: Path) -> Config:
    """A copy of the config whose relative paths start at the project, and so hold from any working directory."""
    return mapped(
        _with_module_files(config, project), lambda key, text: str(project / text) if key in PATH_KEYS else text
    )


def on_data(config: Config, project: Path, data: Path) -> Config:
    """A copy of a `located` config that reads its features and orders from another folder than ``project/data``."""

    def move(key: str, text: str) -> str:
        if key in ("feature_root_dir", "data_dir") and Path(text) != project / "data" / "pickle":
            raise InputError(
                f"The config reads its data from {key}: {text}. Only the features in the project's data/pickle can "
                "be worked out from other bars."
            )
        return str(data / DATA_FOLDERS[key]) if key in DATA_FOLDERS else text

    return mapped(config, move)


def _with_module_files(config: Config, project: Path) -> Config:
    """A copy in which a ``module_path`` such as mine.py names the project's file, if there is one."""

    def locate(key: str, text: str) -> str:
        is_own = key == "module_path" and text.endswith(".py") and (project / text).is_file()
        return str(project / text) if is_own else text

    return mapped(config, locate)


def module_names(config: Config) -> list[str]:
    """The modules and files in which the config names a class."""
    found = []

    def note(key: str, text: str) -> str:
        if key == "module_path":
            found.append(text)
        elif key == "class" and "." in text:
            found.append(text.rpartition(".")[0])
        return text

    mapped(config, note)
    return found


def mapped(config: Config, change: Callable[[str, str], str]) -> Config:
    """A copy in which `change` was applied to each text, with its key."""

    def visit(key: str, value: object) -> object:
        if isinstance(value, dict):
            return mapped(value, change)
        if isinstance(value, list):
            return [visit(key, item) for item in value]
        return change(key, value) if isinstance(value, str) else value

    return {key: visit(key, value) for key, value in config.items()}


def differences(one: object, other: object, prefix: str = "") -> list[str]:
    """The settings in which two configs describe different runs. A run may go on for longer and stay the same run."""
    if isinstance(one, dict) and isinstance(other, dict):
        return [
            path for key in {**one, **other} for path in differences(one.get(key), other.get(key), f"{prefix}{key}.")
        ]
    setting = prefix[:-1]
    return [] if one == other or setting in _MAY_CHANGE_ON_RESUME else [setting]
