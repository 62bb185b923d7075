"""The objects that a config describes, built as Qlib's own training command builds them."""

from __future__ import annotations

import abc
import contextlib
import functools
from typing import Any, Iterator

import pandas as pd
import torch
from qlib.rl.contrib.train_onpolicy import seed_everything
from qlib.utils import init_instance_by_config

from qlib_rl_compat.engine import configured
from qlib_rl_compat.engine.acting import Acting
from qlib_rl_compat.engine.baselines.base import Baseline
from qlib_rl_compat.engine.engine import Engine
from qlib_rl_compat.engine.parts import Parts
from qlib_rl_compat.engine.rollout import Decide
from qlib_rl_compat.execution.market.errors import InputError
from qlib_rl_compat.execution.project import components
from qlib_rl_compat.execution.project.folds import Fold
from qlib_rl_compat.execution.project.settings import Config
from qlib_rl_compat.execution.workflows import order_lists
from qlib_rl_compat.execution.workflows.order_lists import OrderList
from qlib_rl_compat.training import random_state


class Contestant(abc.ABC):
    """A config's simulator, interpreters, orders and baselines, seeded, with someone who decides."""

    def __init__(self, config: Config, seed: int, fold: Fold | None = None) -> None:
        seed_everything(seed)
        self.source, self.fold = config["data"]["source"], fold
        self.bar_size = config["simulator"].get("data_granularity", 1)
        self.bars_per_step = config["simulator"]["time_per_step"] // self.bar_size
        self.simulator = configured.simulator_fn(config["simulator"], self.source)
        self.parts = {name: build(config[name]) for name in ("state_interpreter", "action_interpreter")}
        """The arguments that Qlib's vessel and its backtest have in common."""
        self.baselines: list[Baseline] = []
        """Those that the config lists."""
        for each in config.get("baselines") or ():
            with same_random_state(), blaming_baseline(each["class"]):
                self.baselines.append(build(each))

    @functools.cached_property
    def engine(self) -> Engine:
        """Opens the books that the policy can be run on."""
        return Engine(self.simulator, self.parts["state_interpreter"])

    def interpreters(self) -> Parts:
        """The two interpreters, without the reward, which no score needs."""
        return Parts(self.parts["state_interpreter"], self.parts["action_interpreter"])

    @abc.abstractmethod
    def decider(self) -> Decide:
        """A function that gives each step's amounts. It may keep a memory, so it serves one book."""

    def orders(self, split: str) -> OrderList:
        """The orders of train, valid or test."""
        return self.listed(order_lists.stored(self.source, split, self.fold))

    def listed(self, table: pd.DataFrame) -> OrderList:
        """The orders in a table of Qlib's kind."""
        return OrderList(table, self.source, self.bar_size, self.engine.rules.risk_aversion)


class Agent(Contestant):
    """All the parts of a config, with its reward and its policy."""

    def __init__(self, config: Config, seed: int, fold: Fold | None = None) -> None:
        super().__init__(config, seed, fold)
        reward = config.get("reward")
        self.parts["reward"] = configured.reward(config["simulator"], build(reward)) if reward else None
        given = {"obs_space": self.parts["state_interpreter"].observation_space}
        if config.get("network"):
            given["network"] = build(config["network"], **given)
        self.policy = build(config["policy"], action_space=self.parts["action_interpreter"].action_space, **given)
        if config["runtime"].get("use_cuda"):
            try:
                self.policy.cuda()
            except (AssertionError, RuntimeError) as error:
                raise InputError(
                    f"runtime.use_cuda is true, but torch cannot use a GPU ({error}). Set it to false."
                ) from None
        self.parts["policy"] = self.policy

    def decider(self) -> Decide:
        return Acting(self.policy, self.interpreters())


def build(component: Config, **given: object) -> Any:
    """The object that a class, a module_path and kwargs describe."""
    return init_instance_by_config({**component, "kwargs": {**component.get("kwargs", {}), **given}})


@contextlib.contextmanager
def blaming_baseline(name: str) -> Iterator[None]:
    """Turn any error of the block into an InputError that names the baseline's class."""
    try:
        yield
    except Exception as error:  # A user's own class may fail in any way.
        raise InputError(
            f"baselines: {name} fails. {components.described(error)}. Mend it, or take it out of the config. "
            "A run that has begun keeps its copy of the code, and can be resumed without that baseline."
        ) from error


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
    """In the block, torch uses this many threads, or with None as many as before.

    They wait for one another after each small operation, which is very slow when a core is busy.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
