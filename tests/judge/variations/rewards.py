"""What users build around a reward: noise, memory, combinations, and a level that a callback changes."""

import functools
import os
import random

import numpy as np
import pandas as pd
import torch
from qlib.data.dataset.handler import DataHandlerLP
from qlib.rl.reward import Reward, RewardCombination

NOISE = {"numpy": lambda: np.random.rand(), "torch": lambda: torch.rand(1).item(), "random": lambda: random.random()}
SETTINGS = {"level": 1.0}


class Function(Reward):
    def __init__(self, function):
        self.function = function

    def reward(self, state):
        return self.function(state)


class Scaled(Reward):
    """Pays the inner reward times `read(self)`, plus a tenth of that."""

    level = 1.0

    def __init__(self, inner, read):
        self.inner, self.read, self.calls = inner, read, 0

    def reward(self, state):
        self.inner.env = self.env
        return (float(self.inner(state)) + 0.1) * self.read(self)

    def count(self):
        self.calls += 1
        return 1 + self.calls / 16

    @functools.cached_property
    def first_level(self):
        return SETTINGS["level"]


def vary(program, reward, noise_sources, ordered):
    """The reward, perhaps wrapped. `ordered` says that it gets the same calls in turn on both sides."""
    shape = program.pick(
        "reward shape", ["plain"] * 5 + ["combined", "cleaned", *["counting", "global count"] * ordered]
    )
    if shape == "combined":
        reward = Scaled(reward, lambda self: 1.0)
        reward = Parts({"main": (reward, 0.5), "bonus": (Function(lambda state: 0.25), 2)})
    elif shape == "cleaned":
        dirty = Function(program.pick("dirt", {"NaN": lambda state: np.nan, "vector": lambda state: np.ones(2)}))
        reward = Scaled(reward, lambda self: 1 + float(np.nansum(dirty(None))))
    elif shape == "counting":
        reward = Scaled(reward, Scaled.count)
    elif shape == "global count":
        count = []
        reward = Scaled(reward, lambda self: count.append(None) or 1 + len(count) / 16)
    if noise_sources and program.chance("has noise", 0.3):
        draw = NOISE[program.pick("noise", noise_sources)]
        reward = Scaled(reward, lambda self: 0.5 + draw())
    return reward


class Parts(RewardCombination):
    def reward(self, state):
        for part, _ in self.rewards.values():
            part.env = self.env  # stock leaves the parts without one
        return super().reward(state)


def _attribute(vessel, reward):
    reward.read = lambda self: self.level
    return lambda level: setattr(reward, "level", level)


def _class_attribute(vessel, reward):
    reward.read = lambda self: self.level
    return lambda level: setattr(Scaled, "level", level)


def _global(vessel, reward):
    reward.read = lambda self: SETTINGS["level"]
    return lambda level: SETTINGS.update(level=level)


def _closure(vessel, reward):
    levels = np.ones(1)
    reward.read = lambda self: float(levels[0])
    return levels.fill


def _cached_property(vessel, reward):
    reward.read = lambda self: self.first_level
    return lambda level: SETTINGS.update(level=level)


@functools.lru_cache(maxsize=None)
def _cached_level():
    return SETTINGS["level"]


def _cleared_cache(vessel, reward):
    reward.read = lambda self: _cached_level()
    return lambda level: (SETTINGS.update(level=level), _cached_level.cache_clear())


def _function_attribute(vessel, reward):
    def read(self):
        return read.level

    reward.read, read.level = read, 1.0
    return lambda level: setattr(read, "level", level)


def _environment(vessel, reward):
    reward.read = lambda self: float(os.environ.get("JUDGE_LEVEL", 1))
    return lambda level: os.environ.update(JUDGE_LEVEL=str(level))


def _library_option(vessel, reward):
    reward.read = lambda self: pd.get_option("display.max_rows") / 60
    return lambda level: pd.set_option("display.max_rows", int(60 * level))


def _listed_stage(vessel, reward):
    reward.stages = [Function(lambda state, level=level: level) for level in (1.0, 2.0, 3.0, 4.0)]
    reward.stage, reward.read = reward.stages[0], lambda self: self.stage(None)
    return lambda level: setattr(reward, "stage", reward.stages[int(level) - 1])


def _data_handler(vessel, reward):
    def set_level(level):
        index = pd.MultiIndex.from_tuples([(pd.Timestamp("2021-03-04"), "A")], names=["datetime", "instrument"])
        reward.handler = DataHandlerLP.from_df(pd.DataFrame({"level": [level]}, index))
        reward.handler.data_loader = None
        reward.handler.config(dump_all=True)  # or a copy would lose the table

    set_level(1.0)
    reward.read = lambda self: float(self.handler.fetch().iloc[0, 0])
    return set_level


def _new_reward(vessel, reward):
    reward.read = lambda self: 1.0
    return lambda level: setattr(vessel, "reward", Scaled(reward.inner, lambda self: level))


# Each is given a vessel whose reward is a Scaled. It says where that reads its level, and returns the setter.
LEVELS = {
    place.__name__[1:]: place
    for place in (
        *(_attribute, _class_attribute, _global, _closure, _cached_property, _cleared_cache, _function_attribute),
        *(_environment, _library_option, _listed_stage, _data_handler, _new_reward),
    )
}
