"""Qlib's policies, with the options that users set."""

import torch
from qlib.rl.order_execution.policy import DQN, PPO

MODULE = "qlib.rl.order_execution.policy"


def owners(program):
    """What `Overrides` may choose from for this program's policy."""
    names = ["PPO", "PPOActor", "PPOCritic"] if _is_ppo(program) else ["DQN", "PPOActor"]
    return [MODULE, *(f"{MODULE}:{name}" for name in names)]


def make(program, overrides, network, observation_space, action_space, ppo_only=False):
    if ppo_only or _is_ppo(program):
        cls, options = PPO, {"discount_factor": [1.0, 0.9], "reward_normalization": [True, False]}
        options.update(value_clip=[True, False], gae_lambda=[1.0, 0.8], max_grad_norm=[100.0, 0.1])
        options.update(max_batch_size=[256, 4], weight_decay=[0.0, 0.01])
    else:
        cls, options = DQN, {"estimation_step": [1, 3], "target_update_freq": [0, 2], "is_double": [True, False]}
        options.update(clip_loss_grad=[False, True], discount_factor=[0.99, 0.5])
    settings = {name: program.pick(name, values) for name, values in options.items()}
    if cls is PPO:
        settings["value_clip"] &= settings["reward_normalization"]  # tianshou 0.4.10 insists
    policy = overrides.make(cls, network, observation_space, action_space, lr=0.01, **settings)
    # With Adam's own epsilon, a gradient that is only rounding error moves a weight by a whole step.
    policy.optim.param_groups[0]["eps"] = 1e-3
    for part in [policy.actor, policy.critic] if cls is PPO else [policy.model]:
        overrides.dress(part)
    if program.chance("forward hook", 0.1):
        network.register_forward_hook(lambda net, _, output: output * (0.5 + torch.rand(1) if net.training else 1))
    return policy


def weights(policy):
    """The trained parameters, in the optimizer's order."""
    return torch.cat([parameter.detach().flatten() for parameter in policy.optim.param_groups[0]["params"]])


def _is_ppo(program):
    return program.pick("algorithm", ["PPO", "PPO", "DQN"]) == "PPO"
