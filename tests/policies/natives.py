"""Programs written for the installed tianshou 1.x or 2.x. Run as a module, it prints what one of them gives."""

import json
from importlib.metadata import version

import gymnasium
import numpy as np
import torch
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from torch import nn
from torch.distributions import Categorical

ALGORITHMS = not version("tianshou").startswith("1.")


def ppo(actor, critic, space, lr=0.02):
    if not ALGORITHMS:
        from tianshou.policy import PPOPolicy

        optim = torch.optim.Adam(nn.ModuleList([actor, critic]).parameters(), lr)
        parts = {"actor": actor, "critic": critic, "optim": optim, "dist_fn": Categorical, "action_space": space}
        return PPOPolicy(**parts, action_scaling=False, deterministic_eval=True, reward_normalization=True)
    from tianshou.algorithm import PPO
    from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory

    policy = DiscreteActorPolicy(actor=actor, dist_fn=Categorical, action_space=space, deterministic_eval=True)
    return PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=lr), return_scaling=True)


def dqn(model, space, lr=0.02):
    if not ALGORITHMS:
        from tianshou.policy import DQNPolicy

        optim = torch.optim.Adam(model.parameters(), lr)
        policy = DQNPolicy(model=model, optim=optim, action_space=space, target_update_freq=3, discount_factor=0)
        policy.set_eps(0.5)
        return policy
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory

    policy = DiscreteQLearningPolicy(model=model, action_space=space, eps_training=0.5)
    return DQN(policy=policy, optim=AdamOptimizerFactory(lr=lr), target_update_freq=3, gamma=0)


class Head(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, outputs))

    def forward(self, obs, state=None, info=None):
        output = self.layers(torch.as_tensor(obs))
        return output if output.shape[1] == 1 else (output.softmax(-1), state)


def error_of(call):
    try:
        call()
    except Exception as error:
        return repr(error)
    return None


def cartpole():
    torch.manual_seed(0)
    np.random.seed(0)
    envs, space = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2), gymnasium.spaces.Discrete(2)
    envs.reset(seed=0)
    report = []
    for learner, options in (
        (ppo(Head(2), Head(1), space), {"batch_size": 16, "repeat": 2}),
        (dqn(Head(2), space), {}),
    ):
        collector = Collector(learner, envs, VectorReplayBuffer(100, 2), exploration_noise=True)
        if not (ALGORITHMS and options):
            options["sample_size"] = 0
        report.append(error_of(lambda: collector.collect(n_step=2)))  # noqa: B023
        report.append(error_of(lambda: learner.update(buffer=None, **options)))  # noqa: B023
        collector.reset()
        collector.policy.is_within_training_step = True
        collected = collector.collect(n_step=60)
        updated = learner.update(buffer=collector.buffer, **options)
        report += [type(collected).__name__, type(updated).__name__, repr(updated.loss), list(learner.state_dict())]
        report += [[each.tolist() for each in learner.parameters()], sorted(vars(learner))]
    report.append(error_of(lambda: ppo(Head(2), Head(1), gymnasium.spaces.Text(3))))
    report.append(error_of(lambda: Collector(learner, "no env").collect(n_step=1)))
    return report


if __name__ == "__main__":
    print(json.dumps(cartpole()))
