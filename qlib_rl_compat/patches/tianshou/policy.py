"""tianshou 0.4.10's policy API: a few details up to 0.5.1, added to the classes on 1.x, and supplied whole on 2.x."""

from __future__ import annotations

import functools
import importlib
import inspect
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
import tianshou
from tianshou.data import Batch, ReplayBuffer

from qlib_rl_compat import stack
from qlib_rl_compat.envs import spaces
from qlib_rl_compat.patches._changes import applied, assign, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.patches.tianshou.data import collector
from qlib_rl_compat.policies import acting, classic, native_losses
from qlib_rl_compat.policies.view import EpsilonIfZero, View

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy


def clip_loss_grad() -> None:
    def init(
        original: Callable[..., None], self: BasePolicy, *args: object, clip_loss_grad: bool = False, **kwargs: object
    ) -> None:
        if clip_loss_grad or any(args[7:]):
            raise ValueError(
                f"clip_loss_grad=True needs {stack.first_release('huber_loss')} or later. "
                "Upgrade tianshou, or leave it False."
            )
        original(self, *args[:7], **kwargs)
        self._clip_loss_grad = False

    wrap(tianshou.policy.DQNPolicy, "__init__", init)


def action_spaces() -> None:
    def init(original: Callable[..., None], self: BasePolicy, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        self.action_type = acting.action_type(self.action_space)

    def map_action(original: Callable[..., acting.Actions], self: BasePolicy, act: acting.Actions) -> acting.Actions:
        return acting.map_box_action(original, self, act)

    wrap(tianshou.policy.BasePolicy, "__init__", init)
    wrap(tianshou.policy.BasePolicy, "map_action", map_action)
    wrap(tianshou.policy.BasePolicy, "map_action_inverse", map_action)


def optional_info() -> None:
    def forward(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, *args: object, **kwargs: object
    ) -> Batch:
        return original(self, batch if "info" in batch else Batch(batch, info={}), *args, **kwargs)

    def sample(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, *args: object, **kwargs: object
    ) -> Batch:
        acting.check_action_type(self)
        actor = self.actor
        if stack.has("actor_takes_info") and not acting.takes_info(actor):
            self = View(self, {}, actor=lambda obs, state, info: actor(obs, state=state))
        return forward(original, self, batch, *args, **kwargs)

    wrap(tianshou.policy.PGPolicy, "forward", sample)
    for name in ("DQNPolicy", "DDPGPolicy", "SACPolicy"):
        wrap(require(tianshou.policy, name), "forward", forward)
    wrap(tianshou.policy.DiscreteSACPolicy, "forward", _discrete_sac_forward)


def greedy_discrete_sac() -> None:
    collector.wrap_init()
    wrap(tianshou.policy.DiscreteSACPolicy, "forward", _discrete_sac_forward)


def _discrete_sac_forward(
    original: Callable[..., Batch], self: BasePolicy, batch: Batch, *args: Any, **kwargs: Any
) -> Batch:
    is_for_qlib = "info" not in batch or ("greedy_discrete_sac" in applied and self in collector.used_with_qlib)
    return (acting.sample_or_best_logit if is_for_qlib else original)(self, batch, *args, **kwargs)


def ppo_numbers() -> None:
    """Only for policies that have collected from Qlib's environments: a native 0.5 program keeps its own numbers."""

    def process_fn(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> Batch:
        return (acting.prepare_for_ppo if self in collector.used_with_qlib else original)(self, batch, buffer, indices)

    def learn(original: Callable[..., object], self: BasePolicy, *args: object, **kwargs: object) -> object:
        if self in collector.used_with_qlib:
            self = View(self, {}, _eps=EpsilonIfZero(self._eps))
        return original(self, *args, **kwargs)

    collector.wrap_init()
    wrap(tianshou.policy.PPOPolicy, "process_fn", process_fn)
    wrap(tianshou.policy.PPOPolicy, "learn", learn)


def old_policy_calls() -> None:
    """1.x's classes also take 0.4's calls, and an instance that was made that way behaves as in 0.4."""
    from qlib_rl_compat.policies import off_policy

    native_losses.remember()
    bundles = {name: dict(vars(bundle)) for name, bundle in classic.BUNDLES.items()}
    bundles.update({row.name: off_policy.bundle(row) for row in off_policy.TABLE})
    for class_name, bundle in bundles.items():
        for name, method in bundle.items():
            if inspect.isfunction(method):
                wrap(require(tianshou.policy, class_name), name, _old_or_new(method, tuple(bundles)))
    native = vars(tianshou.policy.BasePolicy).get("action_type")
    if isinstance(native, property):
        assign(tianshou.policy.BasePolicy, "action_type", native.setter(functools.partial(_set_action_type, native)))
    _keep_loss_sequences()


def policy_package() -> None:
    """``tianshou.policy`` as an attribute. The start-up hook's last finder supplies the module itself."""
    require(tianshou, "algorithm.Algorithm.Optimizer")

    def get_attribute(name: str) -> ModuleType:
        if name != "policy":
            raise AttributeError(f"module 'tianshou' has no attribute {name!r}")
        return importlib.import_module("tianshou.policy")

    assign(tianshou, "__getattr__", get_attribute)
    _keep_loss_sequences()


def _is_old_call(native: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """True only for calls that 1.x itself refuses, so no valid native call changes."""
    space = kwargs.get("action_space")
    has_old_name = not set(kwargs) <= set(inspect.signature(native).parameters)
    return bool(args) or space is None or spaces.family(space) == "gym" or has_old_name


def _old_or_new(old: Callable[..., object], class_names: tuple[str, ...]) -> Callable[..., object]:
    def method(new: Callable[..., object], self: BasePolicy, *args: object, **kwargs: object) -> object:
        if old.__name__ == "__init__":
            nearest = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("tianshou."))
            wants_old = nearest.__name__ in class_names and _is_old_call(new, args, kwargs)
        else:
            wants_old = acting.is_classic(self)
        return (old if wants_old else new)(self, *args, **kwargs)

    return method


def _set_action_type(native: property, self: BasePolicy, value: str) -> None:
    if acting.is_classic(self):
        self._action_type = value
    else:
        native.__set__(self, value)  # raises, as it always has


def _keep_loss_sequences() -> None:
    summary = tianshou.data.SequenceSummaryStats
    summarise = summary.from_sequence.__func__

    def from_sequence(cls: type, sequence: Sequence[float]) -> Any:
        return list(sequence) if native_losses.wants_sequences.get() else summarise(cls, sequence)

    assign(summary, "from_sequence", classmethod(from_sequence))
