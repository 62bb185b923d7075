"""The objects that a config describes, built as Qlib's own training command builds them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qlib.rl.contrib.train_onpolicy import LazyLoadDataset, seed_everything
from qlib.utils import init_instance_by_config

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.qlib_data import WINDOW
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.simulation import configured
from qlib_rl_compat.execution.workflows.order_windows import WindowedOrders


class Agent:
    """A config's simulator, interpreters, reward and policy, seeded."""

    def __init__(self, config: Config, seed: int) -> None:
        seed_everything(seed)
        self.source = config["data"]["source"]
        self.bar_size = config["simulator"].get("data_granularity", 1)
        self.is_batched = config["env"]["parallel_mode"] == "batched"
        self.has_costs = config["simulator"].get("costs") is not None
        self.simulator = configured.simulator_fn(config["simulator"], self.source)
        self.parts = {name: _build(config[name]) for name in ("state_interpreter", "action_interpreter", "reward")}
        """The arguments that Qlib's vessel and its backtest have in common."""
        self.parts["reward"] = configured.reward(config["simulator"], self.parts["reward"])
        given = {"obs_space": self.parts["state_interpreter"].observation_space}
        if config.get("network"):
            given["network"] = _build(config["network"], **given)
        self.policy = _build(config["policy"], action_space=self.parts["action_interpreter"].action_space, **given)
        if config["runtime"].get("use_cuda"):
            try:
                self.policy.cuda()
            except (AssertionError, RuntimeError) as error:
                raise InputError(
                    f"runtime.use_cuda is true, but torch cannot use a GPU ({error}). Set it to false."
                ) from None
        self.parts["policy"] = self.policy

    def orders(self, split: str) -> LazyLoadDataset | WindowedOrders:
        """The orders of train, valid or test."""
        start, end = self.source["default_start_time_index"], self.source["default_end_time_index"]
        folder, size = Path(self.source["order_dir"]) / split, self.bar_size
        orders = LazyLoadDataset(self.source["feature_root_dir"], folder, start // size, end // size)
        return WindowedOrders(orders, size, start, end) if set(WINDOW) <= set(orders._order_df) else orders


def _build(component: Config, **given: object) -> Any:
    return init_instance_by_config({**component, "kwargs": {**component.get("kwargs", {}), **given}})
