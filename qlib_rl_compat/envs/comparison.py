"""A task on arrays, run beside the same task for one episode at a time."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Optional, Tuple

import numpy as np
from qlib.rl import ActionInterpreter, Reward, StateInterpreter
from qlib.rl.utils import EnvWrapper
from tianshou.data import Batch

from qlib_rl_compat.envs import stacking
from qlib_rl_compat.envs.array_env import ArrayEnvWrapper
from qlib_rl_compat.envs.array_simulator import makes_array_simulator
from qlib_rl_compat.envs.errors import describe
from qlib_rl_compat.envs.workers.host import detached_copy

if TYPE_CHECKING:
    from qlib_rl_compat.envs.array_env import ArrayStep

Task = Tuple[Callable[..., object], StateInterpreter, ActionInterpreter, Optional[Reward]]


def compare_simulators(
    scalar: Task,
    arrays: Task,
    initial_states: Iterable[object],
    *,
    concurrency: int = 4,
    tolerance: float = 0.0,
    seed: int = 0,
    max_steps: int = 100_000,
) -> int:
    """Run two versions of a task with the same random actions, and compare each observation, reward, end and log.

    Rows are used again as their episodes end, as in training. Versions that draw random numbers can agree only
    if each episode draws from a generator that its initial state seeds.

    Args:
        scalar: ``(simulator_fn, state_interpreter, action_interpreter, reward)`` in plain Qlib.
        arrays: The same four, with an `ArraySimulator`.
        initial_states: Each is run once.
        concurrency: The number of rows.
        tolerance: How far two numbers may differ, absolutely or as a share of the scalar version's.
        seed: For drawing the actions.
        max_steps: An episode that takes more is an error.

    Returns:
        The number of steps that were compared.

    Raises:
        AssertionError: At the first difference. It names the initial state, the step, the action and both values.
        TypeError: An interpreter or the reward of `arrays` has no ``on_arrays``.
        ValueError: There is nothing to compare, the versions are in the wrong order, or an episode does not end.
    """
    if makes_array_simulator(scalar[0]) or not makes_array_simulator(arrays[0]):
        raise ValueError("Give the plain Qlib version first, and then the one whose simulator is an ArraySimulator.")
    both = _SideBySide(scalar, arrays, concurrency, tolerance, seed)
    waiting = iter(initial_states)
    compared = 0
    running = both.begin(range(concurrency), waiting)
    if not running:
        raise ValueError(
            "There is nothing to compare: give at least one initial state, and a concurrency of 1 or more."
        )
    while running:
        compared += len(running)
        ended = both.step(running, max_steps)
        going_on = [row for row in running if row not in ended]
        running = sorted(going_on + both.begin(ended, waiting))
    return compared


class _SideBySide:
    """An `ArrayEnvWrapper`, and one of Qlib's ``EnvWrapper`` for each of its rows."""

    def __init__(self, scalar: Task, arrays: Any, size: int, tolerance: float, seed: int) -> None:
        simulator_fn, state, action, reward = arrays
        self._arrays = ArrayEnvWrapper(simulator_fn, state, action, reward, size)
        self._singles = []
        for _ in range(size):
            state, action, reward = map(detached_copy, scalar[1:])
            self._singles.append(EnvWrapper(scalar[0], state, action, (), reward))
        self._actions = copy.deepcopy(scalar[2].action_space)
        self._actions.seed(seed)
        self._tolerance = tolerance

    def begin(self, free_rows: Iterable[int], waiting: Iterator[object]) -> list[int]:
        """Begin the next episodes, and return their rows."""
        states = dict(zip(free_rows, waiting))
        if states:
            observations = self._arrays.reset(np.array(list(states)), copy.deepcopy(list(states.values())))
            for position, (row, state) in enumerate(states.items()):
                single = self._singles[row]
                single.seed_iterator = iter([copy.deepcopy(state)])
                self._compare(row, "the observation", _as_stacked(single.reset()), observations[position])
        return list(states)

    def step(self, rows: list[int], max_steps: int) -> list[int]:
        """Take a step in these rows, and return those that have ended."""
        actions = stacking.stack([self._actions.sample() for _ in rows], as_batch=True)
        stepped: ArrayStep = self._arrays.step(np.array(rows), copy.deepcopy(actions))
        for position, (row, action) in enumerate(zip(rows, stacking.unstack(actions))):
            single = self._singles[row]
            observation, reward, done, info = single.step(action)
            self._compare(row, "the observation", _as_stacked(observation), stepped.observations[position])
            self._compare(row, "the reward", reward, stepped.rewards[position])
            self._compare(row, "done", done, stepped.done[position])
            logs = ({name: entry[1] for name, entry in log.items()} for log in (info["log"], stepped.logs[position]))
            self._compare(row, "the log", *logs)
            if single.status["cur_step"] >= max_steps and not done:
                state = describe(single.status["initial_state"])
                raise ValueError(f"The episode from {state} has not ended after {max_steps} steps. Raise max_steps.")
        return [row for row, done in zip(rows, stepped.done) if done]

    def _compare(self, row: int, what: str, one: object, other: object) -> None:
        difference = next(_differences(what, one, other, self._tolerance), None)
        if difference is not None:
            status = self._singles[row].status
            step, actions = status["cur_step"], status["action_history"]
            when = f"in step {step}, after the action {actions[-1]}" if step else "before the first step"
            raise AssertionError(f"The initial state {describe(status['initial_state'])} differs {when}: {difference}.")


def _as_stacked(observation: object) -> object:
    """One observation as the policy would get it."""
    return stacking.stack([observation], as_batch=True)[0]


def _differences(what: str, one: Any, other: Any, tolerance: float) -> Iterator[str]:
    """Each way in which the scalar version's value, `one`, differs from that on arrays."""
    if isinstance(one, (Mapping, Batch)) and isinstance(other, (Mapping, Batch)):
        for key in sorted({*one.keys()} ^ {*other.keys()}):
            yield f"{what} has {key!r} only {'in the scalar version' if key in one else 'on arrays'}"
        for key, part in one.items():
            yield from _differences(f"{what} {key!r}", part, other[key], tolerance)
        return
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape:
        yield f"{what} has the shape {one.shape} in the scalar version, and {other.shape} on arrays"
        return
    if {one.dtype.kind, other.dtype.kind} <= {*"biuf"}:
        agrees = np.isclose(other, one, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        agrees = np.asarray(one == other)
    for place in map(tuple, np.argwhere(~agrees)):
        at = f" at index {', '.join(map(str, place))}" if place else ""
        yield f"{what}{at} is {one.item(place)!r} in the scalar version, and {other.item(place)!r} on arrays"
