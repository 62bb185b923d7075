"""tianshou 0.4.10's policy API: a few details up to 0.5.1, added to the classes on 1.x, and supplied whole on 2.x."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, Sequence

import numpy as np
import tianshou
from tianshou.data import Batch, ReplayBuffer

from qlib_rl_compat import stack
from qlib_rl_compat.envs import spaces
from qlib_rl_compat.patches._changes import assign, record, wrap
from qlib_rl_compat.patches._upstream import require
from qlib_rl_compat.policies import acting, basic, generation, native_losses, old_modules
from qlib_rl_compat.policies.generation import is_qlib_program
from qlib_rl_compat.policies.native_losses import AttributeProxy, EpsilonIfZero, NarrowEpsilon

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
    passes_info = stack.has("actor_takes_info")

    def forward(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, *args: object, **kwargs: object
    ) -> Batch:
        return original(self, batch if "info" in batch else Batch(batch, info={}), *args, **kwargs)

    def sample(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, state: acting.State = None, **kwargs: object
    ) -> Batch:
        if passes_info and not acting.takes_info(self.actor):
            return acting.sample_or_best(self, batch, state)
        acting.check_action_type(self)
        return forward(original, self, batch, state, **kwargs)

    wrap(tianshou.policy.PGPolicy, "forward", sample)
    for name in ("DQNPolicy", "DDPGPolicy", "SACPolicy"):
        wrap(require(tianshou.policy, name), "forward", forward)
    wrap(tianshou.policy.DiscreteSACPolicy, "forward", _discrete_sac_forward)


def _discrete_sac_forward(
    original: Callable[..., Batch], self: BasePolicy, batch: Batch, *args: Any, **kwargs: Any
) -> Batch:
    """0.4.10's pass, where the release would fail without ``info`` or would not act greedily."""
    is_old_call = "info" not in batch or not stack.has("greedy_discrete_sac")
    return (acting.sample_or_best_logit if is_old_call else original)(self, batch, *args, **kwargs)


def ppo_numbers() -> None:
    def process_fn(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> Batch:
        return acting.prepare_for_ppo(self, batch, buffer, indices)

    def learn(original: Callable[..., object], self: BasePolicy, *args: object, **kwargs: object) -> object:
        return original(AttributeProxy(self, {}, _eps=EpsilonIfZero(self._eps)), *args, **kwargs)

    wrap(tianshou.policy.PPOPolicy, "process_fn", process_fn)
    wrap(tianshou.policy.PPOPolicy, "learn", learn)


def rescaled_values() -> None:
    def compute_returns(
        original: Callable[..., Batch], self: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray
    ) -> Batch:
        return original(AttributeProxy(self, {}, _eps=NarrowEpsilon(self._eps)), batch, buffer, indices)

    wrap(tianshou.policy.A2CPolicy, "_compute_returns", compute_returns)


def old_by_default() -> None:
    """A Qlib program's calls have 0.4's meaning, until a native policy is built or unpickled."""

    def build(original: Callable[..., None], self: BasePolicy, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        _note_generation(self)

    base = require(tianshou, "algorithm.algorithm_base.Policy" if stack.has("algorithms") else "policy.BasePolicy")
    wrap(base, "__setstate__", build)
    if stack.has("algorithms"):  # 1.x's constructors have the wrapper of old_policy_calls, which notes it too
        wrap(base, "__init__", build)
    generation.is_old_by_default = True
    record("tianshou: the meaning of a call", functools.partial(setattr, generation, "is_old_by_default", False))


def _note_generation(policy: BasePolicy) -> None:
    """Record what a policy that has just been built or unpickled shows of the program."""
    if not generation.has_04_state(policy):
        generation.is_old_by_default = False
        return
    generation.become_qlib_program()
    for cls in type(policy).__mro__:  # it may have been defined before Qlib was imported
        if issubclass(cls, tianshou.policy.BasePolicy) and not cls.__module__.startswith("tianshou."):
            generation.wrap_methods(cls)


def old_policy_calls() -> None:
    """1.x's classes also take 0.4's calls, and an instance that was made that way behaves as in 0.4."""
    from qlib_rl_compat.policies import off_policy

    native_losses.look_up_early()
    templates = {template.__name__: template for template in (*basic.TEMPLATES, *off_policy.TEMPLATES)}
    for class_name, template in templates.items():
        cls = basic.policy_class_of[template] = require(tianshou.policy, class_name)
        for name, method in vars(template).items():
            if name == "__init__":
                wrap(cls, name, _old_or_new_constructor(method, tuple(templates)))
            elif inspect.isfunction(method) and not name.startswith("__"):
                wrap(cls, name, _old_or_new(method))
    base = tianshou.policy.BasePolicy
    assign(base, "__init_subclass__", classmethod(_init_subclass))
    _wrap_subclasses(base)
    if isinstance(vars(base).get("action_type"), property):
        assign(base, "action_type", _settable(base.action_type))
    _keep_loss_sequences()


def policy_package() -> None:
    """``tianshou.policy`` as an attribute. The start-up hook's last finder supplies the module itself."""
    require(tianshou, "algorithm.Algorithm.Optimizer")

    def get_attribute(name: str) -> ModuleType:
        if name != "policy":
            raise AttributeError(f"module 'tianshou' has no attribute {name!r}")
        return importlib.import_module("tianshou.policy")

    assign(tianshou, "__getattr__", get_attribute)
    assign(tianshou.utils, "MultipleLRSchedulers", old_modules.MultipleLRSchedulers)
    for old, new in {**old_modules.MOVED, "tianshou.utils.lr_scheduler": old_modules.__name__}.items():
        package, _, name = old.rpartition(".")
        sys.modules[old] = importlib.import_module(new)
        assign(sys.modules[package], name, sys.modules[old])
        record(f"sys.modules[{old!r}]", functools.partial(sys.modules.pop, old))
    _wrap_subclasses(generation.OldPolicyBase)
    _keep_loss_sequences()


def _is_old_call(native: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """True only for calls that 1.x itself refuses, so no valid native call changes."""
    space = kwargs.get("action_space")
    parameters = inspect.signature(native).parameters
    if args or space is None or spaces.family(space) == "gym" or not set(kwargs) <= set(parameters):
        return True
    # A native program may make these mistakes too, and must get tianshou's error.
    scales = kwargs.get("action_scaling", "action_scaling" in parameters and parameters["action_scaling"].default)
    is_refused = (scales is True and spaces.kind(space) != "Box") or kwargs.get("action_bound_method") == ""
    return is_refused and is_qlib_program()


def _old_or_new_constructor(old: Callable[..., None], class_names: tuple[str, ...]) -> Callable[..., None]:
    """A wrapper of 1.x's ``__init__`` that runs `old` in its place for a call in 0.4's style."""

    def init(new: Callable[..., None], self: BasePolicy, *args: object, **kwargs: object) -> None:
        nearest = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("tianshou."))
        if nearest.__name__ in class_names and _is_old_call(new, args, kwargs):
            vars(self)["action_type"] = ""  # already now, for the parents' constructors
        (old if generation.has_04_state(self) else new)(self, *args, **kwargs)
        _note_generation(self)

    return init


def _old_or_new(old: Callable[..., object]) -> Callable[..., object]:
    """A wrapper of one of 1.x's methods that runs `old` in its place on a 0.4-style policy."""

    def method(new: Callable[..., object], self: BasePolicy, *args: object, **kwargs: object) -> object:
        if not generation.has_04_state(self):
            return new(self, *args, **kwargs)
        with generation.speaking(True):
            return old(self, *args, **kwargs)

    return method


def _wrap_subclasses(base: type) -> None:
    """Apply `wrap_methods` to existing subclasses, as after a late ``install()``. An undo reaches later ones too."""

    def undo() -> None:
        for cls in _subclasses_outside_tianshou(base):
            generation.unwrap_methods(cls)

    record("tianshou: the methods of policies' subclasses", undo)
    if is_qlib_program():
        for cls in _subclasses_outside_tianshou(base):
            generation.wrap_methods(cls)


def _subclasses_outside_tianshou(base: type) -> set[type]:
    children: list[type] = base.__subclasses__()
    outside = {cls for cls in children if not cls.__module__.startswith("tianshou.")}
    return outside.union(*map(_subclasses_outside_tianshou, children))


def _init_subclass(cls: type, /, **options: object) -> None:
    super(tianshou.policy.BasePolicy, cls).__init_subclass__(**options)
    if is_qlib_program():
        generation.wrap_methods(cls)


def _settable(native: property) -> property:
    """``action_type``, which is a plain attribute of a 0.4-style policy."""

    def read(self: BasePolicy) -> object:
        return vars(self)["action_type"] if "action_type" in vars(self) else native.__get__(self)

    def write(self: BasePolicy, value: str) -> None:
        if not generation.has_04_state(self):
            native.__set__(self, value)  # raises
        vars(self)["action_type"] = value

    return property(read, write)


def _keep_loss_sequences() -> None:
    """Let an update report each minibatch's loss, as 0.4 does, where the release would summarise them."""
    summary = tianshou.data.SequenceSummaryStats
    summarise = summary.from_sequence.__func__

    def from_sequence(cls: type, sequence: Sequence[float]) -> Any:
        return list(sequence) if native_losses.wants_sequences.get() else summarise(cls, sequence)

    assign(summary, "from_sequence", classmethod(from_sequence))
