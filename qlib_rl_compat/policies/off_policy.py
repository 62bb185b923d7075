"""tianshou 0.4's DDPG, TD3, SAC, discrete SAC, C51, QR-DQN and Rainbow, as bundles of methods made from one table.

Targets and losses are the installed release's own code, run on a `View` that translates the attributes' names.
"""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import warnings
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.exploration import BaseNoise, GaussianNoise

from qlib_rl_compat import stack
from qlib_rl_compat.policies import acting, classic, native_losses, networks
from qlib_rl_compat.policies.acting import Actions, State
from qlib_rl_compat.policies.classic import check
from qlib_rl_compat.policies.view import View

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy


class Row(NamedTuple):
    name: str
    parent: str
    module: str
    """Below ``modelfree``, on every release."""
    successor: str
    """The Algorithm in that module on 2.x."""
    options: str
    """The arguments that follow the networks and their optimizers, in 0.4's order."""
    trained: str = "model"
    """The networks, each of which comes with an optimizer."""
    followed: str = ""
    """Those that have a softly updated copy."""
    defaults: dict[str, object] = {}
    """Where they differ from `_DEFAULTS`."""


_STEPS = "reward_normalization estimation_step"
_Q_STEPS = "estimation_step target_update_freq reward_normalization"
_TWINS = "actor critic1 critic2"

# fmt: off
TABLE = (
    Row("DDPGPolicy", "BasePolicy", "ddpg", "DDPG",
        f"tau gamma exploration_noise {_STEPS} action_scaling action_bound_method", "actor critic", "actor critic"),
    Row("TD3Policy", "DDPGPolicy", "td3", "TD3",
        f"tau gamma exploration_noise policy_noise update_actor_freq noise_clip {_STEPS}", _TWINS, _TWINS),
    Row("SACPolicy", "DDPGPolicy", "sac", "SAC",
        f"tau gamma alpha {_STEPS} exploration_noise deterministic_eval", _TWINS, "critic1 critic2",
        {"exploration_noise": None}),
    Row("DiscreteSACPolicy", "SACPolicy", "discrete_sac", "DiscreteSAC",
        f"tau gamma alpha {_STEPS}", _TWINS, "critic1 critic2",
        {"exploration_noise": None, "deterministic_eval": True, "action_scaling": False, "action_bound_method": ""}),
    Row("C51Policy", "DQNPolicy", "c51", "C51", f"discount_factor num_atoms v_min v_max {_Q_STEPS}"),
    Row("RainbowPolicy", "C51Policy", "rainbow", "RainbowDQN", f"discount_factor num_atoms v_min v_max {_Q_STEPS}"),
    Row("QRDQNPolicy", "DQNPolicy", "qrdqn", "QRDQN", f"discount_factor num_quantiles {_Q_STEPS}"),
)
_DEFAULTS = {
    "tau": 0.005, "gamma": 0.99, "discount_factor": 0.99, "reward_normalization": False, "estimation_step": 1,
    "exploration_noise": GaussianNoise(sigma=0.1), "action_scaling": True, "action_bound_method": "clip",
    "policy_noise": 0.2, "update_actor_freq": 2, "noise_clip": 0.5, "alpha": 0.2, "deterministic_eval": True,
    "num_atoms": 51, "v_min": -10.0, "v_max": 10.0, "num_quantiles": 200, "target_update_freq": 0,
}
_ATTRIBUTES = {
    "tau": "tau", "gamma": "_gamma", "reward_normalization": "_rew_norm", "estimation_step": "_n_step",
    "exploration_noise": "_noise", "policy_noise": "_policy_noise", "update_actor_freq": "_freq",
    "noise_clip": "_noise_clip", "alpha": "_alpha", "deterministic_eval": "_deterministic_eval",
    "target_entropy": "_target_entropy", "log_alpha": "_log_alpha", "alpha_optim": "_alpha_optim",
    "is_auto_alpha": "_is_auto_alpha", "num_atoms": "_num_atoms", "v_min": "_v_min", "v_max": "_v_max",
    "num_quantiles": "_num_quantiles",
}
"""The name of an argument, or of an attribute on later releases, with the attribute that 0.4 keeps it in."""
# fmt: on
_FIRST_TWIN = {f"critic{suffix}": f"critic1{suffix}" for suffix in ("", "_old", "_optim")}


def _native_class(module: str, name: str) -> Any:
    package = "algorithm" if stack.has("algorithms") else "policy"
    return getattr(importlib.import_module(f"tianshou.{package}.modelfree.{module}"), name)


_CLASSES = {
    row.name: _native_class(row.module, row.successor if stack.has("algorithms") else row.name) for row in TABLE
}
_LEARN = "_update_with_batch" if stack.has("algorithms") else "learn"
# Looked up now: on 1.x these classes are about to be given the methods below.
_METHODS: dict[str, dict[str, Any]] = {
    name: {method: getattr(cls, method, None) for method in (_LEARN, "_target_q", "_target_dist")}
    for name, cls in _CLASSES.items()
}
_SAC_FORWARD = _native_class("sac", "SACPolicy").forward


def _bind(row: Row, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    required = [
        name for each in row.trained.split() for name in (each, "optim" if each == "model" else f"{each}_optim")
    ]
    defaults = {**{name: _DEFAULTS[name] for name in row.options.split()}, **row.defaults}
    options = [parameter(name, default=None) for name in row.options.split()]
    signature = inspect.Signature(
        [*map(parameter, required), *options, parameter("rest", kind=inspect.Parameter.VAR_KEYWORD)]
    )
    try:
        given = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise TypeError(f"{row.name}({', '.join(required)}, ...): {error}") from None
    return {**defaults, **given.pop("rest", {}), **given}


def _build_actor_critic(row: Row, policy: BasePolicy, given: dict[str, Any]) -> None:
    parts = {name: (given.pop(name), given.pop(f"{name}_optim")) for name in row.trained.split()}
    settings = {
        _ATTRIBUTES[name]: given.pop(name)
        for name in (*row.options.split(), *row.defaults)
        if name in _ATTRIBUTES and name in given
    }
    check(0 <= settings["tau"] <= 1 and 0 <= settings["_gamma"] <= 1, "tau and gamma must be between 0 and 1.")
    check(given.get("action_bound_method") != "tanh", 'action_bound_method cannot be "tanh" for this policy.')
    classic.Base.__init__(policy, **{"action_scaling": True, "action_bound_method": "clip", **given})
    for name, (network, optimizer) in parts.items():
        if network is not None:  # a subclass may bring its own
            networks.keep_noise_in_buffers(network)
            setattr(policy, name, network)
            setattr(policy, f"{name}_optim", optimizer)
            if name in row.followed.split():
                setattr(policy, f"{name}_old", copy.deepcopy(network).eval())
    vars(policy).update(settings)
    if "_freq" in settings:
        policy._cnt = policy._last = 0
    if "_alpha" in settings:
        policy._SACPolicy__eps = np.finfo(np.float32).eps.item()
        policy._is_auto_alpha = isinstance(policy._alpha, tuple)
        if policy._is_auto_alpha:
            policy._target_entropy, policy._log_alpha, policy._alpha_optim = policy._alpha
            is_learnable = policy._log_alpha.shape == (1,) and policy._log_alpha.requires_grad
            check(is_learnable, "log_alpha must be like torch.zeros(1, requires_grad=True).")
            policy._alpha = policy._log_alpha.detach().exp()


def _build_distributional(policy: BasePolicy, given: dict[str, Any]) -> None:
    shape = {name: given.pop(name) for name in ("num_atoms", "v_min", "v_max", "num_quantiles") if name in given}
    classic.DQN.__init__(policy, **given)
    vars(policy).update({_ATTRIBUTES[name]: value for name, value in shape.items()})
    if "num_atoms" in shape:
        count, low, high = shape.values()
        check(count > 1 and low < high, "num_atoms must be above 1, and v_min below v_max.")
        policy.support = torch.nn.Parameter(torch.linspace(low, high, count), requires_grad=False)
        policy.delta_z = (high - low) / (count - 1)
    else:
        check(shape["num_quantiles"] > 1, "num_quantiles must be above 1.")
        edges = torch.linspace(0, 1, shape["num_quantiles"] + 1)
        policy.tau_hat = torch.nn.Parameter((edges[1:] + edges[:-1]).reshape(1, -1, 1) / 2, requires_grad=False)
        warnings.filterwarnings("ignore", message="Using a target size")  # the loss broadcasts on purpose


class _Temperature:
    """SAC's alpha as 2.x uses it."""

    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy

    @property
    def value(self) -> float | torch.Tensor:
        return self._policy._alpha

    def update(self, entropy: torch.Tensor) -> float | None:
        policy = self._policy
        if not policy._is_auto_alpha:
            return None
        loss: float = _native_class("sac", "AutoAlpha").update(View(policy, {"_optim": "_alpha_optim"}), entropy)
        policy._alpha = policy._log_alpha.detach().exp()
        return loss


def _look_ahead(policy: BasePolicy, transitions: Batch, _: Batch, model: torch.nn.Module | str | None = None) -> Batch:
    """Later releases hand the policy a batch of next observations alone. 0.4 hands it the whole transitions."""
    if model is None:
        return policy(transitions, input="obs_next")
    name = next((key for key, module in policy._modules.items() if module is model), model)
    return policy(transitions, model=name, input="obs_next")


def _view(row: Row, policy: BasePolicy, transitions: Batch | None = None) -> View:
    """The policy as the installed release's class for `row` sees itself."""
    names = {**native_losses.OLD_NAMES, **_ATTRIBUTES, **(_FIRST_TWIN if row.trained == _TWINS else {})}
    fixed: dict[str, Any] = {
        "_call": policy if transitions is None else functools.partial(_look_ahead, policy, transitions)
    }
    if stack.has("algorithms"):
        stepper = _CLASSES[row.name].Optimizer
        fixed.update(policy=View(policy, names, **fixed), alpha=_Temperature(policy))
        fixed["_minimize_critic_squared_loss"] = lambda batch, critic, optim: policy._mse_optimizer(
            batch, critic, optim._optim
        )
        for name in ("optim", "actor_optim", "critic_optim", "critic2_optim"):
            optimizer = getattr(policy, names.get(name, name), None)
            fixed["policy_optim" if name == "actor_optim" else name] = stepper(optimizer, policy)
    return View(policy, names, _CLASSES[row.name], **fixed)


def _base_of(row: Row, policy: BasePolicy) -> Any:
    """``super()`` in the class that has this row's methods."""
    return super(getattr(importlib.import_module("tianshou.policy"), row.name), policy)


# The methods. Each gets its row from `bundle`.


def _init(row: Row, self: BasePolicy, *args: Any, **kwargs: Any) -> None:
    given = _bind(row, args, kwargs)
    _build_actor_critic(row, self, given) if row.followed else _build_distributional(self, given)


def _train(row: Row, self: BasePolicy, mode: bool = True) -> BasePolicy:
    """The copies stay in evaluation mode."""
    self.training = mode
    for name in row.trained.split():
        getattr(self, name).train(mode)
    return self


def _sync_weight(row: Row, self: BasePolicy) -> None:
    for name in row.followed.split():
        self.soft_update(getattr(self, f"{name}_old"), getattr(self, name), self.tau)


def _target_q(row: Row, self: BasePolicy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
    return _METHODS[row.name]["_target_q"](_view(row, self, buffer[indices]), buffer, indices)


def _target_dist(row: Row, self: BasePolicy, batch: Batch) -> torch.Tensor:
    return _METHODS[row.name]["_target_dist"](_view(row, self, batch), batch)


def _learn(row: Row, self: BasePolicy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
    losses = native_losses.flatten(_METHODS[row.name][_LEARN](_view(row, self), batch), clipped=False)
    alpha = losses.pop("alpha", None)
    return {**losses, "alpha": float(alpha)} if "loss/alpha" in losses else losses


def _learn_with_new_noise(row: Row, self: BasePolicy, batch: Batch, **kwargs: Any) -> Any:
    networks.sample_noise(self.model)
    if self._target and networks.sample_noise(self.model_old):
        self.model_old.train()  # a NoisyLinear ignores its noise in evaluation mode
    return _base_of(row, self).learn(batch, **kwargs)


def _expected_value(row: Row, self: BasePolicy, logits: torch.Tensor, mask: np.ndarray | None) -> torch.Tensor:
    expected = (logits * self.support).sum(2) if "num_atoms" in row.options else logits.mean(2)
    return _base_of(row, self).compute_q_value(expected, mask)


def _act(
    row: Row,
    self: BasePolicy,
    batch: Batch,
    state: State = None,
    model: str = "actor",
    input: str = "obs",
    **kwargs: Any,
) -> Batch:
    action, next_state = getattr(self, model)(batch[input], state=state, info=batch.get("info", Batch()))
    return Batch(act=action, state=next_state)


def _act_squashed(
    row: Row, self: BasePolicy, batch: Batch, state: State = None, input: str = "obs", **kwargs: Any
) -> Batch:
    view = View(self, _ATTRIBUTES, is_within_training_step=self.training)
    return _SAC_FORWARD(view, Batch(obs=batch[input], info=batch.get("info", Batch())), state)


def _act_discretely(row: Row, self: BasePolicy, *args: Any, **kwargs: Any) -> Batch:
    return acting.sample_or_best_logit(self, *args, **kwargs)


def _add_noise(row: Row, self: BasePolicy, act: Actions, batch: Batch) -> Actions:
    if self._noise is None or row.name == "DiscreteSACPolicy":
        return act
    if not isinstance(act, np.ndarray):
        warnings.warn("Exploration noise is added to arrays only, and this action is none.", stacklevel=2)
        return act
    return act + self._noise(act.shape)


def _set_noise(row: Row, self: BasePolicy, noise: BaseNoise | None) -> None:
    self._noise = noise


def _add_returns(row: Row, self: BasePolicy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
    return classic.DQN.process_fn(self, batch, buffer, indices)


def fit_critic(batch: Batch, critic: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Any:
    """``DDPGPolicy._mse_optimizer``, which 2.x has renamed."""
    native = _CLASSES["DDPGPolicy"]
    return native._minimize_critic_squared_loss(batch, critic, native.Optimizer(optimizer, critic))


_LEARNER: dict[str, Callable[..., Any]] = {"__init__": _init, "_target_q": _target_q, "learn": _learn}
_SOFT = {**_LEARNER, "train": _train, "sync_weight": _sync_weight}
_OVERRIDES: dict[str, dict[str, Callable[..., Any]]] = {
    "DDPGPolicy": {
        **_SOFT,
        "forward": _act,
        "process_fn": _add_returns,
        "exploration_noise": _add_noise,
        "set_exp_noise": _set_noise,
    },
    "TD3Policy": _SOFT,
    "SACPolicy": {**_SOFT, "forward": _act_squashed},
    "DiscreteSACPolicy": {**_LEARNER, "forward": _act_discretely, "exploration_noise": _add_noise},
    "C51Policy": {**_LEARNER, "compute_q_value": _expected_value, "_target_dist": _target_dist},
    "RainbowPolicy": {"learn": _learn_with_new_noise},
    "QRDQNPolicy": {**_LEARNER, "compute_q_value": _expected_value},
}


def _method(row: Row, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: BasePolicy, *args: Any, **kwargs: Any) -> Any:
        return function(row, self, *args, **kwargs)

    method.__name__, method.__qualname__ = name, f"{row.name}.{name}"
    return method


def bundle(row: Row) -> dict[str, Callable[..., Any]]:
    """The methods that 0.4's class defines itself. The rest it inherits from `row.parent`."""
    return {name: _method(row, name, function) for name, function in _OVERRIDES[row.name].items()}
