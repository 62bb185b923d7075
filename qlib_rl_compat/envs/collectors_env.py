"""A vector env as the collector of a 0.4-style policy sees it, from tianshou 0.5 on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from qlib_rl_compat import stack
from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.errors import add_note
from qlib_rl_compat.envs.results import STEP_FIX, NoInfo
from qlib_rl_compat.envs.worker_group import group_of
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from tianshou.env import BaseVectorEnv


class CollectorsEnv:
    """Calls the vector env as 0.4's collector did, and takes its answers in either protocol."""

    def __init__(self, env: BaseVectorEnv) -> None:
        self._env = env
        self._is_finite = group_of(env) is not None and is_library_code(env.reset) and is_library_code(env.step)
        """Such a vector env speaks the installed protocol already, and is called directly."""
        self.on_restart: Callable[[np.ndarray, np.ndarray, np.ndarray], object] | None = None
        """Gets the observations, infos and ids of a reset of some of the environments."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def __len__(self) -> int:
        return len(self._env)

    @property
    def reset(self) -> Callable[..., Any]:
        is_direct = self._is_finite and self.on_restart is None and stack.has("collector_needs_reset")
        return self._env.reset if is_direct else self._reset

    @property
    def step(self) -> Callable[..., Any]:
        return self._env.step if self._is_finite else self._step

    def _reset(self, env_id: np.ndarray | None = None, **options: object) -> tuple[np.ndarray, Any]:
        # By position: 0.4 calls the parameter id, and a wrapper would take env_id for an option.
        result = self._env.reset(**options) if env_id is None else self._env.reset(env_id, **options)
        has_info = isinstance(result, (tuple, list)) and len(result) == 2 and _are_infos(result[1])
        observations, infos = result if has_info else (result, [NoInfo() for _ in result])
        if isinstance(infos, list):
            infos = stacking.object_array(infos)
        if env_id is not None and self.on_restart is not None:
            self.on_restart(observations, infos, env_id)
        return observations, infos

    def _step(self, action: np.ndarray, ids: np.ndarray) -> Any:
        try:
            result = self._env.step(action, ids)
        except (TypeError, IndexError) as error:
            if not is_library_code(self._env.step):
                add_note(error, f"If your vector env's step was written for four values: {STEP_FIX}")
            raise
        if len(result) != 4:
            return result
        observations, rewards, done, infos = result
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool) & done
        return observations, rewards, done & ~truncated, truncated, stacking.object_array(infos)


def _are_infos(value: Any) -> bool:
    return isinstance(value, dict) or (np.ndim(value) == 1 and isinstance(value[0], dict))
