"""Small environments in each protocol that tianshou 0.4.10 takes."""

import itertools

import numpy as np

from tests import task

import gym  # isort: skip


class OldCounter(gym.Env):
    """gym's old protocol. Odd workers' episodes end at a time limit."""

    observation_space = gym.spaces.Box(-99, 99, (5,), np.float32)
    metadata, gain = {"render_modes": []}, 1.0

    def __init__(self, worker=0):
        self.worker, self.steps, self.start, self.frames = worker, 0, 0, 0
        self.action_space = gym.spaces.Discrete(3)

    def observe(self):
        return np.array([self.steps, self.worker, self.start, self.steps % 2, 1], np.float32)

    def reset(self, seed=None, options=None):
        self.steps, self.start = 0, (options or {}).get("start", self.start if seed is None else seed % 7)
        return self.observe()

    def step(self, action):
        self.steps += 1
        done = self.steps >= 2 + self.worker
        info = {"steps": self.steps, "TimeLimit.truncated": done and self.worker % 2 == 1}
        return self.observe(), self.gain * float(np.sum(action)) - self.steps, done, info

    def render(self, **options):
        self.frames += 1
        return f"worker {self.worker} at {self.steps} {options}"


class SeededCounter(OldCounter):
    """With the `seed` method of gym before 0.26."""

    def seed(self, seed=None):
        self.start = (seed or 0) % 5
        return [seed]


class NewCounter(OldCounter):
    """gym 0.26's protocol."""

    def reset(self, **options):
        return super().reset(**options), {"steps": 0}

    def step(self, action):
        observation, reward, done, info = super().step(action)
        truncated = info.pop("TimeLimit.truncated")
        return observation, reward, done and not truncated, truncated, info


class Nested(NewCounter):
    flat = NewCounter.observation_space
    observation_space = gym.spaces.Dict({"flat": flat, "pair": gym.spaces.Tuple([flat, flat])})

    def observe(self):
        flat = super().observe()
        return {"flat": flat, "pair": (flat + 1, flat * 2)}


class Ragged(NewCounter):
    def observe(self):
        return super().observe()[: 2 + self.worker]


def qlib_env(worker=0):
    return task.make_env(itertools.cycle(task.games(4, lambda number: 2 + number % 2)[worker:]))


def makers(make, count):
    return [lambda worker=worker: make(worker) for worker in range(count)]
