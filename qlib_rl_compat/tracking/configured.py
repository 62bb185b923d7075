"""Writers and callbacks that a training YAML names under ``trainer.loggers`` and ``trainer.callbacks``."""

from __future__ import annotations

import copy
import inspect
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.patching import require, shadowing, wrap

KEYS = ("loggers", "callbacks")


def build(config: dict[str, Any], key: str, base: Path) -> list[Any]:
    """A ``folder`` is taken relative to `base`, and ``hparams`` defaults to the whole config."""
    from qlib.utils import get_callable_kwargs

    built = []
    for entry in config["trainer"].get(key) or ():
        factory, given = get_callable_kwargs(entry)
        kwargs = {"hparams": config, **given} if "hparams" in inspect.signature(factory).parameters else dict(given)
        if "folder" in kwargs:
            kwargs["folder"] = base / kwargs["folder"]
        built.append(factory(**kwargs))
    return built


def read_in_train_onpolicy(module: ModuleType) -> None:
    require(module, "main", "config", "run_training", "run_backtest")
    require(module, "train")

    @wrap(module, "main")
    def main(original: Callable[..., None], config: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if not any(key in config.get("trainer", ()) for key in KEYS):
            original(config, *args, **kwargs)
            return
        # A copy, since Qlib puts the live network and spaces into the config.
        written, stock_train = copy.deepcopy(config), module.train

        def train(*, trainer_kwargs: dict[str, Any], **parts: Any) -> None:
            added = {key: [*trainer_kwargs.get(key, ()), *build(written, key, Path())] for key in KEYS}
            stock_train(trainer_kwargs={**trainer_kwargs, **added}, **parts)

        with shadowing(module, "train", train):
            original(config, *args, **kwargs)
