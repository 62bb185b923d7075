"""tianshou 0.4's networks: its order of arguments, and how a call in that order is made on a later release."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from typing import Any, Callable, Mapping

import torch
from tianshou.utils.net.discrete import NoisyLinear

from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.policies.generation import is_qlib_program

_HEAD = "preprocess_net action_shape hidden_sizes"
_WIDTH = "preprocess_net_output_dim"

ARGUMENTS = {
    "common.miniblock": "input_size output_size norm_layer activation linear_layer",
    "common.MLP": "input_dim output_dim hidden_sizes norm_layer activation device linear_layer flatten_input",
    "common.Net": "state_shape action_shape hidden_sizes norm_layer activation device softmax concat num_atoms "
    "dueling_param linear_layer",
    "common.Recurrent": "layer_num state_shape action_shape device hidden_layer_size",
    "common.BranchingNet": "state_shape num_branches action_per_branch common_hidden_sizes value_hidden_sizes "
    "action_hidden_sizes norm_layer activation device",
    "discrete.Actor": f"{_HEAD} softmax_output {_WIDTH} device",
    "discrete.Critic": f"preprocess_net hidden_sizes last_size {_WIDTH} device",
    "discrete.ImplicitQuantileNetwork": f"{_HEAD} num_cosines {_WIDTH} device",
    "discrete.FullQuantileFunction": f"{_HEAD} num_cosines {_WIDTH} device",
    "discrete.IntrinsicCuriosityModule": "feature_net feature_dim action_dim hidden_sizes device",
    "continuous.Actor": f"{_HEAD} max_action device {_WIDTH}",
    "continuous.Critic": f"preprocess_net hidden_sizes device {_WIDTH} linear_layer flatten_input",
    "continuous.ActorProb": f"{_HEAD} max_action device unbounded conditioned_sigma {_WIDTH}",
    "continuous.RecurrentActorProb": "layer_num state_shape action_shape hidden_layer_size max_action device "
    "unbounded conditioned_sigma",
    "continuous.RecurrentCritic": "layer_num state_shape action_shape device hidden_layer_size",
    "continuous.Perturbation": "preprocess_net max_action device phi",
    "continuous.VAE": "encoder decoder hidden_dim latent_dim max_action device",
}
"""By their place below ``tianshou.utils.net``."""

RENAMED = {
    "discrete.Actor": "DiscreteActor",
    "discrete.Critic": "DiscreteCritic",
    "continuous.Actor": "ContinuousActorDeterministic",
    "continuous.Critic": "ContinuousCritic",
    "continuous.ActorProb": "ContinuousActorProbabilistic",
}
"""With their names on 2.x."""


def _fits(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _is_misplaced(old_name: str, value: object) -> bool:
    """Whether a value means something under 0.4's name for its position, and nothing under the later name."""
    if old_name == "activation":
        # The release takes that call and ignores the activation, as it must in a native program.
        return is_qlib_program() and any(map(callable, value if isinstance(value, list) else [value]))
    return old_name == "device" and isinstance(value, (str, torch.device))


class OldCall:
    """Tells 0.4's calls of one constructor from the installed release's, and makes them.

    Args:
        path: Its key in `ARGUMENTS`.
        native: The installed release's constructor or function.
    """

    def __init__(self, path: str, native: Callable[..., object]) -> None:
        self._path = path
        self._order = ARGUMENTS[path].split()
        parameters = [each for each in inspect.signature(native).parameters.values() if each.name != "self"]
        self._new = inspect.Signature(parameters)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._old = inspect.Signature([inspect.Parameter(name, kind, default=None) for name in self._order])

    def is_old(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """True only of calls that the installed release refuses, or in which it would ignore an activation."""
        if not _fits(self._old, args, kwargs):
            return False
        if not _fits(self._new, args, kwargs):
            return True
        moved = {old: value for old, new, value in zip(self._order, self._new.parameters, args) if old != new}
        if any(_is_misplaced(*each) for each in moved.items()):
            return True
        if moved == {"activation": None} and is_qlib_program():
            warnings.warn(
                f"{self._path} takes its last positional None as norm_args, where tianshou 0.4 took it as activation. "
                "Pass activation= or norm_args= by name.",
                stacklevel=5,
            )
        if _WIDTH not in self._order:
            return False
        trunk = args[0] if args else kwargs["preprocess_net"]
        if _WIDTH in self._new.parameters:
            return is_qlib_program() and not hasattr(trunk, "output_dim")
        return not hasattr(trunk, "get_output_dim")

    def make(self, native: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        """Call `native` with 0.4's arguments."""
        given = dict(self._old.bind(*args, **kwargs).arguments)
        with contextlib.ExitStack() as stack:
            if _WIDTH in self._order and "preprocess_net" in given:
                trunk = given["preprocess_net"]
                width = getattr(trunk, "output_dim", given.pop(_WIDTH, None))
                if width is None:
                    raise TypeError(f"{type(trunk).__name__} has no output_dim: pass {_WIDTH}= to {self._path}.")
                # The release asks the trunk in one of these ways. In any other it would fail, having no width.
                stack.enter_context(shadowing(trunk, "output_dim", width))
                stack.enter_context(shadowing(trunk, "get_output_dim", lambda: width))
            if "device" not in self._new.parameters:
                given.pop("device", None)  # 2.x sends an input to wherever the weights are
            return native(**given)

    def build(
        self, native: Callable[..., None], network: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Initialise `network` with 0.4's arguments, through the installed release's ``__init__``."""
        self.make(lambda **given: native(network, **given), args, kwargs)
        self.keep_device(network, self._old.bind(*args, **kwargs).arguments)
        keep_noise_in_buffers(network)

    def keep_device(self, network: torch.nn.Module, arguments: Mapping[str, object]) -> None:
        """Give the network 0.4's attribute ``device``, which 2.x has dropped."""
        default = None if self._path == "common.MLP" else "cpu"
        vars(network).setdefault("device", arguments.get("device", default))


def keep_noise_in_buffers(network: torch.nn.Module) -> None:
    """2.x lists a NoisyLinear's noise among its parameters, where soft updates and optimizers would find it."""
    for layer in network.modules() if isinstance(network, torch.nn.Module) else ():
        if isinstance(layer, NoisyLinear):
            for name in ("eps_p", "eps_q"):
                if name in layer._parameters:
                    layer.register_buffer(name, layer._parameters.pop(name).data)


def sample_noise(model: torch.nn.Module) -> bool:
    """Draw new noise in each NoisyLinear of the model, and say whether it has any."""
    return bool([layer.sample() for layer in model.modules() if isinstance(layer, NoisyLinear)])
