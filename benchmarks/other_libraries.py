"""The tasks of own_task.py in plain tianshou 2 and in Stable-Baselines3, which have no Qlib logs or validation."""

import time

import gymnasium
import numpy as np
import torch
from torch import nn

from benchmarks.tasks import BARS, LOOKBACK, MOVES, SIZES, gain, market_view, perceptron


class Episodes(gymnasium.Env):
    def __init__(self, task):
        self.size, self.is_trading = SIZES[task], task == "trading"
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.size.layers[:1], np.float32)
        self.action_space = gymnasium.spaces.Discrete(self.size.actions)

    def observe(self):
        if not self.is_trading:
            return np.array([10.0 * (1 + self.day % 10)], np.float32)
        moves = MOVES[self.day, self.bar : self.bar + LOOKBACK]
        return np.concatenate([[self.bar / BARS, self.held], moves], dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        self.day, self.bar, self.held = np.random.randint(len(MOVES)), 0, 0.0
        return self.observe(), {}

    def step(self, action):
        reward = gain(self.day, self.bar, self.held, action - 1.0) if self.is_trading else action / 10
        self.bar, self.held = self.bar + 1, action - 1.0
        return self.observe(), reward, self.bar == self.size.steps, False, {}


class Head(nn.Module):
    def __init__(self, trunk, layer):
        super().__init__()
        self.trunk, self.layer = trunk, layer

    def forward(self, obs, state=None, info=None):
        output = self.layer(self.trunk(torch.as_tensor(obs)))
        return output if output.shape[1] == 1 else (output.softmax(-1), state)


def tianshou(task, envs, iterations):
    from tianshou.algorithm import PPO
    from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv

    size, times = SIZES[task], []
    trunk, vector_env = perceptron(size), DummyVectorEnv([lambda: Episodes(task)] * envs)
    actor, critic = (Head(trunk, nn.Linear(size.layers[-1], outputs)) for outputs in (size.actions, 1))
    space = vector_env.action_space[0]
    policy = DiscreteActorPolicy(actor=actor, dist_fn=torch.distributions.Categorical, action_space=space)
    ppo = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=size.lr), max_grad_norm=100.0)
    policy.is_within_training_step = True
    collector = Collector(ppo, vector_env, VectorReplayBuffer(20_000, envs))
    for _ in range(iterations):
        start = time.process_time()
        collector.reset()
        with torch.no_grad():
            collector.collect(n_episode=size.episodes(envs))
        collected = time.process_time()
        ppo.update(buffer=collector.buffer, batch_size=size.batch(envs), repeat=size.repeat)
        times.append((collected - start, time.process_time() - collected))
    return times, None


def sb3(task, envs, iterations, on_arrays=False):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import DummyVecEnv

    class OnArrays(DummyVecEnv):
        def reset(self):
            self.days, self.held = np.random.randint(len(MOVES), size=envs), np.zeros(envs)
            self.bars = np.zeros(envs, int)
            return market_view(self.days, self.bars, self.held)

        def step_wait(self):
            wanted = self.actions - 1.0
            rewards = gain(self.days, self.bars, self.held, wanted)
            self.bars, self.held = self.bars + 1, wanted
            done = self.bars == BARS
            view = self.reset() if done.all() else market_view(self.days, self.bars, self.held)
            return view, rewards, done, [{} for _ in done]

    class Stopwatch(BaseCallback):
        def _on_rollout_start(self):
            marks.append(time.process_time())

        _on_rollout_end = _on_training_end = _on_rollout_start

        def _on_step(self):
            return True

    size, marks = SIZES[task], []
    steps = size.episodes(envs) * size.steps
    vector_env = (OnArrays if on_arrays else DummyVecEnv)([lambda: Episodes(task)] * envs)
    network = {"net_arch": list(size.layers[1:]), "activation_fn": size.activation}
    schedule = {"n_steps": steps // envs, "batch_size": size.batch(envs), "n_epochs": size.repeat}
    model = PPO("MlpPolicy", vector_env, size.lr, **schedule, policy_kwargs=network, device="cpu")
    model.learn(steps * iterations, callback=Stopwatch())
    return np.diff(marks).reshape(iterations, 2).tolist(), None
