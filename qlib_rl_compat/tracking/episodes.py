"""What ``qlib.rl.utils.log.PickleWriter`` does."""

from __future__ import annotations

import copy
import itertools
import os
import pickle
from pathlib import Path
from typing import Any

from qlib.rl.utils.log import LogLevel

from qlib_rl_compat.files import replacing
from qlib_rl_compat.tracking.stages import StageWriter

FORMAT = 1


class EpisodeFiles(StageWriter):
    """At the default level the logs hold each step's observation and action."""

    def __init__(self, folder: str | os.PathLike[str], loglevel: int = LogLevel.DEBUG) -> None:
        super().__init__(loglevel)
        self.folder = Path(folder)
        self._observations: dict[int, list[Any]] = {}
        self._episodes: list[dict[str, Any]] = []

    def on_env_all_ready(self) -> None:
        super().on_env_all_ready()
        self._episodes = []

    def on_env_reset(self, env_id: int, obs: object) -> None:
        super().on_env_reset(env_id, obs)
        self._observations[env_id] = [copy.deepcopy(obs)]

    def on_env_step(self, env_id: int, obs: object, rew: float, done: bool, info: dict[str, Any]) -> None:
        super().on_env_step(env_id, obs, rew, done, info)
        self._observations[env_id].append(copy.deepcopy(obs))
        if done:
            logs = self.episode_logs[env_id]
            self._episodes.append(
                {
                    "observations": self._observations.pop(env_id),
                    "actions": [step.get("policy_act") for step in logs],
                    "rewards": self.episode_rewards[env_id],
                    "logs": [
                        {name: v for name, v in step.items() if name not in ("obs", "policy_act")} for step in logs
                    ],
                }
            )

    def on_env_all_done(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        stem = f"{self.stage}-{self.iteration:04d}"
        names = itertools.chain([f"{stem}.pkl"], (f"{stem}-{n}.pkl" for n in itertools.count(2)))
        path = next(self.folder / name for name in names if not (self.folder / name).exists())
        stored = {"format": FORMAT, "stage": self.stage, "iteration": self.iteration, "episodes": self._episodes}
        with replacing(path) as draft, draft.open("wb") as file:
            pickle.dump(stored, file, protocol=4)
        self._episodes = []
