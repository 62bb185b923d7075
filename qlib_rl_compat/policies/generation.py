"""Which generation of tianshou a call speaks, from facts that are recorded as they happen.

A process that imports a part of Qlib that uses tianshou speaks 0.4, until it builds a policy in the installed release's
own way. From then on it speaks 0.4 only while a 0.4-style policy, or its collector or trainer, is running.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import itertools
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Callable, ContextManager, Iterator

import tianshou

from qlib_rl_compat import stack
from qlib_rl_compat.envs import spaces

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

if stack.has("algorithms"):
    _POLICIES: tuple[type, ...] = tianshou.algorithm.Algorithm, tianshou.algorithm.algorithm_base.Policy
else:
    _POLICIES = (tianshou.policy.BasePolicy,)

is_old_by_default = not stack.has("keyword_policies")
"""From 1.0 on: set by the row ``old_by_default``, and cleared when a native policy is built."""
_speaks_04: ContextVar[bool | None] = ContextVar("speaks_04", default=None)
"""Outranks the process's default, unless it is None."""
_QLIB_RL = "qlib.rl.utils"
"""Qlib's trainer and its order execution both import it. A plain backtest, which imports ``qlib.rl``, does not."""


def is_qlib_program() -> bool:
    """Whether this process has imported a part of Qlib that uses tianshou."""
    return _QLIB_RL in sys.modules


def become_qlib_program() -> None:
    """Import that part now, which applies the patches that have waited for it."""
    if not is_qlib_program():
        importlib.import_module(_QLIB_RL)


def means_04() -> bool:
    """Whether a call that both generations accept has 0.4's meaning now."""
    speaks_04 = _speaks_04.get()
    if speaks_04 is not None:
        return speaks_04
    return is_old_by_default and _QLIB_RL in sys.modules


@contextlib.contextmanager
def speaking(is_04: bool) -> Iterator[None]:
    """Give the block's calls one generation's meaning, whatever this process has imported or built.

    Args:
        is_04: For a worker, what `means_04` gave in the process that sent it the command.
    """
    if is_04:
        become_qlib_program()
    token = _speaks_04.set(is_04)
    try:
        yield
    finally:
        _speaks_04.reset(token)


class WorkerMessage:
    """A message for a worker process, which speaks as the sender does from the moment that it unpickles it.

    The worker gets the plain message, so its loop need not know of this class.
    """

    def __init__(self, message: object) -> None:
        self._message = message
        self._is_04 = means_04()

    def __reduce__(self) -> tuple[Callable[[object, bool], object], tuple[object, bool]]:
        return _receive, (self._message, self._is_04)


def _receive(message: object, is_04: bool) -> object:
    if is_04:
        become_qlib_program()
    _speaks_04.set(is_04)
    return message


class OldPolicyBase:
    """A base of the policy classes that this package supplies on 2.x."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        wrap_methods(cls)


def has_04_state(policy: BasePolicy) -> bool:
    """Whether one of tianshou's policies was built by 0.4's constructors, here or in the process that pickled it."""
    state = vars(policy)
    if stack.has("algorithms"):
        return isinstance(policy, OldPolicyBase)
    if stack.has("training_step_flag"):  # these releases' own constructors store _action_type instead
        return "action_type" in state
    # 1.0 stores action_type too, so there it takes an argument that 1.0 refuses, or one of 0.4's private names.
    is_refused_by_1 = spaces.family(state.get("action_space")) != "gymnasium" or state.get("action_bound_method") == ""
    has_old_names = "_gamma" in state and "gamma" not in state and is_qlib_program()
    return "action_type" in state and (is_refused_by_1 or has_old_names)


def has_04_api(policy: object) -> bool:
    """Whether a policy has 0.4's API. A wrapper, such as ``torch.compile``'s, has that of the policy in it."""
    if not stack.has("keyword_policies"):
        return is_qlib_program()
    if isinstance(policy, _POLICIES):
        return has_04_state(policy)
    forwarded_to = getattr(getattr(policy, "map_action", None), "__self__", None)
    parts = itertools.chain([forwarded_to], getattr(policy, "modules", tuple)())
    inner = next((part for part in parts if isinstance(part, _POLICIES)), None)
    return means_04() if inner is None else has_04_state(inner)


def running(policy: object) -> ContextManager[None]:
    """Around work that is done for this policy, which has 0.4's meaning if the policy has 0.4's API."""
    return speaking(True) if has_04_api(policy) else contextlib.nullcontext()


def wrap_methods(cls: type) -> None:
    """Have each method that a policy class defines run within `running`, so that it speaks 0.4 if its policy does."""
    for name, member in list(vars(cls).items()):
        # Special methods may run before the instance has its state, as in unpickling.
        if inspect.isfunction(member) and not name.endswith("__") and not _is_wrapped(member):
            setattr(cls, name, _within_running(member))


def unwrap_methods(cls: type) -> None:
    """The reverse of `wrap_methods`."""
    for name, member in list(vars(cls).items()):
        if _is_wrapped(member):
            setattr(cls, name, vars(member)["__wrapped__"])


def _is_wrapped(member: object) -> bool:
    return inspect.isfunction(member) and member.__globals__ is globals()


def _within_running(method: Callable[..., object]) -> Callable[..., object]:
    """A policy's method, run within `running`."""

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> object:
        if means_04() or not args:
            return method(*args, **kwargs)
        with running(args[0]):
            return method(*args, **kwargs)

    return run
