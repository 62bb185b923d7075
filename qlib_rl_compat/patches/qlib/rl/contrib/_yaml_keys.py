"""The keys that this package adds to the YAML of Qlib's training command."""

from __future__ import annotations

import contextlib
import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator

from qlib.rl.contrib import train_onpolicy as upstream
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple
from qlib.rl.trainer.callbacks import EarlyStopping

from qlib_rl_compat import stack
from qlib_rl_compat.attributes import shadowing
from qlib_rl_compat.engine import from_config
from qlib_rl_compat.tracking import configured
from qlib_rl_compat.training import episode_minibatches

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, Reward, StateInterpreter
    from tianshou.policy import BasePolicy


@contextlib.contextmanager
def _editing_arguments(function: str, edit: Callable[[dict[str, Any]], None], keys: str) -> Iterator[None]:
    """Within the block, have `edit` change the keyword arguments that the command gives one of its functions.

    Args:
        function: ``train`` or ``backtest``.
        edit: Changes the arguments in place.
        keys: The YAML's keys that ask for the change, for the error.

    Raises:
        RuntimeError: The block ended without calling the function, so the keys had no effect.
    """
    original = getattr(upstream, function)
    was_called = False

    def edited(**arguments: object) -> object:
        nonlocal was_called
        was_called = True
        edit(arguments)
        return original(**arguments)

    with shadowing(upstream, function, edited):
        yield
    if not was_called:
        raise RuntimeError(
            f"This train_onpolicy does not call its `{function}` as Qlib's does, so {keys} had no effect. "
            f"Remove those keys, or use Qlib's own command: {stack.known_good_command()}"
        )


def adding_writers(config: dict[str, Any]) -> ContextManager[None]:
    """Within the block, the command trains with the config's ``trainer.loggers`` and ``trainer.callbacks`` too."""
    if not any(key in config.get("trainer", ()) for key in configured.KEYS):
        return contextlib.nullcontext()
    written = copy.deepcopy(config)  # Qlib puts the live network and spaces into the config

    def add_writers(parts: dict[str, Any]) -> None:
        options = parts["trainer_kwargs"]
        for key in configured.KEYS:
            options[key] = [*options.get(key, ()), *configured.build(written, key, Path())]

    return _editing_arguments("train", add_writers, "trainer.loggers and trainer.callbacks")


def train_and_test(
    original: Callable[..., None],
    env_config: dict[str, Any],
    simulator_config: dict[str, Any],
    trainer_config: dict[str, Any],
    data_config: dict[str, Any],
    state_interpreter: StateInterpreter,
    action_interpreter: ActionInterpreter,
    policy: BasePolicy,
    reward: Reward,
    run_training: bool,
    run_backtest: bool,
) -> None:
    """Run Qlib's function with the YAML's costs, objective, lots, ``trainer.minibatches`` and ``trainer.monitor``.

    A YAML that has none of these keys runs as in stock Qlib.
    """

    def run(paid: Reward) -> None:
        configs = env_config, simulator_config, trainer_config, data_config
        original(*configs, state_interpreter, action_interpreter, policy, paid, run_training, run_backtest)

    names_simulator = any(simulator_config.get(key) is not None for key in ("costs", *from_config.KEYS_THAT_NEED_COSTS))
    if not (names_simulator or "minibatches" in trainer_config or "monitor" in trainer_config):
        run(reward)
        return
    update = episode_minibatches.update_kwargs(trainer_config.get("minibatches", "steps"), policy)
    changes = {}
    if names_simulator:
        if upstream.SingleAssetOrderExecutionSimple is not SingleAssetOrderExecutionSimple:
            raise ValueError(
                "train_onpolicy's simulator has been replaced, so it cannot have simulator.costs, an objective or "
                "lots. Remove those keys."
            )
        changes["simulator_fn"] = from_config.simulator_fn(simulator_config, data_config["source"])

    def edit_training(parts: dict[str, Any]) -> None:
        parts.update(changes)
        parts["vessel_kwargs"]["update_kwargs"].update(update)
        for callback in parts["trainer_kwargs"]["callbacks"]:
            if isinstance(callback, EarlyStopping):
                callback.monitor = from_config.monitor(simulator_config, trainer_config)

    keys = "the keys for costs, minibatches and the monitor"
    with contextlib.ExitStack() as edits:
        if run_training:
            edits.enter_context(_editing_arguments("train", edit_training, keys))
        if run_backtest:
            edits.enter_context(_editing_arguments("backtest", lambda parts: parts.update(changes), keys))
        run(from_config.reward(simulator_config, reward))
