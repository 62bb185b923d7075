"""The objects that a config describes, built as Qlib's own training command builds them."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from qlib.rl.contrib.train_onpolicy import LazyLoadDataset, seed_everything
from qlib.rl.order_execution import SingleAssetOrderExecutionSimple
from qlib.utils import init_instance_by_config

from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.settings import Config


class Agent:
    """A config's simulator, interpreters, reward and policy, seeded."""

    def __init__(self, config: Config, seed: int) -> None:
        seed_everything(seed)
        self.source = config["data"]["source"]
        self.bar_size = config["simulator"].get("data_granularity", 1)
        self.simulator = functools.partial(
            SingleAssetOrderExecutionSimple,
            data_dir=Path(self.source["feature_root_dir"]),
            feature_columns_today=self.source["feature_columns_today"],
            feature_columns_yesterday=self.source["feature_columns_yesterday"],
            data_granularity=self.bar_size,
            ticks_per_step=config["simulator"]["time_per_step"],
            vol_threshold=config["simulator"]["vol_limit"],
        )
        self.parts = {name: _build(config[name]) for name in ("state_interpreter", "action_interpreter", "reward")}
        """The arguments that Qlib's vessel and its backtest have in common."""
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

    def orders(self, split: str) -> LazyLoadDataset:
        """The orders of train, valid or test."""
        return LazyLoadDataset(
            self.source["feature_root_dir"],
            Path(self.source["order_dir"]) / split,
            self.source["default_start_time_index"] // self.bar_size,
            self.source["default_end_time_index"] // self.bar_size,
        )


def _build(component: Config, **given: object) -> Any:
    return init_instance_by_config({**component, "kwargs": {**component.get("kwargs", {}), **given}})
