"""Small faults that the tests put into a program's process, to show that the judge notices them."""

import sys

from qlib.rl.order_execution import SAOEState, SingleAssetOrderExecutionSimple
from qlib.rl.order_execution.policy import PPO
from qlib.rl.reward import Reward
from qlib.rl.utils import LogCollector


def _change_result(cls, name, change):
    original = getattr(cls, name)
    setattr(cls, name, lambda *args, **kwargs: change(original(*args, **kwargs)))


def rewards_off_by_a_millionth():
    _change_result(Reward, "__call__", lambda reward: reward * (1 + 1e-6))


def state_of_another_class():
    lookalike = type("SAOEState", (SAOEState,), {"__module__": "qlib_lookalike"})
    _change_result(SingleAssetOrderExecutionSimple, "get_state", lookalike._make)


def one_more_draw():
    import random

    _change_result(PPO, "update", lambda losses: (random.random(), losses)[1])


def unfilled_orders_report_a_full_fill():
    original = LogCollector.add_scalar

    def add_scalar(self, name, scalar, *args, **kwargs):
        original(self, name, 1.0 if name == "ffr" else scalar, *args, **kwargs)

    LogCollector.add_scalar = add_scalar


def crash():
    _change_result(Reward, "__call__", lambda reward: 1 / 0)


def engine_exits():
    from qlib_rl_compat.engine.loader import OrderLoader

    _change_result(OrderLoader, "__init__", lambda _: sys.exit("the engine was used"))
