"""The finite vector env whose environments are the rows of one `ArrayEnv`: ``finite_env_type="batched"``."""

from __future__ import annotations

import contextlib
import itertools
from types import TracebackType
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np
import torch
from qlib.rl.utils.finite_env import FiniteDummyVectorEnv
from tianshou.data import Batch, to_numpy

from qlib_rl_compat import stack
from qlib_rl_compat.envs import finite, stacking
from qlib_rl_compat.envs.workers import lifecycle
from qlib_rl_compat.envs.workers.base import Worker
from qlib_rl_compat.provenance import is_library_code

if TYPE_CHECKING:
    from qlib.rl.utils import LogWriter
    from tianshou.policy import BasePolicy

    from qlib_rl_compat.envs.array_env import ArrayEnv, ArrayStep


def actions_of(policy: BasePolicy, observations: object) -> np.ndarray:
    """The actions of a policy with no memory, as a collector would give them to its environments."""
    actions: np.ndarray = policy.map_action(to_numpy(policy(Batch(obs=observations, info=Batch())).act))
    return actions


class _SpacesOnly(Worker):
    """Stands for the workers that tianshou's vector env expects, and answers only for the spaces."""

    def __init__(self, env: ArrayEnv) -> None:
        super().__init__()
        self.action_space = env.action_space
        self._spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        self._answer: object = None

    def begin(self, command: str, *args: Any) -> None:
        if command not in ("close", "seed") and not (command == "get" and args[0] in self._spaces):
            raise AttributeError(
                f"parallel_mode batched has no single environments, so it cannot {command} {args[0] or 'one'}. "
                'Use "dummy".'
            )
        self._answer = self._spaces[args[0]] if command == "get" else None

    def finish(self) -> object:
        return self._answer


class _StageGuard(finite.CollectorGuard):
    """Also enters the environment's `during_stage`, since Qlib's vessel collects and updates within its guard."""

    def __enter__(self) -> ArrayVectorEnv:
        vector_env: ArrayVectorEnv = super().__enter__()
        self._stage = contextlib.ExitStack()
        self._stage.enter_context(vector_env.env.during_stage())
        return vector_env

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> bool:
        self._stage.close()
        return super().__exit__(kind, error, traceback)


class ArrayVectorEnv(FiniteDummyVectorEnv):
    """Hands out initial states as any finite vector env does, so a run meets them in the order of ``dummy``.

    A worker is a row of `env`. What the group keeps of a reset is its observations, and the row's position in them.

    Args:
        env: Holds the episodes.
        size: Its number of rows.
        writers: Qlib's log writers.
    """

    def __init__(self, env: ArrayEnv, size: int, writers: list[LogWriter]) -> None:
        lifecycle.check_count(size)
        finite.set_up(self, writers, [_SpacesOnly(env)] * size)
        self.env = env
        self._under_way = 0
        """How many episodes have begun and not ended."""

    def collector_guard(self) -> _StageGuard:
        return _StageGuard(self)

    def reset(self, id: finite.Ids = None, *, env_id: finite.Ids = None, **kwargs: object) -> Any:
        """Begin an episode in each of these rows."""
        finite.warn_if_unguarded(self)
        group, slots = self._group, finite.slots_of(self, id if env_id is None else env_id)
        indices = group.workers_at(slots)
        begun = self._to_be_played(self._assign_states(indices))
        if begun:
            observations = self.env.reset(np.array(list(begun)), list(begun.values()))
            self._under_way += len(begun)
            group.unplayed.update((row, (observations, position)) for position, row in enumerate(begun))
            if group.placeholder is None:
                group.placeholder = observations[[0]], 0
            for row, observation in zip(begun, self._for_writers(observations)):
                for writer in self._logger:
                    writer.on_env_reset(row, observation)
        starts = [group.start_of(index) for index in group.after_reset(slots, indices)]
        return finite.reset_result(self._for_collector(_gathered(starts)), [{}] * len(slots))

    def _assign_states(self, indices: list[int]) -> dict[int, Any]:
        """The initial state of each of these rows that is to begin an episode."""
        return {row: assigned[0] if assigned else None for row, assigned in self._group.assign_states(indices)}

    def _to_be_played(self, assigned: dict[int, Any]) -> dict[int, Any]:
        """Those of the assigned states that the collector will play, or all where that is not known.

        A collector resets more environments than it plays. Their states are used up, but need not be loaded.
        """
        group = self._group
        if group.only_collect is None or not self.env.may_skip_resets:
            return assigned
        if group.episodes_wanted is None:  # it plays the first of all its environments
            self._under_way = 0
            return dict(itertools.islice(assigned.items(), group.only_collect))
        surplus = len(assigned) + self._under_way - group.episodes_wanted()  # and retires the first of those that ended
        return dict(itertools.islice(assigned.items(), max(surplus, 0), None))

    def step(self, action: Batch | np.ndarray, id: finite.Ids = None) -> tuple[Any, ...]:
        """Step these rows. One that has run out answers with a placeholder, of which the writers do not hear."""
        group, slots = self._group, finite.slots_of(self, id)
        if group.placeholder is None:
            raise RuntimeError("The vector env must be reset before its first step.")
        if len(action) != len(slots):
            raise ValueError(f"Got {len(action)} actions for {len(slots)} environments.")
        indices = group.workers_at(slots)
        is_real = [index in group.alive for index in indices]
        rows, real = list(itertools.compress(indices, is_real)), np.array(is_real)
        rewards, done = np.zeros(len(slots)), np.zeros(len(slots), bool)
        observations, infos = None, []
        if rows:
            stepped = self.env.step(np.array(rows), to_numpy(action)[real])
            observations, rewards = stepped.observations, rewards.astype(stepped.rewards.dtype)
            rewards[real], done[real] = stepped.rewards, stepped.done
            self._under_way -= int(done.sum())
            infos = self._tell_writers(rows, stepped)
        indices = group.after_step(slots, is_real)
        if group.real_rows is not None:
            observations, infos = self._with_placeholders(indices, observations, infos)
        return finite.step_result(group, self._for_collector(observations), rewards, done, np.zeros_like(done), infos)

    def _tell_writers(self, rows: list[int], stepped: ArrayStep) -> list[dict[str, Any]]:
        """Report each row's step to the writers, and return the infos."""
        group, logs = self._group, stepped.logs
        for row in rows if group.unplayed else ():
            group.unplayed.pop(row, None)
        if not (group.drops_infos and self._has_library_writers()):  # EnvWrapper gives arrays, and a Batch needs them
            logs = [{name: stacking.object_array(entry) for name, entry in log.items()} for log in logs]  # type: ignore[misc]
        infos = [{"log": log, "aux_info": {}, "env_id": row} for row, log in zip(rows, logs)]
        writers = [writer.on_env_step for writer in self._logger]
        for step in zip(rows, self._for_writers(stepped.observations), stepped.rewards, stepped.done, infos):
            for on_env_step in writers:
                on_env_step(*step)
        return infos

    def _with_placeholders(
        self, indices: list[int], observations: Batch | np.ndarray | None, infos: list[dict[str, Any]]
    ) -> tuple[Batch | np.ndarray, list[dict[str, Any]]]:
        """An observation and an info for each of these workers, given the real ones."""
        group, positions = self._group, itertools.count()
        shown, all_infos = [], []
        for index, is_real in zip(indices, group.real_rows):
            if is_real:
                position = next(positions)
                shown.append((observations, position))
                all_infos.append(infos[position])
            else:
                shown.append(group.start_of(index))
                # A placeholder must have the keys of the real rows, or they cannot be stacked together.
                all_infos.append({**(infos[0] if infos else {}), "env_id": index})
        return _gathered(shown), all_infos

    def _has_library_writers(self) -> bool:
        return all(is_library_code(hook) for each in self._logger for hook in (each.on_env_reset, each.on_env_step))

    def _for_writers(self, observations: Batch | np.ndarray) -> Sequence[object]:
        """Each row's observation, or None for Qlib's own writers: they ignore it, and it is slow to take apart."""
        return [None] * len(observations) if self._has_library_writers() else list(stacking.unstack(observations))

    def _for_collector(self, observations: Any) -> Any:
        if isinstance(observations, Batch) and not self._group.batches_observations:
            return stacking.object_array(stacking.unstack(observations))
        return observations

    def evaluate(self, policy: BasePolicy, may_regroup: bool) -> None:
        """Run all the initial states as a collector would, without its buffer.

        Args:
            policy: One with no memory.
            may_regroup: Whether its action in an episode is known not to depend on the other rows of a call.
        """
        policy.eval()
        with self.collector_guard(), torch.no_grad():
            if may_regroup:
                self.env.evaluate_at_once(self._group, policy, self._logger)
            observations = _observations_of(self.reset())
            while True:  # until the guard catches the end of the initial states
                observations, _, done, *_ = self.step(actions_of(policy, observations))
                if done.any():
                    observations[done] = _observations_of(self.reset(np.flatnonzero(done).tolist()))


def _observations_of(reset_result: Any) -> Any:
    return reset_result[0] if stack.has("reset_returns_info") else reset_result


def _gathered(rows: Sequence[tuple[Any, int]]) -> Batch | np.ndarray:
    """Stack observations, each of which is given as an earlier stack that holds it and its position there."""
    first, positions = rows[0][0], np.array([position for _, position in rows])
    sources = np.array([id(source) for source, _ in rows])
    in_first = sources == id(first)
    if in_first.all() and np.array_equal(positions, np.arange(len(first))):
        return first
    gathered = first[np.where(in_first, positions, 0)]
    for source in {id(source): source for source, _ in rows if source is not first}.values():
        (places,) = np.nonzero(sources == id(source))
        gathered[places] = source[positions[places]]
    return gathered
