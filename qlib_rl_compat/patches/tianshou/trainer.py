"""tianshou's own trainers do not take a 0.4-style policy from 1.0 on. Say what does."""

from __future__ import annotations

from typing import Callable, NoReturn

import tianshou

from qlib_rl_compat import stack
from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies.generation import has_04_api, means_04

_FUNCTIONS = [f"{kind}_trainer{suffix}" for kind in ("onpolicy", "offpolicy", "offline") for suffix in ("", "_iter")]
_OLD_NAMES = (*_FUNCTIONS, "OnpolicyTrainer", "OffpolicyTrainer", "BaseTrainer", "test_episode", "gather_info")
_FIX = (
    "Train a 0.4-style policy with qlib.rl.trainer.train or qlib.rl.trainer.Trainer. To keep tianshou's trainers, "
    'build the policy and the trainer as this release does, or pip install "tianshou<1".'
)


def trainer_errors() -> None:
    assign(tianshou.trainer, "__getattr__", _missing)
    wrap(require(tianshou.trainer, "Trainer" if stack.has("algorithms") else "BaseTrainer"), "__init__", _init)


def _missing(name: str) -> type:
    """A stand-in that raises when it is called, since an import statement would drop an AttributeError's message."""
    if name not in _OLD_NAMES or not means_04():
        raise AttributeError(f"module 'tianshou.trainer' has no attribute {name!r}")

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"This tianshou release has no {name}. {_FIX}")

    return type(name, (), {"__init__": refuse})


def _init(original: Callable[..., None], self: object, *args: object, **kwargs: object) -> None:
    if has_04_api(args[0] if args else kwargs.get("policy", kwargs.get("algorithm"))):
        raise TypeError(f"{type(self).__name__} cannot train a policy with tianshou 0.4's API. {_FIX}")
    original(self, *args, **kwargs)
