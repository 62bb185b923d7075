import json
from pathlib import Path
from unittest import mock

import gym
import numpy as np
import pytest

from qlib_rl_compat import stack
from tests import scenarios, task
from tests.policies.overriding import SCENARIOS

pytestmark = pytest.mark.core
REFERENCE = json.loads((Path(__file__).parents[1] / "fixtures/reference.json").read_text())


def assert_as_reference(name, scenario):
    got, expected = scenarios.outcome(scenario), REFERENCE[name]
    np.testing.assert_allclose(got["weights"], expected["weights"], rtol=0, atol=1e-5)
    assert sorted(got["names"]) == sorted(expected["names"])
    assert got["statistics"].keys() == expected["statistics"].keys()
    for key, value in expected["statistics"].items():
        np.testing.assert_allclose(got["statistics"][key], value, rtol=0, atol=1e-5, err_msg=key)


@pytest.mark.filterwarnings("ignore:This iteration collected")
@pytest.mark.parametrize("name", SCENARIOS)
def test_weights_and_statistics_are_stock_qlibs(name):
    if name == "dqn_huber" and not stack.has("huber_loss"):
        with pytest.raises(ValueError, match=r"clip_loss_grad=True needs tianshou 0\.4\.9"):
            scenarios.dqn_huber()
    elif name == "overridden_collecting" and not stack.has("collector_reset_options"):
        with pytest.raises(TypeError, match="positional argument"):
            SCENARIOS[name]()
    elif name == "overridden_collecting" and not stack.has("gym_plain_generator"):
        # Migration lists this: old gym's own seed() keeps tianshou's workers from resetting the environment.
        with mock.patch.object(gym.Env, "seed", side_effect=NotImplementedError):
            assert_as_reference(name, SCENARIOS[name])
    else:
        assert_as_reference(name, SCENARIOS[name])


def test_an_env_with_the_new_protocol_trains_as_one_with_the_old():
    class NewStyleEnv(scenarios.OldStyleEnv):
        def reset(self, seed=None, options=None):
            return super().reset(), {}

        def step(self, action):
            observation, reward, done, info = super().step(action)
            truncated = info["TimeLimit.truncated"]
            return observation, reward, done and not truncated, truncated, {}

    assert_as_reference("own_collector", lambda: scenarios.own_collector(NewStyleEnv))


def test_ppo_learns_a_task_that_no_constant_action_solves():
    task.seed()
    states, policy = task.games(12, 4), task.make_policy(lr=0.05)
    before = np.mean(task.play(states, policy=policy).rewards)
    task.fit(task.make_vessel(policy, states, episode_per_iter=48), 5, workers=12)
    assert before < 0.7
    assert np.mean(task.play(states, policy=policy).rewards) == 1
