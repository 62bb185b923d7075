"""tianshou 0.4's BasePolicy, PG, A2C, PPO and DQN. Returns and losses are left to `native_losses`.

The classes here are templates, which are never instantiated. On 1.x their methods are added to the native classes,
and on 2.x `policy_package` makes new classes of them. ``super()`` would not survive that, so `super_of` stands for it.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable

import numpy as np
import torch
from tianshou.data import Batch, ReplayBuffer, to_numpy, to_torch_as
from tianshou.utils import RunningMeanStd
from tianshou.utils.net.common import ActorCritic

from qlib_rl_compat.policies import acting, generation, native_losses, networks
from qlib_rl_compat.policies.acting import Actions, State
from qlib_rl_compat.policies.native_losses import NarrowEpsilon
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from gym import Space
    from tianshou.policy import BasePolicy as Policy

policy_class_of: dict[type, type] = {}
"""For each template, the class that has its methods."""


def super_of(template: type, policy: Policy) -> Any:
    """``super()`` in a template's methods."""
    return super(policy_class_of[template], policy)


def check(holds: bool, message: str) -> None:
    """Refuse a constructor's argument."""
    if not holds:
        raise AssertionError(message)  # the type that 0.4 raises


class BasePolicy:
    """The base of every policy with tianshou 0.4's API. A subclass defines ``forward`` and ``learn``.

    Args:
        observation_space: Of gym or of gymnasium.
        action_space: Of gym or of gymnasium. Scaling, bounds and greedy evaluation need it.
        action_scaling: Whether to stretch an action from [-1, 1] to a Box's range.
        action_bound_method: How an action is first brought into [-1, 1]: "clip", "tanh", or "" for not at all.
        lr_scheduler: Stepped after each update.

    Raises:
        AssertionError: An argument is outside its range, here or in a subclass.
    """

    def __init__(
        self: Policy,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        action_scaling: bool = False,
        action_bound_method: str = "",
        lr_scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
    ) -> None:
        check(action_bound_method in ("", None, "clip", "tanh"), 'action_bound_method must be "", "clip" or "tanh".')
        generation.become_qlib_program()  # a script may build its policy before it imports Qlib
        releases_base: Any = native_losses.native_class("map_action")
        super(releases_base, self).__init__()  # on to torch's Module
        self.action_type = acting.action_type(action_space)
        self.observation_space = observation_space
        self.action_space = action_space
        self.action_scaling = action_scaling
        self.action_bound_method = action_bound_method
        self.lr_scheduler = lr_scheduler
        self.agent_id = 0
        self.updating = self.is_within_training_step = False
        if not is_library_code(self._compile):  # tianshou's own only has numba compile early
            self._compile()

    def map_action(self: Policy, act: Actions) -> Actions:
        if not isinstance(act, np.ndarray):
            return act
        return acting.map_box_action(native_losses.native("map_action"), self, act)

    def map_action_inverse(self: Policy, act: Actions) -> Actions:
        return acting.map_box_action(native_losses.native("map_action_inverse"), self, act)

    def post_process_fn(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        if hasattr(buffer, "update_weight") and hasattr(batch, "weight"):
            buffer.update_weight(indices, batch.weight)

    def update(self: Policy, sample_size: int, buffer: ReplayBuffer, **kwargs: Any) -> Any:
        """Sample from the buffer, then run ``process_fn``, ``learn`` and ``post_process_fn``.

        Args:
            sample_size: How many steps to draw, or 0 for all.
            buffer: The steps to learn from. With None, nothing happens.
            **kwargs: For ``learn``.

        Returns:
            The losses that ``learn`` returns.
        """
        if buffer is None:
            return {}
        sampled, indices = buffer.sample(sample_size)
        self.updating = True
        try:
            prepared = self.process_fn(sampled, buffer, indices)
            losses = self.learn(prepared, **kwargs)
            self.post_process_fn(prepared, buffer, indices)
            if self.lr_scheduler is not None:
                self.lr_scheduler.step()
        finally:
            self.updating = False
        return losses


class PGPolicy:
    """REINFORCE.

    Args:
        model: The actor. It returns the distribution's parameters and its next state.
        optim: Steps the actor.
        dist_fn: Makes a distribution of those parameters.
        discount_factor: What a reward one step later is worth.
        reward_normalization: Whether to scale returns by their running statistics.
        action_scaling: As in `BasePolicy`.
        action_bound_method: As in `BasePolicy`.
        deterministic_eval: Whether to take the likeliest action in evaluation mode.
        **kwargs: For `BasePolicy`.
    """

    def __init__(
        self: Policy,
        model: torch.nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., torch.distributions.Distribution],
        discount_factor: float = 0.99,
        reward_normalization: bool = False,
        action_scaling: bool = True,
        action_bound_method: str = "clip",
        deterministic_eval: bool = False,
        **kwargs: Any,
    ) -> None:
        check(0 <= discount_factor <= 1, "discount_factor must be between 0 and 1.")
        super_of(PGPolicy, self).__init__(
            action_scaling=action_scaling, action_bound_method=action_bound_method, **kwargs
        )
        self.actor = model
        self.optim = optim
        self.dist_fn = dist_fn
        self._gamma = discount_factor
        self._deterministic_eval = deterministic_eval
        self._rew_norm = reward_normalization
        self.ret_rms = RunningMeanStd()
        self._eps = 1e-8

    def forward(self: Policy, batch: Batch, state: State = None, **kwargs: Any) -> Batch:
        return acting.sample_or_best(self, batch, state)

    def process_fn(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        # Not the release's own, which on 2.x would pass over a user's compute_episodic_return.
        running = self.ret_rms
        options = {"v_s_": np.full(indices.shape, running.mean), "gamma": self._gamma, "gae_lambda": 1.0}
        returns, _ = self.compute_episodic_return(batch, buffer, indices, **options)
        batch.returns = returns
        if self._rew_norm:
            batch.returns = (returns - running.mean) / np.sqrt(running.var + self._eps)
            running.update(returns)
        return batch

    def learn(self: Policy, batch: Batch, batch_size: int, repeat: int, **kwargs: Any) -> dict[str, Any]:
        return native_losses.learn("PG", self, batch, batch_size, repeat)


class A2CPolicy:
    """Advantage actor-critic.

    Args:
        actor: Returns the distribution's parameters and its next state.
        critic: Returns an observation's value.
        optim: Steps both networks.
        dist_fn: Makes a distribution of the actor's output.
        vf_coef: The weight of the critic's loss.
        ent_coef: The weight of the entropy bonus.
        max_grad_norm: The norm to which gradients are clipped, or None.
        gae_lambda: From 0, for one-step advantages, to 1, for whole returns.
        max_batchsize: How many steps go through a network at once while an update is prepared.
        **kwargs: For `PGPolicy`.
    """

    def __init__(
        self: Policy,
        actor: torch.nn.Module,
        critic: torch.nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., torch.distributions.Distribution],
        vf_coef: float = 0.5,
        ent_coef: float = 0.01,
        max_grad_norm: float | None = None,
        gae_lambda: float = 0.95,
        max_batchsize: int = 256,
        **kwargs: Any,
    ) -> None:
        check(0 <= gae_lambda <= 1, "gae_lambda must be between 0 and 1.")
        super_of(A2CPolicy, self).__init__(actor, optim, dist_fn, **kwargs)
        self.critic = critic
        self._actor_critic = ActorCritic(actor, critic)
        self._weight_vf = vf_coef
        self._weight_ent = ent_coef
        self._lambda = gae_lambda
        self._grad_norm = max_grad_norm
        self._batch = max_batchsize

    def _compute_returns(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return native_losses.run("advantages", self, batch, buffer, indices, _eps=NarrowEpsilon(self._eps))

    def process_fn(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return acting.with_advantages(self, batch, buffer, indices)

    def learn(self: Policy, batch: Batch, batch_size: int, repeat: int, **kwargs: Any) -> dict[str, Any]:
        return native_losses.learn("A2C", self, batch, batch_size, repeat)


class PPOPolicy:
    """Proximal policy optimisation.

    Args:
        actor: Returns the distribution's parameters and its next state.
        critic: Returns an observation's value.
        optim: Steps both networks.
        dist_fn: Makes a distribution of the actor's output.
        eps_clip: How far from 1 an action's ratio of probabilities may go and still count.
        dual_clip: A limit above 1 on that ratio where the advantage is negative, or None.
        value_clip: Whether `eps_clip` also limits the change in a value.
        advantage_normalization: Whether to standardise each minibatch's advantages.
        recompute_advantage: Whether to work them out anew for each pass over the batch.
        **kwargs: For `A2CPolicy`.
    """

    def __init__(
        self: Policy,
        actor: torch.nn.Module,
        critic: torch.nn.Module,
        optim: torch.optim.Optimizer,
        dist_fn: Callable[..., torch.distributions.Distribution],
        eps_clip: float = 0.2,
        dual_clip: float | None = None,
        value_clip: bool = False,
        advantage_normalization: bool = True,
        recompute_advantage: bool = False,
        **kwargs: Any,
    ) -> None:
        check(dual_clip is None or dual_clip > 1, "dual_clip must be None or above 1.")
        super_of(PPOPolicy, self).__init__(actor, critic, optim, dist_fn, **kwargs)
        self._eps_clip = eps_clip
        self._dual_clip = dual_clip
        self._value_clip = value_clip
        self._norm_adv = advantage_normalization
        self._recompute_adv = recompute_advantage

    def process_fn(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        return acting.prepare_for_ppo(self, batch, buffer, indices)

    def learn(self: Policy, batch: Batch, batch_size: int, repeat: int, **kwargs: Any) -> dict[str, Any]:
        return native_losses.learn("PPO", self, batch, batch_size, repeat)


class DQNPolicy:
    """Deep Q-learning. ``set_eps`` gives the share of random actions.

    Args:
        model: Returns each action's value and its next state.
        optim: Steps the model.
        discount_factor: What a reward one step later is worth.
        estimation_step: How many rewards a target adds up before it takes an estimate.
        target_update_freq: The updates between copies to the target network, or 0 for no such network.
        reward_normalization: Must be False, since no release can normalise these returns.
        is_double: Whether the model chooses the next action, which the target network then values.
        clip_loss_grad: Whether to use the Huber loss in place of the squared error.
        **kwargs: For `BasePolicy`.
    """

    def __init__(
        self: Policy,
        model: torch.nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        is_double: bool = True,
        clip_loss_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        check(0 <= discount_factor <= 1, "discount_factor must be between 0 and 1.")
        check(estimation_step > 0, "estimation_step must be 1 or more.")
        super_of(DQNPolicy, self).__init__(**kwargs)
        networks.keep_noise_in_buffers(model)
        self.model = model
        self.optim = optim
        self.eps = 0.0
        self._gamma = discount_factor
        self._n_step = estimation_step
        self._rew_norm = reward_normalization
        self._is_double = is_double
        self._clip_loss_grad = clip_loss_grad
        self._freq = target_update_freq
        self._target = target_update_freq > 0
        self._iter = 0
        if self._target:
            self.model_old = copy.deepcopy(model).eval()

    def set_eps(self: Policy, eps: float) -> None:
        self.eps = eps

    def train(self: Policy, mode: bool = True) -> Policy:
        """The target network stays in evaluation mode."""
        self.training = self.model.train(mode).training
        return self

    def sync_weight(self: Policy) -> None:
        self.model_old.load_state_dict(self.model.state_dict())

    def compute_q_value(self: Policy, logits: torch.Tensor, mask: np.ndarray | None) -> torch.Tensor:
        if mask is None:
            return logits
        return logits - to_torch_as(1 - mask, logits) * (logits.max() - logits.min() + 1)

    def forward(
        self: Policy, batch: Batch, state: State = None, model: str = "model", input: str = "obs", **kwargs: Any
    ) -> Batch:
        obs = batch[input]
        values, next_state = getattr(self, model)(getattr(obs, "obs", obs), state=state, info=batch.get("info", {}))
        allowed = self.compute_q_value(values, getattr(obs, "mask", None))
        vars(self).setdefault("max_action_num", allowed.shape[1])
        return Batch(logits=values, act=to_numpy(allowed.argmax(dim=1)), state=next_state)

    def _target_q(self: Policy, buffer: ReplayBuffer, indices: np.ndarray) -> torch.Tensor:
        transitions = buffer[indices]
        online = self(transitions, input="obs_next")
        values = (self(transitions, model="model_old", input="obs_next") if self._target else online).logits
        return values[np.arange(len(values)), online.act] if self._is_double else values.amax(dim=1)

    def process_fn(self: Policy, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        options = self._gamma, self._n_step, self._rew_norm
        return self.compute_nstep_return(batch, buffer, indices, self._target_q, *options)

    def learn(self: Policy, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        if self._clip_loss_grad:
            batch.pop("weight", None)  # the Huber loss ignores priorities before 2.1
        return native_losses.learn("DQN", self, batch)

    def exploration_noise(self: Policy, act: Actions, batch: Batch) -> Actions:
        if not isinstance(act, np.ndarray) or np.isclose(self.eps, 0):
            return act
        # Two draws of these shapes, in this order, or a seeded run would differ from 0.4's.
        explores = np.random.rand(len(act)) < self.eps
        draws = np.random.rand(len(act), self.max_action_num) + getattr(batch.obs, "mask", 0)
        np.copyto(act, draws.argmax(axis=1), where=explores)
        return act


TEMPLATES = (BasePolicy, PGPolicy, A2CPolicy, PPOPolicy, DQNPolicy)
