"""Two tasks in plain Qlib, and the second on arrays. `train` times the collection and the update of an iteration."""

import hashlib
import itertools
import time
from typing import NamedTuple

import numpy as np
import torch
from gym import spaces
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution import PPO
from qlib.rl.trainer import Trainer, TrainingVessel
from qlib.rl.trainer.callbacks import Callback
from torch import nn

from benchmarks.tasks import BARS, LOOKBACK, MOVES, SIZES, SPENDING_STEPS, gain, market_view, perceptron
from qlib_rl_compat import ArraySimulator

resets = []
"""The CPU time of each. An iteration's last ends its collection, so nothing of Qlib's needs to be wrapped."""


class Budget(Simulator):
    def __init__(self, start):
        resets.append(time.process_time())
        self.budget, self.outlay, self.steps = 10.0 * (1 + start % 10), 0.0, 0

    def step(self, action):
        self.outlay = action
        self.steps += 1

    def get_state(self):
        return self.budget, self.outlay

    def done(self):
        return self.steps == SPENDING_STEPS


class ShowBudget(StateInterpreter):
    @property
    def observation_space(self):  # made anew at each call, as Qlib's notebook teaches
        return spaces.Box(0, np.inf, (1,), np.float32)

    def interpret(self, state):
        return np.array(state[:1], np.float32)


class Outlay(ActionInterpreter):
    @property
    def action_space(self):
        return spaces.Discrete(11)

    def interpret(self, state, action):
        return state[0] * action / 10


class Share(Reward):
    def reward(self, state):
        return state[1] / state[0]


class Position(NamedTuple):
    day: int
    bar: int
    held: float
    gain: float


class Desk(Simulator):
    def __init__(self, day):
        resets.append(time.process_time())
        self.state = Position(day, 0, 0.0, 0.0)

    def step(self, action):
        day, bar, held, _ = self.state
        self.state = Position(day, bar + 1, action, gain(day, bar, held, action))

    def get_state(self):
        return self.state

    def done(self):
        return self.state.bar == BARS


class Desks(ArraySimulator):
    def __init__(self, size):
        self.state = Position(np.zeros(size, int), np.zeros(size, int), np.zeros(size), np.zeros(size))

    def put(self, rows, *values):
        for column, value in zip(self.state, values):
            column[rows] = value

    def reset(self, rows, initial_states):
        resets.append(time.process_time())
        self.put(rows, initial_states, 0, 0.0, 0.0)

    def step(self, rows, actions):
        day, bar, held, _ = self.get_state(rows)
        self.put(rows, day, bar + 1, actions, gain(day, bar, held, actions))

    def get_state(self, rows):
        return Position(*(column[rows] for column in self.state))

    def done(self, rows):
        return self.state.bar[rows] == BARS


class ShowMarket(StateInterpreter):
    @property
    def observation_space(self):
        clock, held = spaces.Box(0, 1, (1,), np.float32), spaces.Box(-1, 1, (1,), np.float32)
        return spaces.Dict(clock=clock, held=held, moves=spaces.Box(-np.inf, np.inf, (LOOKBACK,), np.float32))

    def interpret(self, state):
        return {
            "clock": np.array([state.bar / BARS], np.float32),
            "held": np.array([state.held], np.float32),
            "moves": MOVES[state.day, state.bar : state.bar + LOOKBACK].astype(np.float32),
        }

    def on_arrays(self, states):
        view = market_view(states.day, states.bar, states.held)
        return {"clock": view[:, :1], "held": view[:, 1:2], "moves": view[:, 2:]}


class Hold(ActionInterpreter):
    @property
    def action_space(self):
        return spaces.Discrete(3)

    def interpret(self, state, action):
        return float(action - 1)

    def on_arrays(self, states, actions):
        return actions - 1.0


class Gain(Reward):
    def reward(self, state):
        return state.gain

    on_arrays = reward


class Network(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.layers, self.output_dim = perceptron(size), size.layers[-1]

    def forward(self, obs):
        return self.layers(obs if torch.is_tensor(obs) else torch.cat([obs["clock"], obs["held"], obs["moves"]], 1))


class InTurn(TrainingVessel):
    def train_seed_iterator(self):  # stock's DataQueue sleeps, and draws random numbers from a thread
        return itertools.cycle(self.train_initial_states)


class Stopwatch(Callback):
    def __init__(self):
        self.times = []

    def on_train_start(self, trainer, vessel):
        self.start = time.process_time()

    def on_train_end(self, trainer, vessel):
        self.times.append((resets[-1] - self.start, time.process_time() - resets[-1]))


def train(task, envs, iterations, on_arrays=False):
    """Each iteration's CPU seconds of collection and of update, and a digest of the final weights."""
    torch.manual_seed(0)
    np.random.seed(0)
    size, stopwatch = SIZES[task], Stopwatch()
    if task == "notebook":
        simulator, state, action, reward = Budget, ShowBudget(), Outlay(), Share()
    else:
        simulator, state, action, reward = Desks if on_arrays else Desk, ShowMarket(), Hold(), Gain()
    policy = PPO(Network(size), state.observation_space, action.action_space, size.lr)
    vessel = InTurn(
        simulator_fn=simulator,
        state_interpreter=state,
        action_interpreter=action,
        reward=reward,
        policy=policy,
        train_initial_states=range(len(MOVES)),
        episode_per_iter=size.episodes(envs),
        update_kwargs={"batch_size": size.batch(envs), "repeat": size.repeat},
    )
    mode = "batched" if on_arrays else "dummy"
    Trainer(max_iters=iterations, callbacks=[stopwatch], finite_env_type=mode, concurrency=envs).fit(vessel)
    weights = torch.cat([weight.detach().flatten() for weight in policy.parameters()])
    return stopwatch.times, hashlib.sha256(weights.numpy().tobytes()).hexdigest()
