"""A training config: Qlib's YAML, checked before anything runs."""

from __future__ import annotations

import inspect
import math
import sys
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ruamel.yaml import YAML, YAMLError

from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.tracking import configured

PATH_KEYS = {"order_dir", "feature_root_dir", "data_dir", "weight_file", "extra_module_paths"}
COMPONENTS = {
    # Each with the arguments that the trainer supplies.
    "state_interpreter": (),
    "action_interpreter": (),
    "reward": (),
    "network": ("obs_space",),
    "policy": ("obs_space", "action_space", "network"),
}


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    required: bool = True

    @property
    def optional(self) -> Rule:
        return self._replace(required=False)

    @property
    def or_null(self) -> Rule:
        return Rule(f"{self.expected} or null", lambda value: value is None or self.accepts(value), self.required)


COUNT = Rule("a whole number above 0", lambda value: type(value) is int and value > 0)
INDEX = Rule("a whole number from 0", lambda value: type(value) is int and 0 <= value < 2**32)
SHARE = Rule("a number from 0 to 1", lambda value: type(value) in (int, float) and 0 <= value <= 1)
TEXT = Rule("text", lambda value: isinstance(value, str))
TEXTS = Rule("a list of text", lambda value: isinstance(value, list) and all(map(TEXT.accepts, value)))
COMPONENT = {
    "class": TEXT,
    "module_path": TEXT.optional,
    "kwargs": Rule("a mapping", lambda value: isinstance(value, dict), required=False),
}
SCHEMA: dict[str, Any] = {
    **dict.fromkeys(COMPONENTS, COMPONENT),
    "trainer": {
        **dict.fromkeys(("max_epoch", "episode_per_collect", "repeat_per_collect", "batch_size"), COUNT),
        "val_every_n_epoch": COUNT.or_null.optional,
        "earlystop_patience": INDEX.optional,
        "checkpoint_every_n_iters": COUNT.optional,
        "checkpoint_path": TEXT.optional,
        "buffer_size": COUNT.optional,
        "epsilon": SHARE.optional,
        **dict.fromkeys(configured.KEYS, Rule("a list", lambda value: isinstance(value, list), required=False)),
    },
    "simulator": {"data_granularity": COUNT.optional, "time_per_step": COUNT, "vol_limit": SHARE.or_null},
    "data": {
        "source": {
            "order_dir": TEXT,
            "feature_root_dir": TEXT,
            "feature_columns_today": TEXTS,
            "feature_columns_yesterday": TEXTS,
            "default_start_time_index": INDEX,
            "default_end_time_index": COUNT,
            # Qlib's example sets these two, and nothing reads them.
            "total_time": COUNT.optional,
            "proc_data_dim": COUNT.optional,
        },
        "num_workers": INDEX.optional,
        "queue_size": INDEX.optional,
    },
    "env": {"concurrency": COUNT, "parallel_mode": TEXT, "extra_module_paths": TEXTS.optional},
    "runtime": {
        "seed": INDEX.optional,
        "use_cuda": Rule("true or false", lambda value: type(value) is bool, required=False),
        "threads": Rule("a whole number from 1 to 1024", lambda value: COUNT.accepts(value) and value <= 1024, False),
    },
}
_MAY_CHANGE_ON_RESUME = (
    "trainer.max_epoch",
    "trainer.checkpoint_path",
    "trainer.checkpoint_every_n_iters",
    "trainer.loggers",
    "runtime.seed",
    "runtime.threads",
)


def find_config(project: Path, name: str) -> Path:
    known = {path.stem: path for path in sorted((project / "configs").glob("*.y*ml")) if not path.name.startswith(".")}
    given = Path(name)
    if given.suffix in (".yml", ".yaml") and given.is_file() and not given.name.startswith("."):
        return given
    found = known.get(name) or known.get(given.stem if given.suffix in (".yml", ".yaml") else name)
    if found is None:
        raise InputError(f"{project / 'configs'} has no config {name!r}. {did_you_mean(name, known)}")
    return found


def read_config(path: Path) -> dict[str, Any]:
    try:
        config: dict[str, Any] = YAML(typ="safe", pure=True).load(path.read_bytes())
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if isinstance(config, dict) and "strategies" in config:
        raise InputError(
            f"{path} describes a backtest, and has nothing to train. In the project folder, run: "
            f"python -m qlib.rl.contrib.backtest --config_path configs/{path.name}"
        )
    try:
        _check(config, SCHEMA, "")
        for where, entry in _added(config):
            _check(entry, COMPONENT, f"{where}.")
        _check_fit(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return config


def _added(config: dict[str, Any]) -> list[tuple[str, Any]]:
    trainer = config["trainer"]
    return [(f"trainer.{key}[{n}]", entry) for key in configured.KEYS for n, entry in enumerate(trainer.get(key, ()))]


def _check(section: Any, schema: dict[str, Any], prefix: str) -> None:
    if not isinstance(section, dict):
        raise InputError(f"{prefix[:-1] or 'the file'} must be a mapping with the keys {', '.join(schema)}.")
    for key in section:
        if key not in schema:
            home = [name for name, keys in SCHEMA.items() if key in keys and keys is not COMPONENT]
            hint = f"It belongs under {home[0]!r}." if home else did_you_mean(key, schema)
            raise InputError(f"unknown key {prefix}{key}. {hint}")
    for key, rule in schema.items():
        if key not in section:
            if rule.required if isinstance(rule, Rule) else key != "network":
                raise InputError(f"{prefix}{key} is missing.")
        elif not isinstance(rule, Rule):
            _check(section[key], rule, f"{prefix}{key}.")
        elif not rule.accepts(section[key]):
            raise InputError(f"{prefix}{key} is {section[key]!r}, but must be {rule.expected}.")


def _check_fit(config: dict[str, Any]) -> None:
    """Settings that must agree with each other."""
    source, simulator, trainer = config["data"]["source"], config["simulator"], config["trainer"]
    start, end, step = source["default_start_time_index"], source["default_end_time_index"], simulator["time_per_step"]
    size = simulator.get("data_granularity", 1)
    if start % size or end % size or step % size or start >= end:
        raise InputError(
            f"time_per_step and the default time indexes must be multiples of data_granularity, {size}, "
            "and the start must come before the end."
        )
    steps = math.ceil(end / step) - start // step
    if config["state_interpreter"].get("kwargs", {}).get("max_step", steps) < steps:
        raise InputError(f"an order takes up to {steps} steps of {step} minutes. Set every max_step to {steps}.")
    if trainer.get("buffer_size", 20_000) < trainer["episode_per_collect"] * steps:
        raise InputError(
            f"one collect makes up to {trainer['episode_per_collect'] * steps} steps, and the buffer would lose some. "
            "Raise trainer.buffer_size to that."
        )


def located(config: Any, project: Path, key: str = "") -> Any:
    """A copy whose paths hold from any working directory."""
    if isinstance(config, dict):
        return {name: located(value, project, name) for name, value in config.items()}
    if isinstance(config, list):
        return [located(item, project, key) for item in config]
    return str(project / config) if key in PATH_KEYS and isinstance(config, str) else config


def check_components(config: dict[str, Any], path: Path) -> None:
    """Every class must exist and take its kwargs. `config` is `located`."""
    use_extra_modules(config)
    for name, supplied in COMPONENTS.items():
        if name in config:
            _check_component(config[name], supplied, f"{path}: {name}")
    for where, entry in _added(config):
        _check_component(entry, (), f"{path}: {where}")


def use_extra_modules(config: dict[str, Any]) -> None:
    sys.path.extend(path for path in config["env"].get("extra_module_paths", ()) if path not in sys.path)


def _check_component(component: dict[str, Any], supplied: tuple[str, ...], where: str) -> None:
    from qlib.utils import get_callable_kwargs

    try:
        factory, kwargs = get_callable_kwargs(component)
    except ModuleNotFoundError as error:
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
            belongs = key in SCHEMA["trainer"] or key == "eps"
            hint = (
                "Set epsilon and buffer_size under 'trainer'." if belongs else did_you_mean(key, {*named} - {*supplied})
            )
            raise InputError(f"{where}.kwargs: unknown key {key}. {hint}")
        if isinstance(value, dict) and "class" in value:
            _check_component(value, (), f"{where}.kwargs.{key}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*kwargs, *supplied):
            raise InputError(f"{where}.kwargs.{name} is missing.")


def differences(one: Any, other: Any, prefix: str = "") -> list[str]:
    """The settings in which two configs describe different runs. A run may go on for longer and stay the same run."""
    if isinstance(one, dict) and isinstance(other, dict):
        return [
            path for key in {**one, **other} for path in differences(one.get(key), other.get(key), f"{prefix}{key}.")
        ]
    setting = prefix[:-1]
    return [] if one == other or setting in _MAY_CHANGE_ON_RESUME else [setting]
