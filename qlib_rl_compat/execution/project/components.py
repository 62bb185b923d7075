"""The classes that a config names: finding them, and checking their arguments."""

from __future__ import annotations

import inspect
import sys
import traceback
from typing import Callable

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.execution.project.schema import TrainerSection, check_argument
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.tracking import configured

LIBRARIES = ("qlib", "qlib_rl_compat", "tianshou")
SUPPLIED = {"network": ("obs_space",), "policy": ("obs_space", "action_space", "network")}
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
METHODS = {
    "state_interpreter": "observation_space",
    "action_interpreter": "action_space",
    "reward": "reward",
    "network": "forward",
    "policy": "forward",
    "trainer.vessel": "train_seed_iterator",
    "trainer.loggers": "on_env_all_done",
    "trainer.callbacks": "on_fit_start",
}
"""What tells a library's class of each kind from those of other kinds."""


def check_components(config: Config) -> None:
    """Every class must exist and take its kwargs. `config` is `located`, and its own code is importable."""
    for name in ("state_interpreter", "action_interpreter", "reward", "network", "policy"):
        if config.get(name):
            _check_component(config[name], SUPPLIED.get(name, ()), name)
    if config["trainer"].get("vessel"):
        _check_component(config["trainer"]["vessel"], VESSEL_ARGUMENTS, "trainer.vessel")
    for number, entry in enumerate(config.get("baselines", ())):
        _check_component(entry, (), f"baselines[{number}]")
    for key in configured.KEYS:
        for number, entry in enumerate(config["trainer"].get(key, ())):
            _check_component(entry, (), f"trainer.{key}[{number}]")


def described(error: BaseException) -> str:
    """An error from another's code, in one line, with the place where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split()) or place.line}{where}"


def _check_component(component: Config, supplied: tuple[str, ...], where: str) -> None:
    factory, kwargs = _find(component, where), component.get("kwargs", {})
    if not isinstance(kwargs, dict):
        raise InputError(f"{where}.kwargs is {kwargs!r}, but must be a mapping.")
    method = METHODS.get(where.partition("[")[0]) if ".kwargs" not in where else None
    if method and inspect.isclass(factory) and _is_a_librarys(factory) and not hasattr(factory, method):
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
        if key in SUPPLIED.get(where, ()):
            raise InputError(f"{where}.kwargs.{key} is given by the trainer. Remove it.")
        _check_value(factory, key, value, where)
        if isinstance(value, dict) and "class" in value:
            _check_component(value, (), f"{where}.kwargs.{key}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*kwargs, *supplied):
            raise InputError(f"{where}.kwargs.{name} is missing.")


def _find(component: Config, where: str) -> Callable[..., object]:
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
            raise InputError(f"{where}.class: {error}. {did_you_mean(name, classes) * bool(classes)}") from None
        raise InputError(f"{where}.module_path: {module_path} cannot be imported. {described(error)}") from error
    if not callable(factory):
        raise InputError(f"{where}.class is {name}, which is no class.")
    return factory


def _check_value(factory: Callable[..., object], key: str, value: object, where: str) -> None:
    """Check an argument's value if it reaches a library's class. A user's own may mean something else by its name."""
    for owner in getattr(factory, "__mro__", ()):
        parameter = inspect.signature(owner.__init__).parameters.get(key) if "__init__" in vars(owner) else None
        if parameter is not None:
            if _is_a_librarys(owner):
                check_argument(key, value, parameter.default, f"{where}.kwargs")
            return


def _is_a_librarys(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in LIBRARIES
