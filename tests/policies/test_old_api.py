"""tianshou 0.4's API where no reference run can judge it: resumes, pickles, assigned methods, and errors."""

import copy
import inspect
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tianshou
import torch
from qlib.rl.order_execution.policy import DQN, PPO
from qlib.rl.trainer import Checkpoint
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.policy import BasePolicy, C51Policy, DDPGPolicy, PPOPolicy, SACPolicy
from tianshou.utils.net import common, discrete

from qlib_rl_compat import stack
from tests import task
from tests.policies import old_programs

pytestmark = pytest.mark.core
MAKERS = [old_programs.make_td3, old_programs.make_sac, old_programs.make_discrete_sac, old_programs.make_rainbow]


def fit(policy, iterations=1, **options):
    chooser = old_programs.dial() if policy.action_space else task.Chooser()
    task.fit(task.make_vessel(policy, action_interpreter=chooser, update_kwargs={}), iterations, **options)
    return task.weights(policy)


@pytest.mark.parametrize("make", MAKERS)
def test_an_off_policy_run_resumes_exactly(make):
    task.seed(0)
    unbroken = fit(make(), 3, callbacks=[Checkpoint(Path("run"), every_n_iters=1)])
    task.seed(0)
    assert torch.equal(fit(make(), 3, resume="run/001.pth"), unbroken)


@pytest.mark.parametrize("make", MAKERS)
def test_it_copies_pickles_and_acts_on_observations_alone(make):
    policy = make()
    assert b"qlib_rl_compat" not in pickle.dumps(policy)
    trained = []
    for each in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), policy):
        task.seed()
        trained.append(fit(each).tolist())
    assert trained[0] == trained[1] == trained[2]
    assert len(policy(Batch(obs=np.ones((4, 5)))).act) == 4  # as SAOEIntStrategy calls it


@pytest.mark.parametrize(
    ("make", "cls", "name"),
    [
        (old_programs.make_rainbow, C51Policy, "learn"),
        (old_programs.make_rainbow, C51Policy, "_target_dist"),
        (old_programs.make_sac, DDPGPolicy, "process_fn"),
        (old_programs.make_sac, SACPolicy, "_target_q"),
        (old_programs.make_discrete_sac, SACPolicy, "sync_weight"),
    ],
)
def test_a_method_assigned_on_a_class_runs_once(make, cls, name, monkeypatch):
    calls, original = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    fit(make())
    assert calls == [1]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="critic2"):
        SACPolicy(*old_programs.with_optimizers(*old_programs.critics(2)))
    with pytest.raises(AssertionError, match=r"log_alpha|^$"):
        old_programs.make_sac((1.0, torch.zeros(2), None))
    with pytest.raises(TypeError, match="preprocess_net_output_dim" if stack.has("keyword_policies") else None):
        discrete.Actor(torch.nn.Identity(), 3)


def test_noise_is_no_parameter_and_can_be_drawn_anew():
    model = old_programs.make_rainbow().model
    before = model.Q.model[0].eps_p.clone()
    assert not any("eps_" in name for name, _ in model.named_parameters())
    assert discrete.sample_noise(model)
    assert not torch.equal(before, model.Q.model[0].eps_p)
    assert not discrete.sample_noise(model.model)


def test_a_buffer_with_a_seed_of_its_own_keeps_it():
    options = {"random_seed": 7} if stack.has("buffer_generators") else {}
    samples = []
    for seed in (0, 1):
        buffer = ReplayBuffer(30, **options)
        Collector(task.make_policy(), task.make_env(task.games(9)), buffer).collect(n_episode=8)
        task.seed(seed)
        samples.append(buffer.sample_indices(9).tolist())
    assert (samples[0] == samples[1]) == bool(options)


@pytest.mark.parametrize("copied", [lambda buffer: buffer, copy.deepcopy])
def test_a_vector_buffer_follows_numpys_seed_and_seeds_no_generator(copied):
    buffer = VectorReplayBuffer(30, 2)
    Collector(task.make_policy(), DummyVectorEnv([old_programs.own_states] * 2), buffer).collect(n_step=20)
    assert not any("_random_state" in vars(part) for part in (buffer, *buffer.buffers))
    buffer, samples = copied(buffer), []
    for seed in (0, 1, 0):
        task.seed(seed)
        samples.append(buffer.sample_indices(9).tolist())
    assert samples[0] == samples[2] != samples[1]


def test_keywords_and_a_gymnasium_space_build_a_policy_with_04s_api():
    actor, critic = discrete.Actor(old_programs.trunk(), 3), discrete.Critic(old_programs.trunk())
    parts = {"actor": actor, "critic": critic, "optim": old_programs.adam(actor, critic)}
    policy = PPOPolicy(**parts, dist_fn=torch.distributions.Categorical, action_space=gymnasium.spaces.Discrete(3))
    vessel = task.make_vessel(policy)
    task.fit(vessel)
    assert policy._eps_clip == 0.2
    assert vessel.result["loss/clip"]


def test_a_network_made_with_keywords_has_its_device():
    assert common.Net(state_shape=(5,), hidden_sizes=[4]).device == "cpu"
    assert common.Recurrent(layer_num=1, state_shape=3, action_shape=2).device == "cpu"


@pytest.mark.parametrize("cls", [BasePolicy, PPOPolicy, SACPolicy, PPO, DQN, DQN.__base__])
def test_a_policy_class_shows_its_source(cls):
    assert inspect.getsource(cls).startswith(f"class {cls.__name__}")


def test_what_cannot_be_told_apart_is_warned_of(recwarn):
    common.Net(3, 2, [4], None, None)
    messages = " ".join(str(each.message) for each in recwarn)
    assert ("Pass activation= or norm_args=" in messages) == stack.satisfies("layer_arguments and not algorithms")


def test_tianshous_trainers_name_qlibs():
    if not stack.has("keyword_policies"):
        assert callable(tianshou.trainer.onpolicy_trainer)
        return
    from tianshou.trainer import onpolicy_trainer

    with pytest.raises(TypeError, match=r"qlib\.rl\.trainer\.Trainer"):
        onpolicy_trainer(task.make_policy())
    with pytest.raises(TypeError, match=r"qlib\.rl\.trainer\.Trainer"):
        getattr(tianshou.trainer, "OnPolicyTrainer" if stack.has("algorithms") else "OnpolicyTrainer")(
            task.make_policy(), 1
        )
