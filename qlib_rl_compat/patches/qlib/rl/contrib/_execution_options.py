"""``simulator.costs``, its objective and lots, ``trainer.minibatches`` and ``trainer.monitor`` in a YAML."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Callable

from qlib.rl.contrib import train_onpolicy as upstream
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple
from qlib.rl.trainer.callbacks import EarlyStopping

from qlib_rl_compat.engine import configured
from qlib_rl_compat.patches.qlib.rl.contrib._arguments import editing_arguments
from qlib_rl_compat.policies import episode_minibatches

if TYPE_CHECKING:
    from qlib.rl import ActionInterpreter, Reward, StateInterpreter
    from tianshou.policy import BasePolicy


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
    """A YAML that uses none of them runs as in stock Qlib."""

    def run(paid: Reward) -> None:
        configs = env_config, simulator_config, trainer_config, data_config
        original(*configs, state_interpreter, action_interpreter, policy, paid, run_training, run_backtest)

    names_simulator = any(simulator_config.get(key) is not None for key in ("costs", *configured.DESK_KEYS))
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
        changes["simulator_fn"] = configured.simulator_fn(simulator_config, data_config["source"])

    def edit_training(parts: dict[str, Any]) -> None:
        parts.update(changes)
        parts["vessel_kwargs"]["update_kwargs"].update(update)
        for callback in parts["trainer_kwargs"]["callbacks"]:
            if isinstance(callback, EarlyStopping):
                callback.monitor = configured.monitor(simulator_config, trainer_config)

    keys = "the keys for costs, minibatches and the monitor"
    with contextlib.ExitStack() as edits:
        if run_training:
            edits.enter_context(editing_arguments("train", edit_training, keys))
        if run_backtest:
            edits.enter_context(editing_arguments("backtest", lambda parts: parts.update(changes), keys))
        run(configured.reward(simulator_config, reward))
