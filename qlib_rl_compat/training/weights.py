"""Weights from any stack's file into any stack's policy."""

from __future__ import annotations

import collections
import contextlib
import copy
import re
from pathlib import Path
from typing import Any, Iterator, Mapping

import torch

from qlib_rl_compat.training import checkpoint_files

_OPTIMIZERS = "_optimizers"


class _Weights(collections.OrderedDict):  # type: ignore[type-arg]
    """A state dict that remembers its file, for the error message. It pickles as a plain one."""

    source: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        metadata = {key: value for key, value in vars(self).items() if key == "_metadata"}
        return collections.OrderedDict, (), metadata or None, None, iter(self.items())


def _common_name(key: str) -> str:
    """A weight's name without what differs between releases.

    0.4 and 1.x list actor and critic twice. A 2.x Algorithm nests the actor, and wraps the target network.
    """
    return re.sub(r"^(_actor_critic|policy)\.", "", key).replace("_old.module.", "_old.")


def translate(weights: Mapping[str, Any], policy: torch.nn.Module) -> Mapping[str, Any]:
    """A copy of `weights` under the names that `policy` has for them. Names that it lacks stay, to be reported."""
    wanted = policy.state_dict()
    if set(wanted) == set(weights) and _OPTIMIZERS not in wanted:
        return copy.copy(weights)
    by_name = {_common_name(key): value for key, value in weights.items()}
    known = {_OPTIMIZERS, *map(_common_name, wanted)}
    translated = collections.OrderedDict((key, part) for key, part in weights.items() if _common_name(key) not in known)
    for key in wanted:
        if _common_name(key) in by_name:
            translated[key] = weights.get(key, by_name[_common_name(key)])
    if _OPTIMIZERS in wanted:  # A 2.x Algorithm would take its learning rate from the file.
        translated[_OPTIMIZERS] = wanted[_OPTIMIZERS]
    return translated


@contextlib.contextmanager
def restoring_on_error(source: Path | None, policy: torch.nn.Module) -> Iterator[None]:
    """Around a load: if the weights do not fit, leave the policy as it was and name the file."""
    before = copy.deepcopy(policy.state_dict())
    try:
        yield
    except (RuntimeError, ValueError) as error:
        policy.load_state_dict(before)
        raise RuntimeError(
            f"The weights{f' in {source}' if source else ''} do not fit this {type(policy).__name__}: they are for "
            f"another network. Build the policy as it was built for that run.\n{error}"
        ) from error


def weights_in(saved: object, source: Path | None) -> Mapping[str, Any]:
    """The policy's weights in what was read from `source`."""
    weights = saved["vessel"].get("policy") if isinstance(saved, Mapping) and "vessel" in saved else saved
    if not isinstance(weights, Mapping) or not all(isinstance(key, str) for key in weights):
        raise RuntimeError(
            f"{source} holds no weights. Save them with Checkpoint, or torch.save(policy.state_dict(), ...)."
        )
    return weights


def read(ckpt_path: Path) -> Mapping[str, Any]:
    """The weights in a checkpoint or in a file of bare weights."""
    found = weights_in(checkpoint_files.load(ckpt_path), ckpt_path)
    weights = _Weights(found)
    vars(weights).update(getattr(found, "__dict__", {}), source=ckpt_path)
    return weights
