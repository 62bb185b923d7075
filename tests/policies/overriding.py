"""Programs that override every method of tianshou 0.4's classes, and count how each is called."""

import collections
import inspect

import numpy as np
from qlib.rl.order_execution.policy import PPOActor, PPOCritic
from qlib.rl.utils.finite_env import FiniteDummyVectorEnv
from tianshou import policy as policies
from tianshou.data import Collector, PrioritizedVectorReplayBuffer, ReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.utils.net.common import Net
from torch.distributions import Categorical

from tests import task
from tests.policies import old_programs as old
from tests.scenarios import adam

OF_POLICIES = """__init__ forward learn update process_fn post_process_fn map_action map_action_inverse
    exploration_noise soft_update sync_weight value_mask compute_episodic_return compute_nstep_return
    _compute_returns _target_q _target_dist compute_q_value _mse_optimizer train"""
OF_COLLECTORS = "__init__ reset reset_env reset_buffer reset_stat collect"
OF_BUFFERS = "reset add sample sample_indices unfinished_index next prev init_weight get_weight update_weight"
OF_VECTOR_ENVS = "reset step seed close _norm_obs"


def watched(cls, names, calls):
    """A subclass that counts the calls of these methods, by the number and the names of their arguments."""

    def watch(name):
        is_static = isinstance(inspect.getattr_static(cls, name), staticmethod)

        def method(*args, **kwargs):
            calls[" ".join([cls.__name__, name, str(len(args)), *sorted(kwargs)])] += 1
            return getattr(cls, name)(*args, **kwargs)

        return staticmethod(method) if is_static else method

    return type(cls.__name__, (cls,), {name: watch(name) for name in names.split() if hasattr(cls, name)})


def arguments_of_each_policy():
    actor, critic, atoms = PPOActor(task.Trunk(), 3), PPOCritic(task.Trunk()), Net(5, 3, softmax=True, num_atoms=51)
    yield "PG", (actor, adam(actor), Categorical), {}
    for name in ("A2C", "PPO"):
        yield name, (actor, critic, adam(actor, critic), Categorical), {}
    for name, model in (("DQN", actor), ("C51", atoms), ("Rainbow", atoms), ("QRDQN", Net(5, 3, num_atoms=200))):
        yield name, (model, adam(model)), {"target_update_freq": 2, "estimation_step": 2}
    for name, made in (("DDPG", old.make_ddpg()), ("TD3", old.make_td3()), ("SAC", old.make_sac())):
        parts = [part for key, part in made.named_children() if not key.endswith("_old")]
        yield name, old.with_optimizers(*parts), {"action_space": old.DIAL}
    made = old.make_discrete_sac()
    yield "DiscreteSAC", old.with_optimizers(made.actor, made.critic1, made.critic2), {}


def overridden_policies():
    calls = collections.Counter()
    for name, args, options in arguments_of_each_policy():
        policy = watched(getattr(policies, f"{name}Policy"), OF_POLICIES, calls)(*args, **options)
        env, buffer = old.own_states(), ReplayBuffer(20)
        if "action_space" in options:
            env.action_interpreter = old.dial()
        amounts = {"n_step": 3}, {"n_step": 2, "random": True}
        old.collect(policy, DummyVectorEnv([lambda env=env: env]), buffer, *amounts, exploration_noise=True)
        policy.update(0, buffer, batch_size=3, repeat=1)
    return task.Trunk(), calls


def overridden_collecting():
    calls, policy = collections.Counter(), old.make_discrete_sac()
    finite = watched(FiniteDummyVectorEnv, "reset step seed close", calls)([], [old.own_states] * 2)
    plain = watched(DummyVectorEnv, OF_VECTOR_ENVS, calls)([old.own_states] * 2)
    for inner in (finite, plain):
        env = watched(VectorEnvNormObs, OF_VECTOR_ENVS, calls)(inner)
        buffer = watched(PrioritizedVectorReplayBuffer, OF_BUFFERS, calls)(60, 2, alpha=0.5, beta=0.5)
        with finite.collector_guard():
            env.seed(3)
            collector = watched(Collector, OF_COLLECTORS, calls)(policy, env, buffer)
            collector.reset(True, {})
            collector.collect(n_episode=3, gym_reset_kwargs={})
            env.reset(id=np.array([1]))
            collector.collect(n_step=8)
        policy.update(4, buffer)
        env.close()
    return policy, calls


class Between(policies.A2CPolicy):
    """Comes between PPOPolicy and A2CPolicy in a subclass of both."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, vf_coef=3.0)


class SkippingPPO(policies.PPOPolicy, Between):
    def learn(self, batch, **kwargs):
        return super(policies.PPOPolicy, self).learn(batch, **kwargs)


def inheritance():
    actor, critic = PPOActor(task.Trunk(), 3), PPOCritic(task.Trunk())
    return old.through_trainer(SkippingPPO(actor, critic, adam(actor, critic), Categorical))


SCENARIOS = {
    **old.SCENARIOS,
    **{program.__name__: program for program in (overridden_policies, overridden_collecting, inheritance)},
}
