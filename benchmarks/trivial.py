"""A simulator and a policy that do nothing, so that all the time is the framework's."""

import time

import numpy as np
from gym import spaces
from qlib.rl.interpreter import ActionInterpreter, StateInterpreter
from qlib.rl.order_execution.policy import AllOne
from qlib.rl.simulator import Simulator
from qlib.rl.trainer import backtest

LENGTH = 100
clocks = []


class Counter(Simulator):
    def __init__(self, initial):
        self.count = 0

    def step(self, action):
        self.count += 1
        if self.count in (1, LENGTH):
            clocks.append((time.perf_counter(), time.process_time()))

    def get_state(self):
        return self.count

    def done(self):
        return self.count == LENGTH


class Count(StateInterpreter):
    observation_space = spaces.Box(0, LENGTH, (1,))

    def interpret(self, state):
        return np.array([state], np.float32)


class Choice(ActionInterpreter):
    action_space = spaces.Discrete(2)

    def interpret(self, state, action):
        return action


def run(envs, steps):
    """Timed from the first step to the last, which leaves out stock Qlib's waits at either end."""
    clocks.clear()
    episodes = max(steps // LENGTH // envs, 1) * envs
    policy = AllOne(Count.observation_space, Choice.action_space, fill_value=1)
    backtest(Counter, Count(), Choice(), list(range(episodes)), policy, [], finite_env_type="dummy", concurrency=envs)
    wall, cpu = np.subtract(clocks[-1], clocks[0])
    return {"wall": wall, "cpu": cpu}
