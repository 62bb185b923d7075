"""A toy task in plain Qlib: each step shows one of three lamps, and naming it pays 1. No constant action is optimal."""

import contextlib
import itertools
import random
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter
from qlib.rl.order_execution import PPO
from qlib.rl.trainer import Trainer, TrainingVessel, backtest
from qlib.rl.trainer.callbacks import Callback
from qlib.rl.utils import EnvWrapper, LogWriter

from gym import spaces  # isort: skip

MODES = ("dummy", "subproc", "shmem")


class Game(NamedTuple):
    number: int
    length: int = 3
    extra: Any = None


class Scene(NamedTuple):
    number: int
    step: int
    lamp: int
    correct: bool


def games(count, length=3):
    return [Game(number, length(number) if callable(length) else length) for number in range(count)]


class Lamps(Simulator):
    def __init__(self, game):
        self.game, self.steps, self.correct = game, 0, False

    def lamp(self):
        return (self.game.number + self.steps * (self.game.number % 2 + 1)) % 3

    def step(self, action):
        self.correct = bool(action == self.lamp())
        self.steps += 1

    def get_state(self):
        return Scene(self.game.number, self.steps, self.lamp(), self.correct)

    def done(self):
        return self.steps >= self.game.length


def features(scene):
    return np.array([*(np.arange(3) == scene.lamp), scene.number, scene.step], dtype=np.float32)


class Observer(StateInterpreter):
    observation_space = spaces.Box(-1e6, 1e6, (5,), np.float32)

    def __init__(self, space=None, encode=features):
        self.encode = encode
        if space is not None:
            self.observation_space = space

    def interpret(self, scene):
        return self.encode(scene)


class Chooser(ActionInterpreter):
    action_space = spaces.Discrete(3)

    def __init__(self, space=None, decode=int):
        self.decode = decode
        if space is not None:
            self.action_space = space

    def interpret(self, scene, action):
        return self.decode(action)


class Pay(Reward):
    def __init__(self, amount=None):
        self.amount = amount

    def reward(self, scene):
        self.log("number", scene.number)
        return float(scene.correct) if self.amount is None else self.amount(scene)


class Trunk(torch.nn.Module):
    """Sees the lamps alone, and remembers which steps it was trained on."""

    output_dim = 6

    def __init__(self, *layers):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 6), torch.nn.Tanh(), *layers)
        self.trained_on = set()

    def forward(self, obs):
        obs = torch.as_tensor(obs)
        if torch.is_grad_enabled():
            self.trained_on.update(map(tuple, obs[:, 3:].int().tolist()))
        return self.layers(obs[:, :3])


class Recorder(LogWriter):
    def __init__(self):
        super().__init__()
        self.played, self.rewards = [], []

    def log_episode(self, length, rewards, contents):
        self.played.append(Game(int(contents[0]["number"]), length))
        self.rewards.append(tuple(rewards))


class On(Callback):
    def __init__(self, **hooks):
        vars(self).update({f"on_{name}": hook for name, hook in hooks.items()})


class Vessel(TrainingVessel):
    def train(self, vector_env):
        self.result = super().train(vector_env)
        return self.result


class InOrder(Vessel):
    """Stock Qlib's queue has no repeatable order, so comparisons with it use an iterator."""

    def train_seed_iterator(self):
        return itertools.cycle(self.train_initial_states)

    def val_seed_iterator(self):
        return iter(self.val_initial_states)


def seed(value=0):
    random.seed(value)
    np.random.seed(value)
    torch.manual_seed(value)


@contextlib.contextmanager
def portable_draws():
    """For numbers recorded elsewhere. torch's builds agree on `rand`, but not on how they sample or drop out."""

    def sample(distribution):
        probabilities = distribution.probs
        return (probabilities.cumsum(-1)[:, :-1] < torch.rand(len(probabilities), 1)).sum(-1)

    def drop(layer, x):
        return x * (torch.rand(x.shape) >= layer.p) / (1 - layer.p) if layer.training else x

    with mock.patch.object(torch.distributions.Categorical, "sample", sample):  # noqa: SIM117
        with mock.patch.object(torch.nn.Dropout, "forward", drop):
            yield


def make_policy(cls=PPO, trunk=None, lr=0.02, **options):
    return cls(trunk or Trunk(), Observer.observation_space, Chooser.action_space, lr=lr, **options)


def weights(policy):
    return torch.cat([parameter.detach().flatten() for parameter in policy.parameters()])


def steps_of(states):
    return {(game.number, step) for game in states for step in range(game.length)}


def make_env(states, simulator=Lamps, observer=None):
    return EnvWrapper(simulator, observer or Observer(), Chooser(), states, Pay())


def make_vessel(policy=None, states=None, cls=Vessel, **options):
    states = games(6) if states is None else states
    defaults = {
        "simulator_fn": Lamps,
        "state_interpreter": Observer(),
        "action_interpreter": Chooser(),
        "reward": Pay(),
        "episode_per_iter": 6,
        "update_kwargs": {"batch_size": 32, "repeat": 2},
    }
    everywhere = {f"{stage}_initial_states": states for stage in ("train", "val", "test")}
    return cls(policy=make_policy() if policy is None else policy, **{**defaults, **everywhere, **options})


def fit(vessel, iterations=1, mode="dummy", workers=2, resume=None, **options):
    trainer = Trainer(max_iters=iterations, finite_env_type=mode, concurrency=workers, **options)
    trainer.fit(vessel, ckpt_path=resume)
    return trainer


def play(states, mode="dummy", workers=2, simulator=Lamps, policy=None, observer=None, chooser=None, reward=None):
    recorder = Recorder()
    parts = simulator, observer or Observer(), chooser or Chooser()
    backtest(*parts, states, policy or make_policy(), recorder, reward or Pay(), mode, workers)
    return recorder
