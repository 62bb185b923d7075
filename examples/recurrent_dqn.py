"""Give Qlib's DQN a replay buffer that lasts, and a recurrent network that sees the last few steps.

    python examples/recurrent_dqn.py

A signal flashes on one day, and is gone when the position has to be taken two days later. Qlib's own vessel trains on
one iteration's steps, and shows a network one step at a time, so it cannot learn this.
"""

import collections

import numpy as np
import torch
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution.policy import DQN
from qlib.rl.trainer import Trainer, TrainingVessel
from tianshou.data import Collector, VectorReplayBuffer
from torch import nn

from gym import spaces  # isort: skip

DAYS = 3
STACKED = 3


class Market(Simulator):
    def __init__(self, seed):
        self.direction = 1 if seed % 2 else -1
        self.day, self.profit = 0, 0.0

    def step(self, position):
        self.day += 1
        self.profit = float(position * self.direction) if self.done() else 0.0

    def get_state(self):
        return {"day": self.day, "signal": self.direction if self.day == 0 else 0, "profit": self.profit}

    def done(self):
        return self.day == DAYS


class Today(StateInterpreter):
    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def interpret(self, state):
        return np.array([state["signal"], state["day"] / DAYS], np.float32)


class LongOrShort(ActionInterpreter):
    action_space = spaces.Discrete(2)

    def interpret(self, state, action):
        return 1 if action else -1


class Profit(Reward):
    def reward(self, state):
        return state["profit"]


class Stacked(StateInterpreter):
    """The last `steps` observations of another interpreter, oldest first, with zeros before the episode's start.

    Qlib's DQN hands no hidden state from step to step. With the stack in the observation, the network sees the same in
    collection, in the update and in a backtest.
    """

    def __init__(self, inner, steps):
        self.inner, self.steps = inner, steps
        self._simulator, self._recent = None, None

    @property
    def observation_space(self):
        space = self.inner.observation_space
        return spaces.Box(np.stack([space.low] * self.steps), np.stack([space.high] * self.steps), dtype=space.dtype)

    def interpret(self, state):
        observation = self.inner.interpret(state)
        if self.env.simulator is not self._simulator:  # Qlib makes a new simulator for each episode
            self._simulator = self.env.simulator
            self._recent = collections.deque([np.zeros_like(observation)] * self.steps, self.steps)
        self._recent.append(observation)
        return np.stack(self._recent)


class Memory(nn.Module):
    output_dim = 16

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(2, self.output_dim, batch_first=True)

    def forward(self, obs):
        return self.gru(torch.as_tensor(obs))[0][:, -1]


class ReplayVessel(TrainingVessel):
    """Keeps the latest `buffer_size` steps, and takes `repeat` gradient steps on samples of `batch_size`.

    The buffer is not part of a checkpoint, so a resumed run fills it anew.
    """

    def __init__(self, *, steps, epsilon, state_interpreter, **arguments):
        super().__init__(state_interpreter=Stacked(state_interpreter, steps), **arguments)
        self.epsilon, self.buffer = epsilon, None

    def train(self, vector_env):
        if self.buffer is None:
            self.buffer = VectorReplayBuffer(self.buffer_size, len(vector_env))
        self.policy.train()
        self.policy.set_eps(self.epsilon)
        with vector_env.collector_guard():
            collector = Collector(self.policy, vector_env, self.buffer, exploration_noise=True)
            result = collector.collect(n_episode=self.episode_per_iter)
        self.policy.set_eps(0.0)
        size, repeat = self.update_kwargs["batch_size"], self.update_kwargs["repeat"]
        result["loss"] = [self.policy.update(size, self.buffer)["loss"] for _ in range(repeat)]
        self.log_dict(result)
        return result


def main(steps=STACKED):
    torch.manual_seed(0)
    np.random.seed(0)
    vessel = ReplayVessel(
        steps=steps,
        epsilon=0.5,
        simulator_fn=Market,
        state_interpreter=Today(),
        action_interpreter=LongOrShort(),
        policy=DQN(Memory(), Today.observation_space, LongOrShort.action_space, lr=0.02, discount_factor=0.0),
        reward=Profit(),
        train_initial_states=range(100),
        test_initial_states=range(100, 120),
        buffer_size=1000,
        episode_per_iter=8,
        update_kwargs={"batch_size": 32, "repeat": 15},
    )
    trainer = Trainer(max_iters=6, finite_env_type="dummy", concurrency=2)
    trainer.fit(vessel)
    trainer.test(vessel)
    profit = trainer.metrics["reward"]
    print(f"Profit in an episode: {profit:.2f} of at most 1. The buffer holds {len(vessel.buffer)} steps.")
    return profit, len(vessel.buffer)


if __name__ == "__main__":
    main()
