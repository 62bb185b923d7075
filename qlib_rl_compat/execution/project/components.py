"""The classes that a config names: finding them, and checking their arguments."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.project.schema import TrainerSection
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.tracking import configured

COMPONENTS = {
    # Each with the arguments that the trainer supplies.
    "state_interpreter": (),
    "action_interpreter": (),
    "reward": (),
    "network": ("obs_space",),
    "policy": ("obs_space", "action_space", "network"),
}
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


def check_components(config: Config, path: Path | str) -> None:
    """Every class must exist and take its kwargs. `config` is `located`, and its own code is importable."""
    for name, supplied in COMPONENTS.items():
        if config.get(name):
            _check_component(config[name], supplied, f"{path}: {name}")
    if config["trainer"].get("vessel"):
        _check_component(config["trainer"]["vessel"], VESSEL_ARGUMENTS, f"{path}: trainer.vessel")
    for number, entry in enumerate(config.get("baselines", ())):
        _check_component(entry, (), f"{path}: baselines[{number}]")
    for key in configured.KEYS:
        for number, entry in enumerate(config["trainer"].get(key, ())):
            _check_component(entry, (), f"{path}: trainer.{key}[{number}]")


def _check_component(component: Config, supplied: tuple[str, ...], where: str) -> None:
    from qlib.utils import get_callable_kwargs

    try:
        factory, kwargs = get_callable_kwargs(component)
    except (ModuleNotFoundError, FileNotFoundError) as error:
        raise InputError(f"{where}.module_path: {error}.") from None
    except AttributeError as error:
        module = sys.modules.get(component.get("module_path", ""))
        classes = [name for name, value in vars(module).items() if inspect.isclass(value)] if module else []
        raise InputError(f"{where}.class: {error}. {did_you_mean(component['class'], classes)}") from None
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
        if isinstance(value, dict) and "class" in value:
            _check_component(value, (), f"{where}.kwargs.{key}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*kwargs, *supplied):
            raise InputError(f"{where}.kwargs.{name} is missing.")
