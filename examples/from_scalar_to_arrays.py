"""One task, first in plain Qlib and then on arrays. Both train the same weights, and the second is faster.

    python examples/from_scalar_to_arrays.py

The task: hold one share or none through a day of noisy prices, in which a move tends to follow the one before.
"""

import logging
import time
from typing import NamedTuple

import numpy as np
import torch
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution import PPO
from qlib.rl.trainer import Trainer, TrainingVessel

from qlib_rl_compat import ArraySimulator, compare_simulators

from gym import spaces  # isort: skip

DAYS, BARS, FEE = 600, 40, 0.1
shocks = np.random.RandomState(0).standard_normal((DAYS, BARS + 2))
MOVES = shocks[:, 1:] + 0.6 * shocks[:, :-1]
LENGTHS = BARS - np.arange(DAYS) % 5  # some days are shorter


class State(NamedTuple):
    """Numbers for one episode, or arrays for many."""

    last_move: float
    held: float
    profit: float


# 1. The task in plain Qlib. One simulator is one episode, and its initial state is a day's number.
class Day(Simulator):
    def __init__(self, day):
        self.day, self.bar, self.held, self.profit = day, 0, 0.0, 0.0

    def step(self, wanted):
        self.bar += 1
        self.profit = wanted * MOVES[self.day, self.bar] - FEE * abs(wanted - self.held)
        self.held = wanted
        self.env.logger.add_scalar("held", wanted)

    def get_state(self):
        return State(MOVES[self.day, self.bar], self.held, self.profit)

    def done(self):
        return self.bar == LENGTHS[self.day]


# 2. The same on arrays. Each attribute gets a row for each episode, and each method takes the rows that are meant.
class Days(ArraySimulator):
    def __init__(self, size):
        self.day, self.bar = np.zeros(size, int), np.zeros(size, int)
        self.held, self.profit = np.zeros(size), np.zeros(size)

    def reset(self, rows, initial_states):
        self.day[rows] = initial_states
        self.bar[rows] = self.held[rows] = self.profit[rows] = 0

    def step(self, rows, wanted):
        self.bar[rows] += 1
        self.profit[rows] = wanted * MOVES[self.day[rows], self.bar[rows]] - FEE * abs(wanted - self.held[rows])
        self.held[rows] = wanted
        self.log("held", wanted)

    def get_state(self, rows):
        return State(MOVES[self.day[rows], self.bar[rows]], self.held[rows], self.profit[rows])

    def done(self, rows):
        return self.bar[rows] == LENGTHS[self.day[rows]]


# 3. The interpreters and the reward keep their method for one episode, and get on_arrays for many.
class Observe(StateInterpreter):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def interpret(self, state):
        return np.array([state.last_move, state.held], np.float32)

    def on_arrays(self, states):
        return np.column_stack([states.last_move, states.held]).astype(np.float32)


class Hold(ActionInterpreter):
    action_space = spaces.Discrete(2)

    def interpret(self, state, action):
        return float(action)

    def on_arrays(self, states, actions):
        return actions.astype(float)


class Profit(Reward):
    def reward(self, state):
        return state.profit

    def on_arrays(self, states):
        return states.profit


def train(simulator, mode, iterations):
    """The final weights, and the mean profit of a day that was not trained on."""
    torch.manual_seed(0)
    np.random.seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh())
    network.output_dim = 16
    vessel = TrainingVessel(
        simulator_fn=simulator,
        state_interpreter=Observe(),
        action_interpreter=Hold(),
        reward=Profit(),
        policy=PPO(network, Observe.observation_space, Hold.action_space, lr=0.01, discount_factor=0.5),
        train_initial_states=range(500),
        test_initial_states=range(500, DAYS),
        episode_per_iter=256,
        update_kwargs={"batch_size": 1024, "repeat": 2},
    )
    trainer = Trainer(max_iters=iterations, finite_env_type=mode, concurrency=256)
    began = time.process_time()
    trainer.fit(vessel)
    trainer.test(vessel)
    print(f"{mode}: {time.process_time() - began:.1f} s, and a profit of {trainer.metrics['reward']:.2f} a day")
    return torch.cat([weight.flatten() for weight in vessel.policy.parameters()]), trainer.metrics["reward"]


def main(iterations=8):
    # 4. Check that the two agree. A difference raises an error that names the day, the step and both values.
    parts = Observe(), Hold(), Profit()
    steps = compare_simulators((Day, *parts), (Days, *parts), initial_states=range(20))
    print(f"The two versions agree in {steps} steps.")

    # 5. Train. Only the simulator and finite_env_type change.
    weights, _ = train(Day, "dummy", iterations)
    weights_on_arrays, profit = train(Days, "batched", iterations)
    are_equal = torch.equal(weights, weights_on_arrays)
    print("The weights are equal." if are_equal else "The weights differ.")
    return are_equal, profit


if __name__ == "__main__":
    logging.disable(logging.INFO)
    main()
