import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from qlib.rl.order_execution.policy import DQN, PPO
from tianshou.data import Batch

from qlib_rl_compat.envs import spaces as families
from tests import task
from tests.task import MODES, Chooser, Observer, games

import gym  # isort: skip


def one_of_each(spaces):
    return spaces.Dict(
        {
            "saturated": spaces.Box(0, 255, (2000,), np.uint8),
            "flags": spaces.Box(0, 1, (2,), bool),
            "count": spaces.Discrete(9),
            "inner": spaces.Dict({"multi": spaces.MultiDiscrete([9, 9]), "bits": spaces.MultiBinary(2)}),
            "pair": spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 9, (2,))]),
            "text": spaces.Text(12, min_length=1, charset="x"),
        }
    )


def encode_each(scene):
    return {
        "saturated": np.full(2000, 255 - scene.step, np.uint8),
        "flags": np.array([True, scene.step == 1]),
        "count": scene.number,
        "inner": {"multi": np.array([scene.number, scene.step]), "bits": np.ones(2, np.int8)},
        "pair": (np.int64(scene.step), np.full(2, scene.number, np.float32)),
        "text": "x" * (1 + 2 * scene.number),
    }


class Witness(torch.nn.Module):
    output_dim = 1

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, obs):
        self.seen.extend(obs[row] for row in range(len(obs)))
        return torch.ones(len(obs), 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("spaces", "cls"), [(gym.spaces, PPO), (gymnasium.spaces, PPO), (gymnasium.spaces, DQN)])
def test_every_kind_of_space_of_either_family_reaches_the_network(mode, spaces, cls):
    witness, observer, chooser = Witness(), Observer(one_of_each(spaces), encode_each), Chooser(spaces.Discrete(3))
    policy = cls(witness, observer.observation_space, chooser.action_space, lr=0.1)
    vessel = task.make_vessel(policy, games(4), state_interpreter=observer, action_interpreter=chooser)
    task.fit(vessel, mode=mode, val_every_n_iters=1)
    assert {tuple(obs.inner.multi.tolist()) for obs in witness.seen} >= task.steps_of(games(4))
    for obs in witness.seen:
        number, step = obs.inner.multi.tolist()
        assert (obs["count"], obs.pair["0"], obs.pair["1"].tolist()) == (number, step, [number] * 2)
        assert (obs.text, obs.flags.tolist()) == ("x" * (1 + 2 * number), [True, step == 1])
        assert (obs.saturated == 255 - step).all()


class Unchecked(Observer):
    def validate(self, obs):
        pass


@pytest.mark.core
@pytest.mark.parametrize("mode", ["dummy", "shmem"])
@pytest.mark.parametrize(
    "value",
    [np.full(2, np.nan), np.full(2, 255, np.uint8), np.ones(2, bool), 7, np.float32(0.5), "text", (1, 2)],
    ids=repr,
)
def test_any_observation_is_data(mode, value):
    witness = Witness()
    recorder = task.play(
        games(3), mode, policy=task.make_policy(trunk=witness), observer=Unchecked(None, lambda _: value)
    )
    assert sorted(recorder.played) == games(3)
    for obs in witness.seen:
        np.testing.assert_array_equal(np.asarray(obs), value)


def test_a_tuple_that_ends_in_a_dict_is_not_taken_for_observation_and_info():
    space = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Dict({"step": gym.spaces.Discrete(9)})])
    witness, observer = Witness(), Observer(space, lambda scene: (scene.lamp, {"step": scene.step}))
    task.play(games(1), workers=1, policy=task.make_policy(trunk=witness), observer=observer)
    assert [(int(obs["0"]), int(obs["1"].step)) for obs in witness.seen] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.core
@pytest.mark.parametrize("cls", [PPO, DQN])
def test_a_policy_can_be_called_on_observations_alone(cls):
    assert len(task.make_policy(cls)(Batch([{"obs": np.zeros(5, np.float32)}])).act) == 1


def test_spaces_convert_both_ways():
    assert families.convert(one_of_each(gym.spaces), "gymnasium") == one_of_each(gymnasium.spaces)
    assert families.convert(one_of_each(gymnasium.spaces), "gym") == one_of_each(gym.spaces)


@pytest.mark.core
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda space: pickle.loads(pickle.dumps(space))])
def test_a_copy_of_a_used_gym_space_continues_its_random_numbers(duplicate):
    space = gym.spaces.Discrete(1000, seed=1)
    space.sample()
    twin = duplicate(space)
    assert type(twin.np_random) is type(space.np_random)
    assert [twin.sample() for _ in range(5)] == [space.sample() for _ in range(5)]
