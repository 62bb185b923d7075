"""The base of a user's simulator that steps many episodes at once. `array_env` runs it."""

from __future__ import annotations

import abc
import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from qlib_rl_compat.envs.array_env import ArrayEnvWrapper

NEEDS_BATCHED = (
    'An ArraySimulator runs only under a Trainer with finite_env_type="batched". '
    "Set that, and give the class itself, or a functools.partial of it, as simulator_fn."
)


class ArraySimulator(abc.ABC):
    """A Qlib simulator that holds many episodes, one in each row of its arrays.

    Give the class, or a ``functools.partial`` of it, as ``simulator_fn``, and set ``finite_env_type="batched"``.
    The interpreters and the reward then need a method ``on_arrays``. It takes the arguments of their ``interpret``
    or ``reward`` for many episodes, and gives a result with a row for each.

    In each method, ``rows`` is an array of the row numbers that are meant.

    Args:
        size: The number of rows, which is the trainer's ``concurrency``. Each stage makes a new simulator.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    @abc.abstractmethod
    def reset(self, rows: np.ndarray, initial_states: list[Any]) -> None:
        """Begin new episodes, and leave the other rows as they are.

        Args:
            rows: Where they begin.
            initial_states: One for each of these rows.
        """

    @abc.abstractmethod
    def step(self, rows: np.ndarray, actions: Any) -> None:
        """Take one step in each of these episodes.

        Args:
            rows: Episodes that have not ended.
            actions: What the action interpreter's ``on_arrays`` gave for them.
        """

    @abc.abstractmethod
    def get_state(self, rows: np.ndarray) -> Any:
        """Give the states of these episodes.

        Args:
            rows: The episodes that are asked for.

        Returns:
            Their states, in whatever form the ``on_arrays`` of the interpreters and the reward take.
        """

    @abc.abstractmethod
    def done(self, rows: np.ndarray) -> np.ndarray:
        """Say which of these episodes have ended.

        Args:
            rows: The episodes that have just taken a step.

        Returns:
            A boolean for each of these rows.
        """

    def log(self, name: str, values: ArrayLike, where: np.ndarray | None = None) -> None:
        """Within `step`: log a number for each row of that step, as ``env.logger.add_scalar`` does for one.

        Args:
            name: What the writers call it.
            values: One for each row of the step, or one for all.
            where: For each row of the step, whether to log it. By default all are logged.

        Raises:
            TypeError: The values are not numbers.
            ValueError: There is not one for each row, or the name has been logged in this step already.
        """
        self.env.logger.add_scalar(name, values, where=where)

    @property
    def env(self) -> ArrayEnvWrapper:
        """The environment that runs this simulator, with the ``logger``. It is set after the constructor."""
        return self._env

    @env.setter
    def env(self, env: ArrayEnvWrapper) -> None:
        from qlib.rl.utils import EnvWrapper

        if isinstance(env, EnvWrapper):  # which would call it as a simulator of one episode
            raise TypeError(NEEDS_BATCHED)
        self._env = env


def makes_array_simulator(simulator_fn: object) -> bool:
    """Whether this is a subclass of `ArraySimulator`, or a ``functools.partial`` of one."""
    while isinstance(simulator_fn, functools.partial):
        simulator_fn = simulator_fn.func
    return isinstance(simulator_fn, type) and issubclass(simulator_fn, ArraySimulator)
