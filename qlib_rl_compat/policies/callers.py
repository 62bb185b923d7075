"""On whose behalf a Batch or a buffer is used.

One class serves both generations of policy, and a policy makes batches of its own. So the call stack is asked.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING

import tianshou

from qlib_rl_compat import stack

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy

if stack.has("algorithms"):
    _POLICIES: tuple[type, ...] = tianshou.algorithm.Algorithm, tianshou.algorithm.algorithm_base.Policy
else:
    _POLICIES = (tianshou.policy.BasePolicy,)


def _policy_of(owner: object) -> BasePolicy | None:
    """The policy itself, or that of a vessel, a collector, a strategy or a trainer."""
    attributes = getattr(owner, "__dict__", {})
    of_vessel = getattr(attributes.get("vessel"), "__dict__", {}).get("policy")
    candidates = owner, attributes.get("policy"), attributes.get("_policy"), of_vessel
    return next((each for each in candidates if issubclass(type(each), _POLICIES)), None)


def running_policy() -> BasePolicy | None:
    """The policy of the innermost running method that belongs to one, or to an object that holds one."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            policy = _policy_of(frame.f_locals.get("self"))
            if policy is not None:
                return policy
        frame = frame.f_back
    return None


def caller() -> FrameType:
    """The frame that called a patched function."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("qlib_rl_compat.patches."):
        frame = frame.f_back
    return frame
