"""Run unchanged Qlib RL code on every tianshou, gym, NumPy, pandas and torch release.

There is nothing to import: a start-up hook applies the patches. `install` and `uninstall` switch them in a running
program. `ArraySimulator` and `compare_simulators` step many episodes at once, and `make_env` gives a task to another RL
library. The order-execution workflow is in `qlib_rl_compat.execution`.
"""

# This module runs at every interpreter start, so it imports nothing, not even typing.
__version__ = "0.3.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    import gymnasium
    from qlib.rl import ActionInterpreter, Reward, Simulator, StateInterpreter

_PUBLIC = {
    "FiniteVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteDummyVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteSubprocVectorEnv": "qlib.rl.utils.finite_env",
    "FiniteShmemVectorEnv": "qlib.rl.utils.finite_env",
    "ArraySimulator": "qlib_rl_compat.envs.array_simulator",
    "compare_simulators": "qlib_rl_compat.envs.comparison",
    "ProgressBar": "qlib_rl_compat.tracking.progress",
}

__all__ = ["install", "uninstall", "make_env", *_PUBLIC]


def install() -> None:
    """Apply the patches that ``QLIB_RL_COMPAT`` selects, now and as their modules are imported.

    Safe to call repeatedly, after Qlib was imported, and after an import of it failed.

    Raises:
        ValueError: ``QLIB_RL_COMPAT`` names an unknown kind of patch, or leaves out one that Qlib's trainer needs.
    """
    from qlib_rl_compat.activation import installation

    installation.install()


def uninstall() -> None:
    """Take back every patch, and patch no module that is imported later. `install` applies them again.

    Trainers, environments and simulators that were made under the patches must not be used afterwards.
    """
    from qlib_rl_compat.activation import installation

    installation.uninstall()


# Not in _PUBLIC: `help` and `import *` fetch every name, and this one's module needs an extra.
def make_env(
    simulator_fn: "Callable[[Any], Simulator]",
    state_interpreter: "StateInterpreter",
    action_interpreter: "ActionInterpreter",
    initial_states: "Sequence[Any]",
    reward: "Reward | None" = None,
) -> "gymnasium.Env":
    """Make a ``gymnasium.Env`` of a Qlib simulator, for any other RL library.

    The interpreters and the reward are copied, so one set of them can serve many environments.

    Args:
        simulator_fn: Makes a simulator from an initial state.
        state_interpreter: Turns the simulator's state into an observation.
        action_interpreter: Turns the policy's action into the simulator's.
        initial_states: A list or dataset. Each reset draws from it with replacement, so it never runs out.
        reward: Pays each step. Without one, every reward is 0.

    Returns:
        The environment. ``reset(options={"initial_state": state})`` starts it from a state of your choice.

    Raises:
        ImportError: gymnasium 0.28 or later is not installed.
        ValueError: `initial_states` is empty, or is no list or dataset.
    """
    install()
    from qlib_rl_compat.extras import import_extra

    import_extra("gymnasium", "make_env", "gymnasium>=0.28")
    from qlib_rl_compat.envs import gymnasium_env

    return gymnasium_env.make_env(simulator_fn, state_interpreter, action_interpreter, initial_states, reward)


def __getattr__(name: str) -> "Any":
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    install()
    return getattr(importlib.import_module(_PUBLIC[name]), name)


def __dir__() -> "list[str]":
    return sorted([*__all__, "__version__"])
