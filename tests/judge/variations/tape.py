"""A log writer that notes every episode, as a user's writer receives it."""

import copy

import numpy as np
from qlib.rl.utils import LogWriter

from tests.judge.values import type_name


class Tape(LogWriter):
    """Call `flush` after each stage."""

    def __init__(self, program, loglevel):
        super().__init__(loglevel)
        self.program = program
        self.episodes, self.observations, self.at_reset, self.types = [], {}, None, set()

    def on_env_reset(self, env_id, observation):
        super().on_env_reset(env_id, observation)
        self.observations[env_id], self.at_reset = [], type_name(observation)

    def on_env_step(self, env_id, obs, rew, done, info):
        super().on_env_step(env_id, obs, rew, done, info)
        self.types.add(" ".join(map(type_name, (obs, rew, done, info, info["log"]["reward"], info["aux_info"]))))
        self.observations[env_id].append(copy.deepcopy(obs))
        if done:
            self.episodes.append((self.observations[env_id], self.episode_rewards[env_id], self.episode_logs[env_id]))

    def flush(self, name, ordered):
        """Note the episodes since the last call: in order, or else by what their first step observed."""
        episodes, self.episodes = self.episodes, []
        if not ordered:
            keys = [round(_total(observations[0]), 2) for observations, _, _ in episodes]
            self.program.note(f"{name}/states as they came", keys)
            episodes = [episodes[keys.index(key)] for key in sorted(set(keys))]
        for place, (observations, rewards, logs) in enumerate(episodes):
            episode = {"rewards": rewards, "observed": [np.float32(_total(each)) for each in observations]}
            if place < 2:
                episode.update(last_observation=observations[-1], first_log=logs[0], last_log=logs[-1])
            self.program.note(f"{name}/episode {place}", episode)
        self.program.note(f"{name}/given to on_env_reset", self.at_reset)
        self.program.note(f"{name}/given to on_env_step", sorted(self.types))
        self.types.clear()


def _total(observation):
    if isinstance(observation, dict):
        return sum(_total(observation[key]) for key in sorted(observation))
    return float(np.sum(observation, dtype=float))
