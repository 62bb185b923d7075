"""``tianshou.utils.net`` takes 0.4's names and arguments as well as its own."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable

import torch
from tianshou.utils.net import common, continuous, discrete

from qlib_rl_compat import stack
from qlib_rl_compat.patches._changes import assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.patches.tianshou._meaning import keep_old_name
from qlib_rl_compat.policies import networks
from qlib_rl_compat.policies.generation import means_04
from qlib_rl_compat.policies.networks import OldCall


def old_networks() -> None:
    for path in networks.ARGUMENTS:
        module_name, name = path.split(".")
        module = importlib.import_module(f"tianshou.utils.net.{module_name}")
        if stack.has("algorithms") and path in networks.RENAMED:
            assign(module, name, _under_old_name(path))
        elif isinstance(require(module, name), type):
            wrap(getattr(module, name), "__init__", _constructor(OldCall(path, getattr(module, name).__init__)))
        else:
            wrap(module, name, _function(OldCall(path, getattr(module, name))))
    if stack.has("public_max_action"):
        for actor in (continuous.Actor, continuous.ActorProb, continuous.RecurrentActorProb):
            keep_old_name(actor, "_max", "max_action")
    if not hasattr(discrete, "sample_noise"):
        assign(discrete, "sample_noise", networks.sample_noise)


def _constructor(call: OldCall) -> Callable[..., None]:
    def init(original: Callable[..., None], self: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        if call.is_old(args, kwargs):
            call.build(original, self, args, kwargs)
            return
        original(self, *args, **kwargs)
        if means_04():
            call.keep_device(self, kwargs)

    return init


def _function(call: OldCall) -> Callable[..., object]:
    def function(original: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        return call.make(original, args, kwargs) if call.is_old(args, kwargs) else original(*args, **kwargs)

    return function


@functools.lru_cache(maxsize=None)
def _under_old_name(path: str) -> type:
    """A subclass of 2.x's class that takes 0.4's arguments."""
    module_name, name = path.split(".")
    module = importlib.import_module(f"tianshou.utils.net.{module_name}")
    native = require(module, networks.RENAMED[path])
    call = OldCall(path, native.__init__)
    # 2.x has its abstract actor under this name there, as an import. So the class also stands in for that one.
    doubles = path == "continuous.Actor"

    def init(self: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        if doubles and len(args) + len(kwargs) == 1:
            common.Actor.__init__(self, *args, **kwargs)
        else:
            call.build(native.__init__, self, args, kwargs)

    def is_subclass(asked: type, other: type) -> object:
        return (asked is cls and common.Actor in other.__mro__) or NotImplemented

    members = {"__init__": init, "__module__": module.__name__, "__doc__": native.__doc__}
    if doubles:
        members.update(__subclasshook__=classmethod(is_subclass), __class_getitem__=common.Actor.__class_getitem__)
    cls = type(name, (native,), members)
    return cls
