"""Writers and callbacks that a training YAML names under ``trainer.loggers`` and ``trainer.callbacks``."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

KEYS = ("loggers", "callbacks")


def build(config: dict[str, Any], key: str, base: Path) -> list[Any]:
    """Make the writers or the callbacks that a config lists.

    Args:
        config: The whole YAML. It is also the default ``hparams`` of whatever takes those.
        key: One of `KEYS`.
        base: What a relative ``folder`` is relative to.
    """
    from qlib.utils import get_callable_kwargs

    built = []
    for entry in config["trainer"].get(key) or ():
        factory, given = get_callable_kwargs(entry)
        kwargs = {"hparams": config, **given} if "hparams" in inspect.signature(factory).parameters else dict(given)
        if "folder" in kwargs:
            kwargs["folder"] = base / kwargs["folder"]
        built.append(factory(**kwargs))
    return built
