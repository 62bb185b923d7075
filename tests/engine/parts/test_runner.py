"""A user's own interpreters and rewards under ``batched``."""

import functools

import numpy as np
import pytest
from gym import spaces
from qlib.rl import Reward, StateInterpreter
from qlib.rl.interpreter import GymSpaceValidationError
from qlib.rl.order_execution import (
    CategoricalActionInterpreter,
    CurrentStepStateInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    SingleAssetOrderExecutionSimple,
)
from qlib.rl.order_execution.state import SAOEState
from qlib.rl.reward import RewardCombination
from qlib.utils import init_instance_by_config

from qlib_rl_compat.engine.parts.protocol import array_method
from qlib_rl_compat.execution import ArrayPAPenaltyReward, NetPAReward
from tests.engine.test_oracle import QlibsOwn, assert_same, play
from tests.patches.scenarios import order_for


def run(market, mode="batched", state=None, reward=None):
    orders = [order_for(market, stock=number % 2, day=number % 3, first=number) for number in range(5)]
    parts = state or CurrentStepStateInterpreter(4), CategoricalActionInterpreter(4, 4), reward
    return play(market, orders, *parts, 0, SingleAssetOrderExecutionSimple if mode == "batched" else QlibsOwn, mode)


class Nosy(Reward):
    """Keeps state of its own, reads the environment, changes the tables, and logs only now and then."""

    def __init__(self):
        self.calls = []

    def reward(self, state):
        assert type(state) is SAOEState
        self.calls.append(state.position)
        status, simulator = self.env.status, self.env.simulator
        if state.cur_step == 2:
            self.log("halfway", state.history_exec["ffr"].sum())
            self.env.logger.add_string("who", status["initial_state"].stock_id)
        seen = status["obs_history"][-1]["position"] + sum(status["action_history"]) + sum(status["reward_history"])
        day = state.backtest_data.get_deal_price().astype(float)
        return len(self.calls) + seen / 1e4 + status["done"] + simulator.twap_price + day[: state.cur_time].iloc[-1]


class Counting(StateInterpreter):
    observation_space = spaces.Dict({"calls": spaces.Box(0, np.inf, ()), "left": spaces.Box(0, np.inf, (2,))})
    calls = 0

    def interpret(self, state):
        self.calls += 1
        return {
            "calls": np.array(self.calls, np.float32),
            "left": np.float32([state.position, len(state.history_exec)]),
        }


@pytest.mark.core
def test_each_environment_has_its_own_copy_and_gets_what_qlib_gives(rough_market):
    rewards = RewardCombination({"own": (Nosy(), 0.5), "qlibs": (PAPenaltyReward(), 1.0)})
    for parts in ({"reward": Nosy()}, {"reward": rewards}, {"state": Counting(), "reward": PAPenaltyReward()}):
        ours, theirs = (run(rough_market, mode, **parts) for mode in ("batched", "dummy"))
        for episodes in (ours, theirs):
            assert all(step.pop("who", "S00").startswith("S00") for episode in episodes for step in episode)
        assert_same(ours, theirs)


class Doubled(ArrayPAPenaltyReward):
    def reward(self, state):
        raise AssertionError("batched has no need of this")

    def on_arrays(self, states):
        states.log("left", states.position)
        return 2 * super().on_arrays(states)


def paid(episodes):
    return np.array([step["paid"] for episode in episodes for step in episode if "paid" in step])


def test_a_method_on_arrays_is_used_until_a_subclass_overrides_the_one_for_one_order(rough_market):
    class Tripled(Doubled):
        def reward(self, state):
            return 3 * PAPenaltyReward.reward(self, state)

    plain, doubled = run(rough_market, reward=PAPenaltyReward()), run(rough_market, reward=Doubled())
    assert paid(doubled) == pytest.approx(2 * paid(plain))
    assert doubled[0][-1]["left"] == 0
    assert paid(run(rough_market, reward=Tripled())) == pytest.approx(3 * paid(plain))


def test_only_a_change_to_a_method_takes_a_part_off_the_arrays(rough_market, monkeypatch):
    class Preset(NetPAReward):
        label = "mine"

        def __init__(self):
            super().__init__(scale=0.5)

    class Unmasked(FullHistoryStateInterpreter):
        _mask_future_info = staticmethod(lambda table, now: table)

    assigned = NetPAReward()
    assigned.reward = lambda state: 0.0
    assert array_method(Preset(), "reward")
    assert not array_method(assigned, "reward")
    given = rough_market.agent()["state_interpreter"]
    assert array_method(init_instance_by_config(given), "interpret")
    assert not array_method(Unmasked(**given["kwargs"]), "interpret")
    monkeypatch.setattr(NetPAReward, "reward", functools.wraps(NetPAReward.reward)(lambda self, state: 0.0))
    assert not array_method(Preset(), "reward")


def test_a_method_on_arrays_that_would_differ_or_is_misshapen_is_named(rough_market):
    class OnlyArrays(NetPAReward):
        def on_arrays(self, states):
            return states.position

    class OneNumber(Reward):
        def on_arrays(self, states):
            return 1.0

    class Negative(Counting):
        interpret = None

        def on_arrays(self, states):
            return {"calls": -states.position, "left": np.zeros((len(states), 2))}

    with pytest.raises(ValueError, match="OnlyArrays has an on_arrays of its own, but the reward of NetPAReward"):
        run(rough_market, reward=OnlyArrays())
    with pytest.raises(ValueError, match=r"OneNumber.on_arrays gave the shape \(\)"):
        run(rough_market, reward=OneNumber())
    with pytest.raises(GymSpaceValidationError, match="Negative, under calls, is not in its space"):
        run(rough_market, state=Negative())
