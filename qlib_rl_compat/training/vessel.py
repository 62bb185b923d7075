"""What Qlib's TrainingVessel accepts, and how little its collector has to carry."""

from __future__ import annotations

import contextlib
from types import ModuleType
from typing import Any, Callable

from qlib_rl_compat.envs.fleet import fleet_of
from qlib_rl_compat.patching import require, shadowing, wrap
from qlib_rl_compat.policies.collector import as_vector_env

_STAGES = ("train", "validate", "test")


def accept_single_env(module: ModuleType) -> None:
    for name in _STAGES:
        require(module, f"TrainingVessel.{name}", "self", "vector_env")
    for name in _STAGES:

        @wrap(module.TrainingVessel, name)
        def stage(original: Callable[..., Any], self: Any, vector_env: Any) -> Any:
            return original(self, as_vector_env(vector_env))


def travel_light(module: ModuleType) -> None:
    """The collector turns every observation and every log into a Batch, one dict at a time and more than once."""
    for name in _STAGES:
        require(module, f"TrainingVessel.{name}", "self", "vector_env")
    for name in _STAGES:

        @wrap(module.TrainingVessel, name)
        def stage(original: Callable[..., Any], self: Any, vector_env: Any) -> Any:
            fleet = fleet_of(vector_env)
            with contextlib.ExitStack() as changes:
                if fleet is not None and type(vector_env).__module__.startswith("qlib."):
                    changes.enter_context(shadowing(fleet, "batches_observations", True))
                    changes.enter_context(shadowing(fleet, "drops_infos", _never_reads_infos(self.policy)))
                return original(self, vector_env)


def _never_reads_infos(policy: Any) -> bool:
    """True of Qlib's own policies, unless the user has replaced a part. The log writers get the infos regardless."""
    parts = [policy, *(getattr(policy, name) for name in ("actor", "model") if hasattr(policy, name))]
    return all(
        type(part).__module__ == "qlib.rl.order_execution.policy"
        and not part._forward_hooks
        and not part._forward_pre_hooks
        and not any(callable(getattr(type(part), name, None)) for name in vars(part))
        for part in parts
    )
