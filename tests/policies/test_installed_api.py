"""What 0.4's API was added to still serves a program written for the installed tianshou, as it does unpatched."""

import pickle
import sys
import warnings
from collections.abc import Hashable

import gymnasium
import numpy as np
import pytest
import tianshou
import torch
from tianshou.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer, to_torch
from tianshou.env import DummyVectorEnv, SubprocVectorEnv
from tianshou.utils.net import common, continuous, discrete
from torch import nn

import qlib_rl_compat
from qlib_rl_compat import stack
from qlib_rl_compat.policies import generation
from tests import task
from tests.policies import natives
from tests.policies.natives import error_of
from tests.switching import switched_to

pytestmark = pytest.mark.core
DIAL, SWITCH = gymnasium.spaces.Box(-2, 2, (1,)), gymnasium.spaces.Discrete(2)


def head(module, old_name, new_name, trunk, **options):
    return getattr(module, new_name if stack.has("algorithms") else old_name)(preprocess_net=trunk, **options)


def net(**options):
    return common.Net(state_shape=3, hidden_sizes=[4], **options)


def networks():
    made = [
        net(action_shape=2, activation=nn.Tanh, dueling_param=({}, {"linear_layer": discrete.NoisyLinear})),
        common.MLP(input_dim=3, output_dim=2),
        common.Recurrent(layer_num=1, state_shape=3, action_shape=2, hidden_layer_size=2),
        continuous.RecurrentCritic(1, 3, [0], 2 if stack.has("algorithms") else "cpu"),
        head(discrete, "Actor", "DiscreteActor", net(), action_shape=2),
        head(continuous, "ActorProb", "ContinuousActorProbabilistic", net(), action_shape=1),
    ]
    if stack.has("layer_arguments"):
        made.append(nn.Sequential(*common.miniblock(3, 2, nn.LayerNorm, (0.1,), nn.LeakyReLU, (0.3,))))
    if stack.satisfies("layer_arguments and not algorithms"):
        made.append(common.Net(3, 2, [4], nn.LayerNorm, (0.1,), nn.Tanh))
    if stack.has("algorithms"):

        class Own(continuous.Actor):
            forward = get_preprocess_net = None

        made.append(Own(4))
    report = [
        (repr(each), sorted(vars(each)), task.weights(nn.ModuleList([each, nn.ReLU(), nn.Linear(1, 1)])).tolist())
        for each in made
    ]
    kinds = [isinstance(each, continuous.Actor) for each in made]
    return report, kinds, error_of(lambda: common.Net(state_shape=3, width=2)), error_of(common.MLP)


def batches():
    batch = Batch(a=np.ones(2), b={"c": torch.ones(2)})
    converted = batch.to_torch(torch.float32), to_torch(batch, torch.float16), batch.to_numpy()
    unequal = error_of(lambda: Batch.cat([batch, Batch(a=np.ones(1))]))
    unhashable = error_of(lambda: hash(batch)) if stack.has("batch_copies") else None
    return repr((batch, converted)), batch == Batch(batch), hasattr(batch, "is_empty"), unequal, unhashable


def batches_in_a_policy():
    learner = natives.dqn(natives.Head(2), SWITCH)
    learner.__class__ = type("Own", (type(learner),), {"look": lambda self: batches()})
    return learner.look()


def off_policy_learners():
    """Each of the seven, with the installed release's networks."""
    actor = head(continuous, "Actor", "ContinuousActorDeterministic", net(), action_shape=1)
    gaussian = head(continuous, "ActorProb", "ContinuousActorProbabilistic", net(), action_shape=1, unbounded=True)
    critic = head(continuous, "Critic", "ContinuousCritic", net(action_shape=1, concat=True))
    chooser = head(discrete, "Actor", "DiscreteActor", net(), action_shape=2, softmax_output=False)
    judge = head(discrete, "Critic", "DiscreteCritic", net(), last_size=2)
    atoms, quantiles = net(action_shape=2, softmax=True, num_atoms=51), net(action_shape=2, num_atoms=200)
    if not stack.has("algorithms"):
        for name, first, second, space in (
            *(("DDPG", actor, critic, DIAL), ("TD3", actor, critic, DIAL)),
            *(("SAC", gaussian, critic, DIAL), ("DiscreteSAC", chooser, judge, SWITCH)),
        ):
            optimizers = {"actor_optim": adam(first), "critic_optim": adam(second)}
            yield getattr(tianshou.policy, f"{name}Policy")(
                actor=first, critic=second, action_space=space, **optimizers
            )
        for name, model in (("C51", atoms), ("Rainbow", atoms), ("QRDQN", quantiles)):
            yield getattr(tianshou.policy, f"{name}Policy")(model=model, optim=adam(model), action_space=SWITCH)
        return
    from tianshou.algorithm.modelfree import c51, ddpg, discrete_sac, qrdqn, rainbow, sac, td3

    factory = tianshou.algorithm.optim.AdamOptimizerFactory()
    for cls, policy, second in (
        (ddpg.DDPG, ddpg.ContinuousDeterministicPolicy(actor=actor, action_space=DIAL), critic),
        (td3.TD3, ddpg.ContinuousDeterministicPolicy(actor=actor, action_space=DIAL), critic),
        (sac.SAC, sac.SACPolicy(actor=gaussian, action_space=DIAL), critic),
        (discrete_sac.DiscreteSAC, discrete_sac.DiscreteSACPolicy(actor=chooser, action_space=SWITCH), judge),
    ):
        yield cls(policy=policy, policy_optim=factory, critic=second, critic_optim=factory)
    yield c51.C51(policy=c51.C51Policy(atoms, SWITCH), optim=factory)
    yield rainbow.RainbowDQN(policy=c51.C51Policy(atoms, SWITCH), optim=factory)
    yield qrdqn.QRDQN(policy=qrdqn.QRDQNPolicy(model=quantiles, action_space=SWITCH), optim=factory)


def adam(network):
    return torch.optim.Adam(network.parameters())


def off_policy():
    report = []
    for learner in off_policy_learners():
        envs = DummyVectorEnv([lambda: gymnasium.make("Pendulum-v1")])
        envs.reset(seed=0)
        collector = Collector(learner, envs, VectorReplayBuffer(20, 1))
        collector.reset()
        collector.policy.is_within_training_step = True
        if collector.policy.action_space is SWITCH:
            collector.policy.map_action = lambda act: act[:, None].astype(np.float32)
        collector.collect(n_step=8)
        stats = learner.update(sample_size=4, buffer=collector.buffer)
        report += [stats.get_loss_stats_dict(), task.weights(learner).tolist(), list(learner.state_dict())]
        report += [sorted(vars(learner)), sorted(vars(collector)), collector.buffer.sample_indices(5).tolist()]
    return report


def vector_envs():
    report, factories = [], [lambda: gymnasium.make("CartPole-v1")]
    for cls in (DummyVectorEnv, SubprocVectorEnv):
        envs = cls(factories)
        results = envs.reset(seed=0), envs.step(np.array([1]))
        report += [pickle.dumps(results), envs._env_fns is factories, type(getattr(envs.workers[0], "env", None))]
        report.append(envs.metadata)
        envs.close()
    return report


def preprocessing():
    calls, space = [], SWITCH
    policy = tianshou.policy.DQNPolicy(model=natives.Head(2), optim=None, action_space=space)
    envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")])
    Collector(policy, envs, preprocess_fn=lambda **step: calls.append(sorted(step)) or Batch()).collect(n_step=1)
    return calls


def greedy_or_not():
    networks = [discrete.Actor(net(), 2), discrete.Critic(net(), last_size=2), discrete.Critic(net(), last_size=2)]
    policy = tianshou.policy.DiscreteSACPolicy(*(part for each in networks for part in (each, adam(each))))
    return policy.eval()(Batch(obs=np.ones((20, 3)), info={})).act.tolist()


def trainers():
    learner = natives.dqn(natives.Head(2), SWITCH)
    collector = Collector(learner, DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")]), VectorReplayBuffer(9, 1))
    if stack.has("algorithms"):
        trainer = learner.create_trainer(tianshou.trainer.OffPolicyTrainerParams(training_collector=collector))
    else:
        trainer = tianshou.trainer.OffpolicyTrainer(learner, 1, 4, collector, step_per_epoch=4)
    return sorted(vars(trainer)), hasattr(tianshou.trainer, "onpolicy_trainer"), error_of(lambda: tianshou.trainer.x)


PROGRAMS = {
    networks: "",
    vector_envs: "reset_returns_info",
    preprocessing: "reset_returns_info and not collector_needs_reset",
    batches_in_a_policy: "batch_copies",
    off_policy: "keyword_policies",
    trainers: "keyword_policies",
}


def outcome(program):
    task.seed()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return program(), [str(each.message) for each in caught if each.category is UserWarning]


def test_it_gives_the_same_results_errors_and_warnings():
    programs = [program for program, condition in PROGRAMS.items() if stack.satisfies(condition)]
    with switched_to("off"):
        expected = {program: outcome(program) for program in programs}
    if stack.has("keyword_policies"):
        natives.dqn(natives.Head(2), SWITCH)  # which shows that this is a native program
    for program in programs:
        assert outcome(program) == expected[program], program.__name__


def buffers():
    class Dated(ReplayBuffer):
        def __init__(self, size):
            super().__init__(size)
            self.dates, self._index = [], 0

        def reset(self, keep_statistics=False):
            super().reset(keep_statistics)
            self.dates.clear()

    buffer = ReplayBuffer(4)
    for _ in range(4):
        buffer.add(Batch(obs=0, act=0, rew=np.float32(0.1), done=0, terminated=0, truncated=0, weight=2))
    return repr(buffer.sample(3)), sorted(vars(buffer)), error_of(lambda: Dated(2)), isinstance(Batch(), Hashable)


def misplaced_activation():
    return repr(common.Net(3, 2, [4], None, nn.Tanh)), hasattr(continuous.RecurrentActorProb(1, 3, [1]), "_max")


def test_beside_a_plain_backtest_nothing_changes(monkeypatch):
    """A backtest imports ``qlib.rl``, but none of its parts that use tianshou."""
    programs = [program for program, condition in PROGRAMS.items() if stack.satisfies(condition)]
    programs = [batches, buffers, *programs, *([] if stack.has("keyword_policies") else [greedy_or_not])]
    programs += [] if stack.has("algorithms") else [misplaced_activation]
    with switched_to("off"), monkeypatch.context() as patch:
        expected = {program: outcome(program) for program in programs}
        for name in list(sys.modules):
            if name.startswith(("qlib.rl.utils", "qlib.rl.trainer", "qlib.rl.order_execution", "qlib.rl.contrib")):
                patch.delitem(sys.modules, name)
        patch.delitem(sys.modules, "qlib.rl.data.native", raising=False)
        patch.delenv("QLIB_RL_COMPAT")
        qlib_rl_compat.install()
        for program in programs:
            assert outcome(program) == expected[program], program.__name__
        assert not generation.is_qlib_program()
