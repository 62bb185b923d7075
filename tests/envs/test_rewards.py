from fractions import Fraction

import numpy as np
import pytest
import torch
from qlib.rl import RewardCombination

from tests import task
from tests.task import Pay, weights


def train_with(reward, mode="dummy"):
    task.seed()
    vessel = task.make_vessel(reward=reward)
    return task.fit(vessel, mode=mode).metrics, weights(vessel.policy)


@pytest.mark.parametrize(
    "cast",
    [int, bool, Fraction, np.float32, np.array, np.atleast_2d, torch.tensor, lambda x: np.array([x]) if x else 0],
)
def test_any_one_element_number_works_as_a_float(cast):
    expected, got = train_with(Pay()), train_with(Pay(lambda scene: cast(float(scene.correct))))
    assert got[0] == expected[0]
    assert torch.equal(got[1], expected[1])


@pytest.mark.parametrize("mode", ["dummy", "subproc"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf, None, np.ones(2), torch.ones(2), "1"], ids=repr)
def test_anything_else_raises_before_the_weights_change(bad, mode):
    vessel = task.make_vessel(reward=Pay(lambda scene: bad if scene.number == 4 else 1))
    before = weights(vessel.policy)
    with pytest.raises(ValueError, match=r"Pay returned .* initial state Game\(number=4"):
        task.fit(vessel, mode=mode)
    assert torch.equal(weights(vessel.policy), before)


def test_parts_of_a_combination_can_log():
    inner = RewardCombination({"flat": (Pay(lambda scene: 2), 1)})
    metrics, _ = train_with(RewardCombination({"half": (Pay(lambda scene: 1), 0.5), "nested": (inner, 2)}))
    assert (metrics["reward"], metrics["half"], metrics["nested"]) == (13.5, 0.5, 4)
    assert metrics["number"] == metrics["number/2"] == 2.5


def test_only_the_reward_that_the_environment_pays_must_be_a_number():
    inner = Pay(lambda scene: np.array([1.0, np.nan]))
    inner.log = lambda name, value: None
    assert task.play(task.games(1, 1), reward=Pay(lambda scene: np.nansum(inner(scene)))).rewards == [(1.0,)]


@pytest.mark.parametrize(("paid", "seen"), [(1, np.int_), (1.0, np.float64), (np.float32(1), np.float32)])
def test_writers_get_the_types_that_stock_qlib_gives_them(paid, seen):
    ((reward,),) = task.play(task.games(1, 1), reward=Pay(lambda scene: paid)).rewards
    assert type(reward) is seen
