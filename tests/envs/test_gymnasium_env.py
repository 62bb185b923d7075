import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from qlib.rl.utils import EnvWrapper

from qlib_rl_compat import make_env
from tests.envs.test_observations import encode_each, one_of_each
from tests.task import Chooser, Game, Lamps, Observer, Pay, games

import gym  # isort: skip

SHARED = (Lamps, Observer(), Chooser(), games(5), Pay())


@pytest.mark.parametrize("nested", [False, True])
def test_it_passes_gymnasiums_checker(nested):
    observer = Observer(one_of_each(gym.spaces), encode_each) if nested else Observer()
    env = make_env(Lamps, observer, Chooser(), games(5), Pay())
    assert isinstance(env.observation_space, gymnasium.Space)
    check_env(env, skip_render_check=True)


def test_seeded_resets_repeat_and_never_run_out():
    def order(seed):
        env = make_env(*SHARED)
        return [int(env.reset(seed=None if n else seed)[0][3]) for n in range(60)]

    assert order(1) == order(1) != order(2)
    assert set(order(1)) == set(range(5))


def test_an_episode_from_a_chosen_state():
    env = make_env(*SHARED)
    env.reset(options={"initial_state": Game(7, 1)})
    _, reward, terminated, truncated, info = env.step(1)
    assert (reward, terminated, truncated, info["log"]["number"]) == (1.0, True, False, 7)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(1)


@pytest.mark.parametrize("vector", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_it_works_in_gymnasiums_vector_envs(vector):
    envs = vector([lambda: make_env(*SHARED)] * 2)
    observations, _ = envs.reset(seed=0)
    total = 0
    for _ in range(11):
        observations, rewards, *_ = envs.step(np.argmax(observations[:, :3], axis=1))
        total += rewards.sum()
    envs.close()
    assert total in (18, 22)  # gymnasium 1 spends a step on each automatic reset


@pytest.mark.parametrize("states", [[], iter(games(2))])
def test_initial_states_must_be_a_collection(states):
    with pytest.raises(ValueError, match="list or dataset that is not empty"):
        make_env(Lamps, Observer(), Chooser(), states, Pay())


def test_a_reward_must_be_an_instance():
    with pytest.raises(TypeError, match=r"Pass Pay\(\)"):
        make_env(Lamps, Observer(), Chooser(), games(2), Pay)


def test_used_components_and_logged_arrays_of_any_length():
    class Chatty(Lamps):
        def step(self, action):
            super().step(action)
            self.env.logger.add_array("fills", np.ones(1 + self.game.number))

    observer = Observer()
    EnvWrapper(Lamps, observer, Chooser(), None)
    makers = [lambda n=n: make_env(Chatty, observer, Chooser(), [Game(n)]) for n in (1, 2)]
    envs = gymnasium.vector.SyncVectorEnv(makers)
    envs.reset()
    log = envs.step(np.zeros(2, int))[-1]["log"]
    assert list(log["fills"] if isinstance(log, dict) else (each["fills"] for each in log)) == [[1] * 2, [1] * 3]


def test_a_deep_copy_plays_on_like_the_original_and_apart_from_it():
    def play_on(env):
        return [(reward, info["log"]) for _, reward, _, _, info in map(env.step, (0, 1))]

    env = make_env(Lamps, Observer(), Chooser(), games(6), Pay())
    fresh = copy.deepcopy(env)
    assert fresh.reset(seed=1)[0].tolist() == env.reset(seed=1)[0].tolist()
    env.step(2)
    assert play_on(copy.deepcopy(env)) == play_on(env)
