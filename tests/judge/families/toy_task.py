"""Trainer on a simulator, interpreters and a reward of the user's own."""

from typing import NamedTuple

import numpy as np
import torch
from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter

from tests import task as lamps
from tests.judge.values import type_name
from tests.judge.variations import training

from gym import spaces  # isort: skip


class Scene(NamedTuple):
    number: int
    step: int
    lamp: int
    score: float


class Game(Simulator):
    def __init__(self, game, extras):
        self.game, self.extras, self.steps, self.score = game, extras, 0, 0.0
        if "uses up its state" in extras:
            game["seen"] = True

    def lamp(self):
        return (self.game["number"] + self.steps * self.steps) % 3

    def step(self, action):
        self.score = (1.0 if action == self.lamp() else -0.25) + self.game["number"] / 8
        self.steps += 1
        logger, status = self.env.logger, self.env.status
        if "logs of every kind" in self.extras:
            logger.add_any("lamp", self.lamp())
            logger.add_string("colour", "red")
            logger.add_array("trail", np.arange(3.0) * self.steps)
        if "reads the status" in self.extras:
            received = [status["initial_state"], status["obs_history"][-1], status["action_history"][-1]]
            logger.add_string("types", " ".join(map(type_name, received + status["reward_history"][-1:])))
            logger.add_scalar("paid so far", sum(map(float, status["reward_history"])))
            logger.add_scalar("is own state", status["initial_state"] is self.game)

    def get_state(self):
        return Scene(self.game["number"], self.steps, self.lamp(), self.score)

    def done(self):
        return self.steps >= self.game["length"]


class Observer(StateInterpreter):
    def __init__(self, form, dtype, whole):
        self.form, self.dtype, self.whole, self.kept = form, dtype, whole, np.zeros(5, dtype)

    @property
    def observation_space(self):
        box = spaces.Box(-9, 9, (5,), self.dtype)
        flat = spaces.Dict({"lamps": box, "step": spaces.Box(0, 99, (), np.int32), "lamp": spaces.Discrete(3)})
        return {"dict": flat, "nested dict": spaces.Dict({"inner": flat})}.get(self.form, box)

    def interpret(self, scene):
        lamps = np.array([*(np.arange(3) == scene.lamp), scene.number / 4, scene.step / 4], self.dtype)
        if self.form == "reused array":
            self.kept[:] = lamps
            return self.kept
        flat = {"lamps": lamps, "step": np.array(scene.step, np.int32), "lamp": self.whole(scene.lamp)}
        return {"dict": flat, "nested dict": {"inner": flat}}.get(self.form, lamps)


class Chooser(ActionInterpreter):
    action_space = spaces.Discrete(3)

    def interpret(self, scene, action):
        return int(action)


class Score(Reward):
    def __init__(self, convert):
        self.convert = convert

    def reward(self, scene):
        self.log("number", scene.number)
        return self.convert(scene.score)


class Network(torch.nn.Sequential):
    output_dim = 4

    def forward(self, obs):
        for key in ("inner", "lamps"):
            if not torch.is_tensor(obs) and key in obs:
                obs = obs[key]
        return super().forward(obs.float())


def run(program):
    lengths = program.pick("lengths", {"equal": [3] * 5, "uneven": [2, 4, 1, 3, 5]})
    states = [{"number": number, "length": length} for number, length in enumerate(lengths)]
    extras = [
        name for name in ("logs of every kind", "reads the status", "uses up its state") if program.chance(name, 0.3)
    ]
    form = program.pick("observation", ["array", "array", "dict", "nested dict", "reused array"])
    dtype = program.pick("observation dtype", ["float32", "float32", "float64"])
    convert = program.pick("reward type", {"float": float, "int": round, "float32": np.float32, "float64": np.float64})
    layer = program.pick("layer", {"none": torch.nn.Identity, "dropout": lambda: torch.nn.Dropout(0.25)})

    def parts(overrides):
        layers = torch.nn.Linear(5, 4), torch.nn.Tanh(), layer()
        if form in ("array", "reused array") and dtype == "float32":
            network = torch.nn.Sequential(*layers)
            network.output_dim = 4
        else:
            network = Network(*layers)
        whole = np.array if program.choices["mode"] == "shmem" else int  # there, stock turns an int into 0
        interpreters = overrides.make(Observer, form, dtype, whole), overrides.make(Chooser)
        return lambda game: Game(game, extras), *interpreters, overrides.make(Score, convert), network

    training.Session(program, training.Task(parts, states, owners=[])).run()


def warm_up():
    """torch imports much at its first update, and numba compiles tianshou's returns."""
    from qlib.rl.order_execution.policy import DQN, PPO

    for cls, options in ((PPO, {}), (PPO, {"reward_normalization": False, "value_clip": False}), (DQN, {})):
        lamps.fit(lamps.make_vessel(lamps.make_policy(cls, **options), cls=lamps.InOrder))
