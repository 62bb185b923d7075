"""Which generation of tianshou a call speaks, from facts that are recorded as they happen.

A process that imports ``qlib.rl`` speaks 0.4 until it builds a policy in the installed release's own way.
From then on it speaks 0.4 only while a 0.4-style policy, or its collector or trainer, is running.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Callable, Iterator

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
_is_running: ContextVar[bool] = ContextVar("is_running", default=False)


def is_qlib_program() -> bool:
    """Whether this process has imported ``qlib.rl``."""
    return "qlib.rl" in sys.modules


def means_04() -> bool:
    """Whether a call that both generations accept has 0.4's meaning now."""
    return (is_old_by_default and is_qlib_program()) or _is_running.get()


class Classic:
    """A base of the policy classes that this package supplies on 2.x."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        record_runs(cls)


def has_04_state(policy: BasePolicy) -> bool:
    """Whether one of tianshou's policies was built by 0.4's constructors, here or in the process that pickled it."""
    state = vars(policy)
    if stack.has("algorithms"):
        return isinstance(policy, Classic)
    if stack.has("training_step_flag"):  # these releases' own constructors store _action_type instead
        return "action_type" in state or "_old_style" in state  # the latter in pickles of qlib-rl-compat 0.1
    is_refused_by_1 = spaces.family(state.get("action_space")) != "gymnasium" or state.get("action_bound_method") == ""
    return "action_type" in state and (is_refused_by_1 or "_gamma" in state)


def is_classic(policy: object) -> bool:
    """Whether a policy has 0.4's API. A wrapper, such as ``torch.compile``'s, has that of the policy in it."""
    if not stack.has("keyword_policies"):
        return is_qlib_program()
    if isinstance(policy, _POLICIES):
        return has_04_state(policy)
    forwarded_to = getattr(getattr(policy, "map_action", None), "__self__", None)
    parts = itertools.chain([forwarded_to], getattr(policy, "modules", tuple)())
    inner = next((part for part in parts if isinstance(part, _POLICIES)), None)
    return means_04() if inner is None else has_04_state(inner)


@contextlib.contextmanager
def running(policy: object) -> Iterator[None]:
    """Around work that is done for this policy."""
    token = _is_running.set(_is_running.get() or is_classic(policy))
    try:
        yield
    finally:
        _is_running.reset(token)


def record_runs(cls: type) -> None:
    """Have each method that a policy class defines run within `running`."""
    for name, member in list(vars(cls).items()):
        # Special methods may run before the instance has its state, as in unpickling.
        if inspect.isfunction(member) and not name.endswith("__") and not _is_recorded(member):
            setattr(cls, name, recorded(member))


def stop_recording(cls: type) -> None:
    """The reverse of `record_runs`."""
    for name, member in list(vars(cls).items()):
        if _is_recorded(member):
            setattr(cls, name, vars(member)["__wrapped__"])


def _is_recorded(member: object) -> bool:
    return inspect.isfunction(member) and member.__globals__ is globals()


def recorded(method: Callable[..., object]) -> Callable[..., object]:
    """A policy's method, run within `running`."""

    @functools.wraps(method)
    def run(*args: object, **kwargs: object) -> object:
        if means_04() or not args:
            return method(*args, **kwargs)
        with running(args[0]):
            return method(*args, **kwargs)

    return run
