"""tianshou 0.4's DDPG, TD3, SAC, discrete SAC, C51, QR-DQN and Rainbow, as templates like those in `basic`.

Targets and losses are the installed release's own code, run on an `AttributeProxy` of the policy.
"""

from __future__ import annotations

import copy
import functools
import importlib
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer
from tianshou.exploration import BaseNoise, GaussianNoise
from torch.nn import Module
from torch.optim import Optimizer

from qlib_rl_compat import stack
from qlib_rl_compat.policies import acting, basic, native_losses, networks
from qlib_rl_compat.policies.acting import Actions, State
from qlib_rl_compat.policies.basic import check, super_of
from qlib_rl_compat.policies.native_losses import AttributeProxy

if TYPE_CHECKING:
    from tianshou.policy import BasePolicy as Policy

_DEFAULT_NOISE = GaussianNoise(sigma=0.1)
_PRIVATE_IN_04 = (
    *("policy_noise", "noise_clip", "alpha", "deterministic_eval", "target_entropy", "log_alpha", "alpha_optim"),
    *("is_auto_alpha", "num_atoms", "v_min", "v_max", "num_quantiles"),
)
_OLD_NAMES = {**native_losses.OLD_NAMES, **{name: f"_{name}" for name in _PRIVATE_IN_04}, "update_actor_freq": "_freq"}
_FIRST_CRITIC = {f"critic{suffix}": f"critic1{suffix}" for suffix in ("", "_old", "_optim")}
_MODULES = {"DDPG": "ddpg", "TD3": "td3", "SAC": "sac", "DiscreteSAC": "discrete_sac", "C51": "c51", "QRDQN": "qrdqn"}


def _native_class(module: str, name: str) -> Any:
    """One of the installed release's model-free classes."""
    package = "algorithm" if stack.has("algorithms") else "policy"
    return getattr(importlib.import_module(f"tianshou.{package}.modelfree.{module}"), name)


_CLASSES = {
    name: _native_class(module, name if stack.has("algorithms") else f"{name}Policy")
    for name, module in _MODULES.items()
}
_LEARN = "_update_with_batch" if stack.has("algorithms") else "learn"
# Looked up now: on 1.x these classes are about to be given the methods below.
_METHODS: dict[str, dict[str, Any]] = {
    name: {method: getattr(cls, method, None) for method in (_LEARN, "_target_q", "_target_dist")}
    for name, cls in _CLASSES.items()
}
_SAC_FORWARD = _native_class("sac", "SACPolicy").forward


class _Temperature:
    """SAC's alpha as 2.x uses it."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @property
    def value(self) -> float | torch.Tensor:
        return self._policy._alpha

    def update(self, entropy: torch.Tensor) -> float | None:
        policy = self._policy
        if not policy._is_auto_alpha:
            return None
        loss: float = _native_class("sac", "AutoAlpha").update(
            AttributeProxy(policy, {"_optim": "_alpha_optim"}), entropy
        )
        policy._alpha = policy._log_alpha.detach().exp()
        return loss


def _call_on_next(policy: Policy, transitions: Batch, _: Batch, model: torch.nn.Module | str | None = None) -> Batch:
    """Later releases hand the policy a batch of next observations alone. 0.4 hands it the whole transitions."""
    if model is None:
        return policy(transitions, input="obs_next")
    name = next((key for key, module in policy._modules.items() if module is model), model)
    return policy(transitions, model=name, input="obs_next")


def _minimize_critic_loss(policy: Policy, batch: Batch, critic: Module, optimizer: Any) -> Any:
    """2.x's call, passed on to 0.4's method, which a user may override. 2.x wraps torch's optimizer."""
    return policy._mse_optimizer(batch, critic, optimizer._optim)


def _as_native(algorithm: str, policy: Policy, transitions: Batch | None = None) -> AttributeProxy:
    """The policy as the installed release's class for `algorithm` sees itself."""
    names = {**_OLD_NAMES, **(_FIRST_CRITIC if algorithm in ("TD3", "SAC", "DiscreteSAC") else {})}
    fixed: dict[str, Any] = {
        "_call": policy if transitions is None else functools.partial(_call_on_next, policy, transitions)
    }
    if stack.has("algorithms"):
        wrap_optimizer = _CLASSES[algorithm].Optimizer
        fixed.update(policy=AttributeProxy(policy, names, **fixed), alpha=_Temperature(policy))
        fixed["_minimize_critic_squared_loss"] = functools.partial(_minimize_critic_loss, policy)
        for name in ("optim", "actor_optim", "critic_optim", "critic2_optim"):
            optimizer = getattr(policy, names.get(name, name), None)
            fixed["policy_optim" if name == "actor_optim" else name] = wrap_optimizer(optimizer, policy)
    return AttributeProxy(policy, names, _CLASSES[algorithm], **fixed)


class _AlreadyRead:
    """Stands for the buffer, so that it is read once, as in 0.4. A user's may add noise at each read."""

    def __init__(self, transitions: Batch) -> None:
        self._transitions = transitions

    def __getitem__(self, indices: np.ndarray) -> Batch:
        return self._transitions


def _target_q(algorithm: str, policy: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
    """The value of each step's next observation, by the installed release's code for `algorithm`."""
    transitions = buffer[indices]
    return _METHODS[algorithm]["_target_q"](
        _as_native(algorithm, policy, transitions), _AlreadyRead(transitions), indices
    )


def _learn(algorithm: str, policy: Policy, batch: Batch) -> dict[str, Any]:
    """One update by the installed release's code for `algorithm`. Returns 0.4's dict of losses."""
    losses = native_losses.flatten(_METHODS[algorithm][_LEARN](_as_native(algorithm, policy), batch), clipped=False)
    alpha = losses.pop("alpha", None)
    return {**losses, "alpha": float(alpha)} if "loss/alpha" in losses else losses


def _add_network(policy: Policy, name: str, network: Module, optimizer: Optimizer, has_target: bool = True) -> None:
    """Give the policy a network and its optimizer. With `has_target`, it also gets a target copy."""
    networks.keep_noise_in_buffers(network)
    setattr(policy, name, network)
    setattr(policy, f"{name}_optim", optimizer)
    if has_target:
        setattr(policy, f"{name}_old", copy.deepcopy(network).eval())


def _soft_update(policy: Policy, *names: str) -> None:
    """Move these networks' target copies towards them."""
    for name in names:
        policy.soft_update(getattr(policy, f"{name}_old"), getattr(policy, name), policy.tau)


def _set_mode(policy: Policy, mode: bool, *names: str) -> Policy:
    """Put these networks in training or evaluation mode. Their target copies stay in evaluation mode."""
    policy.training = mode
    for name in names:
        getattr(policy, name).train(mode)
    return policy


class DDPGPolicy:
    """Deep deterministic policy gradient.

    Args:
        actor: Returns the action and its next state.
        actor_optim: Steps the actor.
        critic: Returns the value of an observation and an action.
        critic_optim: Steps the critic.
        tau: The share of the way that each target network moves in an update.
        gamma: What a reward one step later is worth.
        exploration_noise: Added to the actions that are collected, or None.
        reward_normalization: As in `DQNPolicy`.
        estimation_step: As in `DQNPolicy`.
        action_scaling: As in `BasePolicy`.
        action_bound_method: "clip" or "".
        **kwargs: For `BasePolicy`.
    """

    def __init__(
        self: Policy,
        actor: Module | None,
        actor_optim: Optimizer | None,
        critic: Module | None,
        critic_optim: Optimizer | None,
        tau: float = 0.005,
        gamma: float = 0.99,
        exploration_noise: BaseNoise | None = _DEFAULT_NOISE,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        action_scaling: bool = True,
        action_bound_method: str = "clip",
        **kwargs: Any,
    ) -> None:
        check(0 <= tau <= 1 and 0 <= gamma <= 1, "tau and gamma must be between 0 and 1.")
        check(action_bound_method != "tanh", 'action_bound_method cannot be "tanh" for this policy.')
        kwargs.update(action_scaling=action_scaling, action_bound_method=action_bound_method)
        super_of(DDPGPolicy, self).__init__(**kwargs)
        for name, network, optimizer in (("actor", actor, actor_optim), ("critic", critic, critic_optim)):
            if network is not None and optimizer is not None:  # a subclass may bring its own
                _add_network(self, name, network, optimizer)
        self.tau = tau
        self._gamma = gamma
        self._noise = exploration_noise
        self._rew_norm = reward_normalization
        self._n_step = estimation_step

    process_fn = basic.DQNPolicy.process_fn

    def set_exp_noise(self: Policy, noise: BaseNoise | None) -> None:
        self._noise = noise

    def train(self: Policy, mode: bool = True) -> Policy:
        return _set_mode(self, mode, "actor", "critic")

    def sync_weight(self: Policy) -> None:
        _soft_update(self, "actor", "critic")

    def forward(
        self: Policy, batch: Batch, state: State = None, model: str = "actor", input: str = "obs", **kwargs: Any
    ) -> Batch:
        action, next_state = getattr(self, model)(batch[input], state=state, info=batch.get("info", Batch()))
        return Batch(act=action, state=next_state)

    def exploration_noise(self: Policy, act: Actions, batch: Batch) -> Actions:
        if self._noise is None:
            return act
        if not isinstance(act, np.ndarray):
            warnings.warn("Exploration noise is added to arrays only, and this action is none.", stacklevel=2)
            return act
        return act + self._noise(act.shape)

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _target_q("DDPG", self, buffer, indices)

    @staticmethod
    def _mse_optimizer(batch: Batch, critic: Module, optimizer: Optimizer) -> Any:
        """For 2.x, which has renamed it. 1.x keeps its own."""
        native = _CLASSES["DDPG"]
        return native._minimize_critic_squared_loss(batch, critic, native.Optimizer(optimizer, critic))

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("DDPG", self, batch)


class TD3Policy:
    """Twin delayed DDPG. The arguments that are not listed are `DDPGPolicy`'s.

    Args:
        critic1: One of two critics, of whose values the lower is the target.
        critic1_optim: Steps it.
        critic2: The other.
        critic2_optim: Steps it.
        policy_noise: The deviation of the noise on a target's action.
        update_actor_freq: The critics' updates for each one of the actor.
        noise_clip: The limit on that noise.
    """

    def __init__(
        self: Policy,
        actor: Module,
        actor_optim: Optimizer,
        critic1: Module,
        critic1_optim: Optimizer,
        critic2: Module,
        critic2_optim: Optimizer,
        tau: float = 0.005,
        gamma: float = 0.99,
        exploration_noise: BaseNoise | None = _DEFAULT_NOISE,
        policy_noise: float = 0.2,
        update_actor_freq: int = 2,
        noise_clip: float = 0.5,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        **kwargs: Any,
    ) -> None:
        settings = tau, gamma, exploration_noise, reward_normalization, estimation_step
        super_of(TD3Policy, self).__init__(actor, actor_optim, None, None, *settings, **kwargs)
        _add_network(self, "critic1", critic1, critic1_optim)
        _add_network(self, "critic2", critic2, critic2_optim)
        self._policy_noise = policy_noise
        self._noise_clip = noise_clip
        self._freq = update_actor_freq
        self._cnt = self._last = 0

    def train(self: Policy, mode: bool = True) -> Policy:
        return _set_mode(self, mode, "actor", "critic1", "critic2")

    def sync_weight(self: Policy) -> None:
        _soft_update(self, "critic1", "critic2", "actor")

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _target_q("TD3", self, buffer, indices)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("TD3", self, batch)


class SACPolicy:
    """Soft actor-critic. The arguments that are not listed are `DDPGPolicy`'s.

    Args:
        actor: Returns a Gaussian's mean and deviation, and its next state.
        critic1: One of two critics, of whose values the lower is the target.
        critic1_optim: Steps it.
        critic2: The other.
        critic2_optim: Steps it.
        alpha: The weight of entropy. To have it learnt: (target entropy, log_alpha, its optimizer).
        deterministic_eval: Whether to take the mean action in evaluation mode.
    """

    def __init__(
        self: Policy,
        actor: Module,
        actor_optim: Optimizer,
        critic1: Module,
        critic1_optim: Optimizer,
        critic2: Module,
        critic2_optim: Optimizer,
        tau: float = 0.005,
        gamma: float = 0.99,
        alpha: float | tuple[float, torch.Tensor, Optimizer] = 0.2,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        exploration_noise: BaseNoise | None = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        settings = tau, gamma, exploration_noise, reward_normalization, estimation_step
        super_of(SACPolicy, self).__init__(None, None, None, None, *settings, **kwargs)
        _add_network(self, "actor", actor, actor_optim, has_target=False)
        _add_network(self, "critic1", critic1, critic1_optim)
        _add_network(self, "critic2", critic2, critic2_optim)
        self._deterministic_eval = deterministic_eval
        self._SACPolicy__eps = np.finfo(np.float32).eps.item()
        self._is_auto_alpha = isinstance(alpha, tuple)
        if isinstance(alpha, tuple):
            self._target_entropy, self._log_alpha, self._alpha_optim = alpha
            is_learnable = self._log_alpha.shape == (1,) and self._log_alpha.requires_grad
            check(is_learnable, "log_alpha must be like torch.zeros(1, requires_grad=True).")
        self._alpha = self._log_alpha.detach().exp() if self._is_auto_alpha else alpha

    train = TD3Policy.train

    def sync_weight(self: Policy) -> None:
        _soft_update(self, "critic1", "critic2")

    def forward(self: Policy, batch: Batch, state: State = None, input: str = "obs", **kwargs: Any) -> Batch:
        proxy = AttributeProxy(self, _OLD_NAMES, is_within_training_step=self.training)
        return _SAC_FORWARD(proxy, Batch(obs=batch[input], info=batch.get("info", Batch())), state)

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _target_q("SAC", self, buffer, indices)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("SAC", self, batch)


class DiscreteSACPolicy:
    """Soft actor-critic whose actor returns logits, and whose critics return a value for each action."""

    def __init__(self: Policy, *args: Any, **kwargs: Any) -> None:
        """SAC's arguments, for actions that are neither scaled nor bounded."""
        super_of(DiscreteSACPolicy, self).__init__(*args, action_scaling=False, action_bound_method="", **kwargs)

    forward = acting.sample_or_best_logit

    def exploration_noise(self: Policy, act: Actions, batch: Batch) -> Actions:
        return act

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _target_q("DiscreteSAC", self, buffer, indices)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("DiscreteSAC", self, batch)


class C51Policy:
    """Q-learning of a return's distribution over fixed values. Further arguments are `DQNPolicy`'s.

    Args:
        model: Returns those values' probabilities for each action, and its next state.
        optim: Steps the model.
        discount_factor: What a reward one step later is worth.
        num_atoms: How many values there are.
        v_min: The lowest.
        v_max: The highest.
    """

    def __init__(
        self: Policy,
        model: Module,
        optim: Optimizer,
        discount_factor: float = 0.99,
        num_atoms: int = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        check(num_atoms > 1 and v_min < v_max, "num_atoms must be above 1, and v_min below v_max.")
        super_of(C51Policy, self).__init__(model, optim, discount_factor, *args, **kwargs)
        self._num_atoms = num_atoms
        self._v_min = v_min
        self._v_max = v_max
        self.support = torch.nn.Parameter(torch.linspace(v_min, v_max, num_atoms), requires_grad=False)
        self.delta_z = (v_max - v_min) / (num_atoms - 1)

    def compute_q_value(self: Policy, logits: torch.Tensor, mask: np.ndarray | None) -> torch.Tensor:
        return super_of(C51Policy, self).compute_q_value((logits * self.support).sum(2), mask)

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _METHODS["C51"]["_target_q"](_as_native("C51", self), buffer, indices)

    def _target_dist(self: Policy, batch: Batch) -> torch.Tensor:
        return _METHODS["C51"]["_target_dist"](_as_native("C51", self, batch), batch)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("C51", self, batch)


class RainbowPolicy:
    """`C51Policy` with new noise in the model's ``NoisyLinear`` layers at each update."""

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> Any:
        networks.sample_noise(self.model)
        if self._target and networks.sample_noise(self.model_old):
            self.model_old.train()  # a NoisyLinear ignores its noise in evaluation mode
        return super_of(RainbowPolicy, self).learn(batch, **kwargs)


class QRDQNPolicy:
    """Q-learning of a return's quantiles. Further arguments are `DQNPolicy`'s.

    Args:
        model: Returns the quantiles for each action, and its next state.
        optim: Steps the model.
        discount_factor: What a reward one step later is worth.
        num_quantiles: How many there are.
    """

    def __init__(
        self: Policy,
        model: Module,
        optim: Optimizer,
        discount_factor: float = 0.99,
        num_quantiles: int = 200,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        check(num_quantiles > 1, "num_quantiles must be above 1.")
        super_of(QRDQNPolicy, self).__init__(model, optim, discount_factor, *args, **kwargs)
        self._num_quantiles = num_quantiles
        edges = torch.linspace(0, 1, num_quantiles + 1)
        self.tau_hat = torch.nn.Parameter((edges[1:] + edges[:-1]).reshape(1, -1, 1) / 2, requires_grad=False)
        warnings.filterwarnings("ignore", message="Using a target size")  # the loss broadcasts on purpose

    def compute_q_value(self: Policy, logits: torch.Tensor, mask: np.ndarray | None) -> torch.Tensor:
        return super_of(QRDQNPolicy, self).compute_q_value(logits.mean(2), mask)

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        return _target_q("QRDQN", self, buffer, indices)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return _learn("QRDQN", self, batch)


TEMPLATES = (DDPGPolicy, TD3Policy, SACPolicy, DiscreteSACPolicy, C51Policy, RainbowPolicy, QRDQNPolicy)
