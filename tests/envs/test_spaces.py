"""A space is read once a stage, the verdict is Qlib's, and the error names the cause."""

import gym
import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qlib.rl import interpreter

from qlib_rl_compat.envs.spaces import quick_check
from tests import task

FAMILIES = [gym.spaces, gymnasium.spaces]


class Widening(task.Observer):
    """Its space grows with the steps that it has seen."""

    reads, highest = [], 2

    @property
    def observation_space(self):
        self.reads.append(self.highest)
        return gym.spaces.Box(0, self.highest, (5,))

    def interpret(self, scene):
        self.highest = max(self.highest, scene.step)
        return task.features(scene)


def test_a_space_is_read_once_a_stage_and_again_when_a_value_does_not_fit():
    Widening.reads.clear()
    task.play(task.games(3, 2), workers=1, observer=Widening())
    assert Widening.reads == [2]
    assert task.play(task.games(1, 5), workers=1, observer=Widening()).played == task.games(1, 5)
    assert Widening.reads[-1] == 5


def test_a_space_that_narrows_between_stages_is_applied():
    def narrow(trainer, vessel):
        vessel.state_interpreter.observation_space = gym.spaces.Box(0, 1, (5,))

    with pytest.raises(interpreter.GymSpaceValidationError, match="above its upper bound of 1"):
        task.fit(task.make_vessel(), 2, callbacks=[task.On(iter_end=narrow)])


def test_a_replaced_validation_is_reached_at_every_step(monkeypatch):
    seen, usual = [], interpreter._gym_space_contains
    monkeypatch.setattr(interpreter, "_gym_space_contains", lambda space, x: seen.append(x) or usual(space, x))
    task.play(task.games(1, 3), workers=1)
    assert len(seen) == 4 + 3  # observations and actions


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FAMILIES), st.lists(st.sampled_from([-1, 0, 1, 2, 3, np.nan, np.inf]), min_size=3, max_size=3))
def test_what_passes_quickly_passes_qlibs_check(spaces, numbers):
    whole = np.nan_to_num(numbers, posinf=9).astype(int)
    arrays = [np.array(numbers, np.float32), np.array(numbers), np.array(numbers[0], np.float32), whole]
    leaves = [spaces.Box(0, 2, (3,)), spaces.Box(0, 2, ()), spaces.Discrete(2), spaces.Discrete(2, start=1)]
    leaves += [spaces.Box(np.float32([0, 1, -1]), np.float32([2, np.inf, 1]))]
    for space in leaves:
        for value in (*arrays, whole[0], int(whole[0])):
            stacked, nested = np.array([value, value]), spaces.Dict({"x": space})
            verdicts = [quick_check(space).holds(value), quick_check(nested).holds({"x": value})]
            verdicts += [quick_check(space).holds_rows(stacked, 2), quick_check(nested).holds_rows({"x": stacked}, 2)]
            assert not quick_check(nested).holds({"x": value, "y": 0})
            if any(verdicts):
                interpreter._gym_space_contains(space, value)
            elif isinstance(value, np.ndarray) and value.dtype == space.dtype and hasattr(space, "low"):
                assert not space.contains(value)


@pytest.mark.parametrize("spaces", FAMILIES)
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prices": np.zeros(2)}, "under 'prices' has the type float64, and its space needs float32"),
        ({"prices": np.zeros(3, np.float32)}, "under 'prices' has the shape (3,), and its space needs (2,)"),
        ({"prices": np.float32([0, np.nan])}, "under 'prices' is NaN at index 1"),
        ({"prices": np.float32([1.5, 0])}, "under 'prices' is 1.5 at index 0, above its upper bound of 1.0"),
        ({"own": (-1,)}, "under 'own' at position 0 is -1, below its lower bound of 0"),
        ({"own": (1.0,)}, "under 'own' at position 0 has the type float, and its space needs whole numbers"),
        ({"own": ("a",)}, "under 'own' at position 0 is 'a', and its space needs numbers"),
        ({"size": 1}, "has the key 'size', which its space lacks"),
    ],
)
def test_a_rejected_value_names_the_key_and_the_cause(spaces, change, cause):
    space = spaces.Dict({"prices": spaces.Box(0, 1, (2,)), "own": spaces.Tuple([spaces.Discrete(2)])})
    with pytest.raises(interpreter.GymSpaceValidationError) as caught:
        task.Observer(space).validate({"prices": np.zeros(2, np.float32), "own": (0,), **change})
    assert cause in str(caught.value).partition("\n")[0]
