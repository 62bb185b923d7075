"""The objects that a config describes, built as Qlib's own training command builds them."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch
from qlib.rl.contrib.train_onpolicy import seed_everything
from qlib.utils import init_instance_by_config

from qlib_rl_compat.engine import configured
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project.folds import Fold
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows.order_lists import OrderList
from qlib_rl_compat.training import random_state


class Agent:
    """A config's simulator, interpreters, reward and policy, seeded."""

    def __init__(self, config: Config, seed: int, fold: Fold | None = None) -> None:
        seed_everything(seed)
        self.source, self.fold = config["data"]["source"], fold
        self.bar_size = config["simulator"].get("data_granularity", 1)
        self.bars_per_step = config["simulator"]["time_per_step"] // self.bar_size
        self.is_batched = config["env"]["parallel_mode"] == "batched"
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

    def orders(self, split: str) -> OrderList:
        """The orders of train, valid or test."""
        return OrderList(self.source, self.bar_size, split, self.fold)


def _build(component: Config, **given: object) -> Any:
    return init_instance_by_config({**component, "kwargs": {**component.get("kwargs", {}), **given}})


@contextlib.contextmanager
def same_random_state() -> Iterator[None]:
    """What the block draws does not move the global generators."""
    before = random_state.capture()
    try:
        yield
    finally:
        random_state.restore(before)


@contextlib.contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """torch's threads wait for one another after each small operation, which is very slow when a core is busy."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
