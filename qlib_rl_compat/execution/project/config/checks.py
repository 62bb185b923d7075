"""Checks that a config can be trained: its classes take their arguments, and its data is whole and fits it."""

from __future__ import annotations

import inspect
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, Callable, Iterable

import numpy as np
import pandas as pd

from qlib_rl_compat.engine.simulation.fills import OTHER_SYMBOLS, lot_sizes
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.project import features, qlib_data
from qlib_rl_compat.execution.project.config.schema import TrainerSection, check_argument
from qlib_rl_compat.execution.project.config.settings import Config
from qlib_rl_compat.execution.project.store import migration
from qlib_rl_compat.tracking import configured

LIBRARIES = ("qlib", "qlib_rl_compat", "tianshou")
SUPPLIED_ARGUMENTS = {"network": ("obs_space",), "policy": ("obs_space", "action_space", "network")}
"""The arguments that the trainer gives."""
VESSEL_ARGUMENTS = (
    "simulator_fn",
    "state_interpreter",
    "action_interpreter",
    "policy",
    "reward",
    "train_initial_states",
    "val_initial_states",
    "buffer_size",
    "episode_per_iter",
    "update_kwargs",
)
DEFINING_METHODS = {
    "state_interpreter": "observation_space",
    "action_interpreter": "action_space",
    "reward": "reward",
    "network": "forward",
    "policy": "forward",
    "trainer.vessel": "train_seed_iterator",
    "trainer.loggers": "on_env_all_done",
    "trainer.callbacks": "on_fit_start",
}
"""For each key of a config, an attribute that a library's class must have to be of the right kind."""


def check_components(config: Config) -> None:
    """Raise InputError unless every class that the config names exists and takes its kwargs.

    `config` has been through `settings.located`, and the user's modules are importable.
    """
    for name in ("state_interpreter", "action_interpreter", "reward", "network", "policy"):
        if config.get(name):
            _check_component(config[name], SUPPLIED_ARGUMENTS.get(name, ()), name)
    if config["trainer"].get("vessel"):
        _check_component(config["trainer"]["vessel"], VESSEL_ARGUMENTS, "trainer.vessel")
    for number, entry in enumerate(config.get("baselines", ())):
        _check_component(entry, (), f"baselines[{number}]")
    for key in configured.KEYS:
        for number, entry in enumerate(config["trainer"].get(key, ())):
            _check_component(entry, (), f"trainer.{key}[{number}]")


def describe_error(error: BaseException) -> str:
    """An error from another's code, in one line, with the place where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split()) or place.line}{where}"


def _check_component(component: Config, supplied: tuple[str, ...], where: str) -> None:
    """Check the class and kwargs under the key `where`. The trainer will add the `supplied` arguments."""
    factory, kwargs = _find_class(component, where), component.get("kwargs", {})
    if not isinstance(kwargs, dict):
        raise InputError(f"{where}.kwargs is {kwargs!r}, but must be a mapping.")
    method = DEFINING_METHODS.get(where.partition("[")[0]) if ".kwargs" not in where else None
    if method and inspect.isclass(factory) and _is_library_class(factory) and not hasattr(factory, method):
        raise InputError(f"{where}.class is {factory.__name__}, which is of another kind: it has no {method}.")
    parameters = inspect.signature(factory).parameters
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for key, value in kwargs.items():
        if key not in named and not takes_any:
            belongs = key in TrainerSection.model_fields or key == "eps"
            hint = (
                "Set epsilon and buffer_size under 'trainer'." if belongs else did_you_mean(key, {*named} - {*supplied})
            )
            raise InputError(f"{where}.kwargs: unknown key {key}. {hint}")
        if key in SUPPLIED_ARGUMENTS.get(where, ()):
            raise InputError(f"{where}.kwargs.{key} is given by the trainer. Remove it.")
        _check_value(factory, key, value, where)
        if isinstance(value, dict) and "class" in value:
            _check_component(value, (), f"{where}.kwargs.{key}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*kwargs, *supplied):
            raise InputError(f"{where}.kwargs.{name} is missing.")


def _find_class(component: Config, where: str) -> Callable[..., object]:
    from qlib.utils import get_callable_kwargs

    name, module_path = component["class"], component.get("module_path")
    if not isinstance(name, str) or not (module_path or "." in name):
        raise InputError(f"{where} needs the name of a class, and the module_path in which to find it.")
    try:
        factory: Callable[..., object] = get_callable_kwargs(component)[0]
    except (ModuleNotFoundError, FileNotFoundError) as error:
        raise InputError(f"{where}.module_path: {error}.") from None
    except Exception as error:  # A user's module may fail in any way.
        module = sys.modules.get(str(module_path))
        if isinstance(error, AttributeError) and str(error).endswith(repr(name.rpartition(".")[2])):
            classes = [name for name, value in vars(module).items() if inspect.isclass(value)] if module else []
            hint = did_you_mean(name, classes) if classes else ""
            raise InputError(f"{where}.class: {error}. {hint}") from None
        raise InputError(f"{where}.module_path: {module_path} cannot be imported. {describe_error(error)}") from error
    if not callable(factory):
        raise InputError(f"{where}.class is {name}, which is no class.")
    return factory


def _check_value(factory: Callable[..., object], key: str, value: object, where: str) -> None:
    """Check an argument's value if it reaches a library's class. A user's own may mean something else by its name."""
    for owner in getattr(factory, "__mro__", ()):
        parameter = inspect.signature(owner.__init__).parameters.get(key) if "__init__" in vars(owner) else None
        if parameter is not None:
            if _is_library_class(owner):
                check_argument(key, value, parameter.default, f"{where}.kwargs")
            return


def _is_library_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES


def _check_pickles(paths: Iterable[Path]) -> None:
    """Raises InputError for the first that is missing or cannot be read."""
    fix = "Put back a whole copy, or prepare the project again."
    for path in paths:
        try:
            pd.read_pickle(path)
        except FileNotFoundError:
            raise InputError(f"{path} is missing. {fix}") from None
        except OSError:
            raise
        except Exception as error:  # Damage can make a pickle fail in any way.
            raise InputError(f"{path} is damaged. {fix}") from error


def check_for_training(config: Config, project: Path, manifest: dict[str, Any], splits: Iterable[str]) -> None:
    """Raise InputError unless the files that a config trains on are whole, and the config fits them.

    Args:
        config: A config that has been through `settings.located`.
        project: The project's folder.
        manifest: The contents of its project.json.
        splits: The splits whose orders will be read.
    """
    source, own = config["data"]["source"], project / "data" / "pickle"
    orders = Path(source["order_dir"])
    for split in splits:
        listed = sorted((orders / split).glob("*")) if (orders / split).is_dir() else list(orders.glob(split))
        if not listed:
            raise InputError(f"data.source.order_dir: {orders / split / 'orders.pkl'} is missing.")
        _check_pickles(listed)
    _check_pickles(orders.glob("*.pkl"))
    if Path(source["feature_root_dir"]) == own:
        kinds = [kind for kind in ("backtest", "feature", "opening") if not migration.lacks(manifest, kind)]
        _check_pickles(own / kind / f"{name}.pkl" for kind in kinds for name in manifest["symbols"])
        _check_simulator(config, manifest)
    elif not Path(source["feature_root_dir"]).is_dir():
        raise InputError(f"data.source.feature_root_dir: there is no folder {source['feature_root_dir']}.")
    _check_observations(config["state_interpreter"].get("kwargs", {}), own, manifest)
    start = config["policy"].get("kwargs", {}).get("weight_file")
    if start and not Path(start).is_file():
        raise InputError(f"policy.kwargs.weight_file: there is no file {start}.")
    _check_symbols(config["simulator"], manifest["symbols"])


def _check_symbols(simulator: Config, symbols: list[str]) -> None:
    """Settings by symbol must cover the project's symbols, and a misspelt one must not pass unnoticed."""
    named = {"costs.by_symbol": list((simulator.get("costs") or {}).get("by_symbol", {}))}
    if isinstance(lots := simulator.get("lot_size"), dict):
        try:
            lot_sizes(lots, np.array(symbols, object))
        except ValueError as error:
            raise InputError(f"simulator.{error}") from None
        named["lot_size"] = [name for name in lots if name != OTHER_SYMBOLS]
    for key, names in named.items():
        for name in names:
            if name not in symbols:
                warnings.warn(
                    f"simulator.{key}: the project has no symbol {name!r}, so that entry counts only on later bars "
                    f"that have it. {did_you_mean(name.upper(), symbols)}",
                    stacklevel=6,
                )


def _check_simulator(config: Config, manifest: dict[str, Any]) -> None:
    source, size = config["data"]["source"], manifest["bar_size"]
    if config["simulator"].get("data_granularity", 1) != size:
        raise InputError(f"simulator.data_granularity must be {size}, the minutes in one of the project's bars.")
    minutes = manifest["bars_per_day"] * size
    if source["default_end_time_index"] > minutes:
        raise InputError(f"data.source.default_end_time_index must be at most {minutes}, the minutes in a day.")
    if set(source["feature_columns_today"]) != set(qlib_data.QUOTES):
        raise InputError(f"data.source.feature_columns_today must be {qlib_data.QUOTES}, the price and the volume.")
    if source["feature_columns_yesterday"]:
        _check_columns(source["feature_columns_yesterday"], qlib_data.QUOTES, "data.source.feature_columns_yesterday")


def _check_observations(state: Config, own: Path, manifest: dict[str, Any]) -> None:
    """The state interpreter's kwargs, `state`, must name columns and sizes that the project's features have."""
    provider = state.get("processed_data_provider")
    if not isinstance(provider, dict) or provider.get("class") != "HandlerProcessedDataProvider":
        return
    given, where = provider["kwargs"], "state_interpreter.kwargs"
    if not Path(given["data_dir"]).is_dir():
        raise InputError(f"{where}.processed_data_provider.kwargs.data_dir: there is no folder {given['data_dir']}.")
    keys = "feature_columns_today", "feature_columns_yesterday"
    for key in keys:
        if state.get("data_dim", len(given[key])) != len(given[key]):
            raise InputError(f"{where}.data_dim is {state['data_dim']}, but {key} has {len(given[key])} columns.")
    if Path(given["data_dir"]) != own or given.get("backtest"):
        return
    today, yesterday = features.columns([features.Scale(**signal) for signal in manifest["signals"]])
    for key in keys:
        _check_columns(given[key], [*today, *yesterday], f"{where}.processed_data_provider.kwargs.{key}")
    bars = manifest["bars_per_day"]
    if state.get("data_ticks", bars) != bars:
        raise InputError(f"{where}.data_ticks is {state['data_ticks']}, but must be {bars}, the bars in a day.")


def _check_columns(columns: list[str], known: list[str], where: str) -> None:
    for column in columns:
        if column not in known:
            raise InputError(f"{where}: the project has no column {column!r}. {did_you_mean(column, known)}")
