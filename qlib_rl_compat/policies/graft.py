"""tianshou 1.x: its policy classes also take 0.4's calls, and an instance made that way behaves as in 0.4."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.envs import spaces
from qlib_rl_compat.patching import replace, require
from qlib_rl_compat.policies import classic, engine
from qlib_rl_compat.policies.acting import is_classic


def _is_old_call(policy: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """True only for calls that 1.x itself refuses, so no valid native call changes."""
    nearest = next(cls for cls in type(policy).__mro__ if cls.__module__.startswith("tianshou."))
    space = kwargs.get("action_space")
    return nearest.__name__ in classic.BUNDLES and (bool(args) or space is None or spaces.family(space) == "gym")


def _graft(cls: type, name: str, old: Callable[..., Any]) -> None:
    new = getattr(cls, name)

    @replace(cls, name)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        wants_old = _is_old_call(self, args, kwargs) if name == "__init__" else is_classic(self)
        return (old if wants_old else new)(self, *args, **kwargs)


def accept_old_calls(tianshou: ModuleType) -> None:
    grafts = [
        (require(tianshou, f"policy.{class_name}"), name, method)
        for class_name, bundle in classic.BUNDLES.items()
        for name, method in vars(bundle).items()
        if inspect.isfunction(method) and require(tianshou, f"policy.{class_name}.{name}")
    ]
    for graft in grafts:
        _graft(*graft)
    _let_action_type_be_set(tianshou.policy.BasePolicy)
    engine.keep_loss_sequences()


def _let_action_type_be_set(base: Any) -> None:
    native = vars(base).get("action_type")
    if not isinstance(native, property):
        return

    @native.setter
    def action_type(self: Any, value: str) -> None:
        if is_classic(self):
            self._action_type = value
        else:
            native.__set__(self, value)  # raises, as it always has

    base.action_type = action_type
