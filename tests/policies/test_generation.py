"""Which generation of tianshou a call speaks, and the overrides that cannot be called."""

import copy
import pickle
import threading

import gymnasium
import numpy as np
import pytest
import tianshou
import torch
from qlib.rl.order_execution.policy import PPO
from qlib.rl.utils import finite_env
from tianshou.data import AsyncCollector, Batch, Collector, ReplayBuffer, to_torch
from tianshou.env import DummyVectorEnv, SubprocVectorEnv
from tianshou.utils.net import continuous

from qlib_rl_compat import stack
from qlib_rl_compat.policies import generation
from tests import processes, task
from tests.policies import natives, old_programs
from tests.switching import switched_to

pytestmark = pytest.mark.core


def filled(cls=ReplayBuffer):
    buffer = cls(30)
    for step in range(30):
        buffer.add(Batch(obs=step, act=0, rew=0, done=False, terminated=False, truncated=False, weight=2))
    return buffer


def speaks_04():
    """What each of the ambiguous calls answers. They must agree."""
    batch = Batch(price=np.ones(2))
    answers = [batch != Batch(batch), to_torch(batch, torch.float32).price.dtype == torch.float32]
    batch.to_torch()
    answers.append(torch.is_tensor(batch.price))
    if stack.has("batch_copies"):
        answers.append("weight" not in filled()[:])
    if stack.has("buffer_generators"):
        answers.append(filled().sample_indices(20).tolist() != filled().sample_indices(20).tolist())
    (answer,) = set(answers)
    return answer


def build_native_policy():
    if stack.has("keyword_policies"):
        return natives.dqn(natives.Head(2), gymnasium.spaces.Discrete(2))


def test_a_qlib_program_speaks_04_everywhere_until_it_builds_a_native_policy():
    seen = [speaks_04(), len({Batch(), Batch()}) == 2]
    thread = threading.Thread(target=lambda: seen.append(speaks_04()))
    thread.start()
    thread.join()
    copy.deepcopy(task.make_policy())
    assert [*seen, speaks_04()] == [True] * 4
    build_native_policy()
    assert speaks_04() != stack.has("batch_copies")


def test_after_that_it_speaks_04_while_an_old_policy_runs():
    class Asking(PPO):
        def ask(self):
            return speaks_04()

    seen, policy = [], task.make_policy(Asking)
    build_native_policy()
    Collector(policy, old_programs.own_states(), None, lambda **step: seen.append(speaks_04()) or {}).collect(n_step=1)
    task.fit(task.make_vessel(policy), callbacks=[task.On(iter_end=lambda *_: seen.append(speaks_04()))])
    assert [*seen, policy.ask()] == [True] * 4


def test_a_worker_can_be_told_which_generation_to_speak():
    with generation.speaking(False):
        assert speaks_04() != stack.has("batch_copies")
    build_native_policy()
    with generation.speaking(True):
        assert speaks_04()


class Telling(gymnasium.Env):
    """Its reward is whether calls have 0.4's meaning where it runs."""

    observation_space, action_space = task.Observer.observation_space, task.Chooser.action_space

    def reset(self, **options):
        return np.zeros(5, np.float32), {}

    def step(self, action):
        return np.zeros(5, np.float32), float(speaks_04()), True, False, {}


@pytest.mark.skipif(not stack.has("batch_copies"), reason="earlier releases have one meaning for these calls")
def test_tianshous_worker_process_speaks_as_the_collector_that_steps_it():
    envs = SubprocVectorEnv([Telling])
    build_native_policy()
    for _ in range(2):
        envs.reset()
        assert envs.step(np.array([0]))[1].tolist() == [0]
        assert Collector(task.make_policy(), envs).collect(n_episode=1)["rews"].tolist() == [1]
    envs.workers[0].send(0)
    assert envs.workers[0].wait(envs.workers, 1) == envs.workers
    envs.workers[0].recv()
    envs.close()


def test_a_script_may_build_its_policy_before_it_imports_qlibs_trainer():
    code = """
        import sys
        from qlib.contrib.strategy import TopkDropoutStrategy
        import gym, torch
        from tianshou.data import Batch
        from tianshou.policy import PPOPolicy
        from tianshou.utils.net.common import Net
        from tianshou.utils.net.discrete import Actor, Critic

        print("qlib.rl.utils" in sys.modules, hasattr(Batch.to_torch, "__wrapped__"))

        def build():
            torch.manual_seed(0)
            actor, critic = Actor(Net(5, hidden_sizes=[3], device="cpu"), 3), Critic(Net(5))
            optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()])
            options = {"action_space": gym.spaces.Discrete(3), "deterministic_eval": True}
            return PPOPolicy(actor, critic, optimizer, torch.distributions.Categorical, **options)

        def trained(policy):
            task.seed()
            task.fit(task.make_vessel(policy), val_every_n_iters=1)
            return task.weights(policy)

        early = build()
        from tests import task
        print(torch.equal(trained(early), trained(build())))
    """
    assert processes.run(code).stdout.split()[-3:] == ["False", "False", "True"]


@pytest.mark.two_stacks
def test_the_default_can_be_switched_off():
    with switched_to("-old_by_default"):
        assert speaks_04() != stack.has("batch_copies")


class Forwarding:
    def __init__(self, policy):
        self._inner = policy

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def __call__(self, *args, **kwargs):
        return self._inner(*args, **kwargs)


def as_stock_pickles_it(policy):
    loaded = pickle.loads(pickle.dumps(policy))
    vars(loaded).pop("is_within_training_step", None)
    return loaded


def compiled(policy):
    return torch.compile(policy, backend="eager")


@pytest.mark.parametrize("disguise", [Forwarding, as_stock_pickles_it, *[compiled] * hasattr(torch, "compile")])
def test_a_wrapped_or_loaded_policy_trains_as_the_plain_one(disguise):
    def trained(change):
        task.seed()
        policy = change(task.make_policy())
        task.fit(task.make_vessel(policy), 2)
        return task.weights(policy)

    build_native_policy()
    assert torch.equal(trained(disguise), trained(lambda policy: policy))


def test_renamed_attributes_keep_their_old_names():
    actor, buffer = continuous.Actor(old_programs.trunk(), 1), filled()
    actor._max, buffer._index = 0, 7
    assert not actor(np.ones((2, 5)))[0].any()
    assert buffer.sample_indices(0)[0] == 7
    if stack.has("buffer_generators"):
        vars(buffer)["_index"] = vars(buffer).pop("_insertion_idx")  # as 0.4 pickles it
    assert pickle.loads(pickle.dumps(buffer)).sample_indices(0)[0] == 7


def test_modules_keep_their_old_names():
    from tianshou.data.buffer.base import ReplayBuffer as FromItsModule
    from tianshou.utils import MultipleLRSchedulers

    policy = task.make_policy(lr=0.02)
    policy.lr_scheduler = MultipleLRSchedulers(torch.optim.lr_scheduler.StepLR(policy.optim, 1, 0.5))
    task.fit(task.make_vessel(policy), 2)
    assert policy.optim.param_groups[0]["lr"] == 0.005
    assert FromItsModule is ReplayBuffer
    assert b"qlib_rl_compat" not in pickle.dumps(policy.lr_scheduler)


def collect(cls=Collector, env_class=finite_env.FiniteDummyVectorEnv):
    env = env_class([], [old_programs.own_states])
    with env.collector_guard():
        cls(task.make_policy(), env).collect(n_episode=1)


WITHOUT_PARTIAL_RESET = "collector_needs_reset" if stack.has("collector_reset_options") else ""


def mixed_into_finite(cls):
    collect(env_class=type("Finite", (finite_env.FiniteVectorEnv, cls), {}))


@pytest.mark.parametrize(
    ("base", "name", "use", "refused_where"),
    [
        *((Collector, name, collect, "collector_needs_reset") for name in ("_assign_buffer", "_reset_state")),
        (Collector, "_reset_env_with_ids", collect, WITHOUT_PARTIAL_RESET),
        (ReplayBuffer, "_add_index", filled, "buffer_generators"),
        (finite_env.FiniteDummyVectorEnv, "_get_default_obs", lambda cls: collect(env_class=cls), ""),
        (DummyVectorEnv, "step", mixed_into_finite, ""),
    ],
)
def test_an_override_is_called_or_refused_by_name(base, name, use, refused_where):
    calls = []
    cls = type("Own", (base,), {name: lambda *args: calls.append(1) or getattr(base, name)(*args)})
    if stack.satisfies(refused_where):
        with pytest.raises(TypeError, match=f"Your {name} .* would never be called"):
            use(cls)
    else:
        use(cls)
        assert calls


@pytest.mark.filterwarnings("ignore:Using async")
@pytest.mark.parametrize(
    ("use", "refused_where"),
    [
        (lambda env: AsyncCollector(task.make_policy(), DummyVectorEnv([lambda: env])), "stats_objects"),
        (lambda env: Collector(task.make_policy(), env).data, "collector_needs_reset"),
    ],
)
def test_what_a_release_cannot_do_names_one_that_can(use, refused_where):
    if stack.has(refused_where):
        with pytest.raises((TypeError, AttributeError), match='pip install "tianshou<'):
            use(old_programs.own_states())
    else:
        use(old_programs.own_states())


@pytest.mark.skipif(not stack.has("reset_returns_info"), reason="earlier releases take gym's environments")
def test_tianshous_action_wrappers_name_a_release_that_takes_gyms_environments():
    with pytest.raises(TypeError, match='pip install "tianshou<'):
        tianshou.env.ContinuousToDiscrete(old_programs.own_states(), 3)
