"""More programs written for tianshou 0.4.10: its networks, off-policy algorithms, Batch, collector and workers."""

import itertools

import numpy as np
import torch
from qlib.rl.order_execution.policy import PPO
from qlib.rl.utils import vectorize_env
from qlib.rl.utils.finite_env import FiniteVectorEnv
from tianshou import policy as policies
from tianshou.data import Batch, Collector, PrioritizedVectorReplayBuffer, ReplayBuffer, VectorReplayBuffer, to_torch
from tianshou.env import BaseVectorEnv, DummyVectorEnv, ShmemVectorEnv, SubprocVectorEnv, VectorEnvNormObs
from tianshou.env.worker import DummyEnvWorker, SubprocEnvWorker
from tianshou.exploration import OUNoise
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import MLP, Net, Recurrent
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests import scenarios, task
from tests.scenarios import OwnAlgorithm, adam, through_trainer
from tests.task import Chooser, Observer, make_policy

import gym  # isort: skip

DIAL = gym.spaces.Box(-0.4, 2.4, (1,), np.float64)
STATES = task.games(5, lambda n: 2 + n % 3)


def dial():
    return Chooser(DIAL, lambda action: round(action.item()))


def with_optimizers(*networks):
    return [part for network in networks for part in (network, adam(network))]


def trunk(**options):
    return Net(5, hidden_sizes=[3], activation=nn.Tanh, device="cpu", **options)


def critics(count):
    return [continuous.Critic(trunk(action_shape=1, concat=True)) for _ in range(count)]


def off_policy(policy, **options):
    """Validation's reward shows how the policy acts in evaluation mode."""
    vessel = task.make_vessel(policy, STATES, task.InOrder, update_kwargs={}, **options)
    trainer = task.fit(vessel, 4, workers=1, val_every_n_iters=2)
    return policy, {**vessel.result, "validation": trainer.metrics["val/reward"]}


def make_ddpg(cls=policies.DDPGPolicy):
    actor = continuous.Actor(trunk(), (1,), (), 0.9, "cpu")
    return cls(*with_optimizers(actor, *critics(1)), 0.3, 0.8, OUNoise(sigma=0.5), False, 2, action_space=DIAL)


def make_td3():
    actor, (first, second) = continuous.Actor(trunk(), 1), critics(2)
    twins = {"critic1": first, "critic1_optim": adam(first), "critic2": second, "critic2_optim": adam(second)}
    return policies.TD3Policy(actor=actor, actor_optim=adam(actor), **twins, tau=0.2, noise_clip=0.1, action_space=DIAL)


def learnt_alpha(entropy):
    log_alpha = torch.zeros(1, requires_grad=True)
    return entropy, log_alpha, torch.optim.Adam([log_alpha], lr=0.1)


def make_sac(alpha=None):
    actor = continuous.ActorProb(trunk(), (1,), unbounded=True, conditioned_sigma=True)
    parts = with_optimizers(actor, *critics(2))
    return policies.SACPolicy(*parts, 0.2, 0.9, alpha or learnt_alpha(-1.0), action_space=DIAL)


def make_discrete_sac(alpha=None):
    networks = discrete.Actor(trunk(), 3, (), False), *(discrete.Critic(trunk(), last_size=3) for _ in range(2))
    return policies.DiscreteSACPolicy(*with_optimizers(*networks), 0.2, 0.9, alpha or learnt_alpha(0.5), False, 2)


def exploring(policy):
    policy.set_eps(0.3)
    return policy


def make_rainbow():
    heads = [{"linear_layer": discrete.NoisyLinear}] * 2
    model = Net(5, 3, [2], softmax=True, num_atoms=3, dueling_param=heads)
    return exploring(policies.RainbowPolicy(model, adam(model), 0.9, 3, 0, 3, 2, 2))


def ddpg():
    return off_policy(make_ddpg(), action_interpreter=dial())


def td3():
    return off_policy(make_td3(), action_interpreter=dial())


def sac():
    return off_policy(make_sac(), action_interpreter=dial())


def sac_fixed_alpha():
    return off_policy(make_sac(1), action_interpreter=dial())


def discrete_sac():
    return off_policy(make_discrete_sac())


def discrete_sac_fixed_alpha():
    return off_policy(make_discrete_sac(0.3))


def c51():
    model = Net(5, 3, softmax=True, num_atoms=4)
    return off_policy(exploring(policies.C51Policy(model, adam(model), 0.9, 4, -1, 3, 3, 2)))


def qrdqn():
    model = Net(5, 3, num_atoms=3)
    return off_policy(exploring(policies.QRDQNPolicy(model, adam(model), num_quantiles=3, target_update_freq=3)))


def rainbow():
    return off_policy(make_rainbow())


class Cautious(policies.DDPGPolicy):
    def forward(self, batch, state=None, model="actor", input="obs", **kwargs):
        result = super().forward(batch, state, model, input)
        result.act = result.act * (0.5 if input == "obs_next" and model == "actor_old" and "rew" in batch else 1)
        return result

    @staticmethod
    def _mse_optimizer(batch, critic, optimizer):
        batch.returns = batch.returns.clamp(max=1.2)
        return policies.DDPGPolicy._mse_optimizer(batch, critic, optimizer)

    def sync_weight(self):
        super().sync_weight()
        self.tau, self._gamma = self.tau * 2 % 1, self._gamma / 2
        self.set_exp_noise(None)


def ddpg_subclass():
    return off_policy(make_ddpg(Cautious), action_interpreter=dial())


def collect(policy, env, buffer, *amounts, **options):
    collector = Collector(policy, env, buffer, **options)
    return [collector.collect(**amount) for amount in amounts][-1]


def endless(workers=2, **options):
    states = itertools.cycle(STATES)
    return vectorize_env(lambda: task.make_env(states, **options), "dummy", workers, [])


def sac_prioritised():
    policy, buffer, env = make_discrete_sac(), PrioritizedVectorReplayBuffer(80, 2, alpha=0.6, beta=0.4), endless()
    with env.collector_guard():
        collect(policy, env, buffer, {"n_step": 30})
    return policy, [policy.update(8, buffer) for _ in range(3)][-1]


def layers_by_position():
    return through_trainer(PPO(MLP(5, 3, [4], nn.LayerNorm, nn.Tanh, "cpu"), None, Chooser.action_space, 0.02))


class OwnTrunk(nn.Linear):
    def forward(self, obs, state=None):
        return super().forward(torch.as_tensor(obs)).tanh(), state


def heads_on_own_trunk():
    shared = OwnTrunk(5, 4)
    actor = discrete.Actor(shared, 3, preprocess_net_output_dim=4)
    critic = discrete.Critic(preprocess_net=shared, preprocess_net_output_dim=4)
    return through_trainer(policies.PPOPolicy(actor, critic, adam(actor, critic), Categorical))


class Scaled(Net):
    def __init__(self):
        super().__init__(5, 0, [3], None, [nn.Sigmoid])

    def forward(self, obs, state=None, info=None):
        return super().forward(torch.as_tensor(obs, device=self.device) / 2, state)


def gaussian_nets():
    actor, critic = continuous.ActorProb(Scaled(), (1,), [2], 2.0), continuous.Critic(Scaled(), [2], "cpu")
    policy = policies.PPOPolicy(
        actor, critic, adam(actor, critic), lambda *parts: Independent(Normal(*parts), 1), action_space=DIAL
    )
    policy, result = through_trainer(policy, action_interpreter=dial())
    return policy, {**result, "bound": actor._max}


def recurrent_net():
    model = Recurrent(1, (5,), 3, "cpu", 2)
    return through_trainer(exploring(policies.DQNPolicy(model, adam(model))), update_kwargs={})


class Converting(OwnAlgorithm):
    """Uses what 0.4's Batch and buffers did."""

    def __init__(self):
        super().__init__()
        self.memory = ReplayBuffer(50)

    def forward(self, batch, state=None, **kwargs):
        assert Batch(state).is_empty() and Batch(a=Batch()).is_empty(recurse=True) and not batch.is_empty()
        return super().forward(batch)

    def learn(self, batch, **kwargs):
        for row in batch[:20]:
            self.memory.add(Batch(obs=row.obs, act=row.act, rew=row.rew, done=0, terminated=0, truncated=0))
        sample, _ = self.memory.sample(8)
        steps = Batch.cat([Batch(obs=batch.obs, inner={"rew": batch.rew}), Batch(obs=sample.obs)])
        assert steps != Batch(steps)
        assert to_torch(steps, dtype=torch.float32).inner.rew.dtype == torch.float32
        steps.to_torch(dtype=torch.float32)
        loss = (self.net(steps.obs)[0][:, 0] - steps.inner.rew).square().mean()
        self.optim.zero_grad()
        loss.backward()
        self.optim.step()
        steps.to_numpy()
        return {"loss": loss.item(), "bytes": steps.inner.rew.nbytes, "is_array": type(steps.obs) is np.ndarray}


def old_batches():
    return through_trainer(Converting())


class Looking(OwnAlgorithm):
    """Reads the previous step while it collects, and changes the observation that is stored."""

    def forward(self, batch, state=None, **kwargs):
        if self.updating:
            return super().forward(batch)
        previous = 0 if isinstance(batch.act, Batch) else batch.act + batch.rew.astype(int) + batch.done
        previous += 0 if batch.info.is_empty() else batch.info.env_id + batch.info.log.number[:, 1].astype(int)
        batch.obs = batch.obs * 2
        result = super().forward(batch)
        result.act = (result.act.numpy() + previous) % 3
        return result


def previous_step():
    return through_trainer(Looking())


def shape(obs=None, obs_next=None, rew=None, done=None, info=None, policy=None, env_id=None):
    if info is None:
        return Batch(obs=obs + 1 + env_id[:, None].astype(np.float32))
    rew += info.env_id
    return {"obs_next": obs_next * 2, "rew": rew - done, "policy": Batch(worker=env_id)}


def preprocessed():
    policy, buffer, env = make_policy(), VectorReplayBuffer(150, 3), endless(3)
    with env.collector_guard():
        amounts = {"n_step": 6}, {"n_episode": 5}, {"n_step": 9}, {"n_episode": 2}
        result = collect(policy, env, buffer, *amounts, preprocess_fn=shape)
    rows, (sample, _) = buffer[:], buffer.sample(4)
    stored = {"obs": rows.obs.sum(1), "next": rows.obs_next.sum(1), "worker": rows.policy.worker, "some": sample.rew}
    return policy, {**result, **stored, **policy.update(0, buffer, batch_size=16, repeat=1)}


def preprocessed_dicts():
    def flatten(**step):
        key = "obs_next" if "rew" in step else "obs"
        return Batch({key: Batch(step[key]).x})

    space = gym.spaces.Dict({"x": Observer.observation_space})
    policy, buffer = make_policy(), VectorReplayBuffer(60, 2)
    env = endless(observer=Observer(space, lambda scene: {"x": task.features(scene)}))
    with env.collector_guard():
        result = collect(policy, env, buffer, {"n_episode": 5}, preprocess_fn=flatten)
    return policy, {**result, "obs": buffer[:].obs.sum(1)}


def own_states():
    return task.make_env(itertools.cycle(STATES))


def train_on(env):
    policy, buffer = make_policy(max_batch_size=8), VectorReplayBuffer(90, len(env))
    for _ in range(2):
        result = {**collect(policy, env, buffer, {"n_episode": 7}), **policy.update(0, buffer, batch_size=8, repeat=1)}
    env.close()
    return policy, result


def plain_dummy():
    return train_on(VectorEnvNormObs(DummyVectorEnv([own_states] * 2)))


def plain_subproc():
    return train_on(SubprocVectorEnv([own_states] * 2))


def plain_shmem():
    space = gym.spaces.Dict({"x": Observer.observation_space})

    def make_env():
        # Made here: Qlib leaves a weak reference in an interpreter, and under spawn that cannot be pickled.
        observer = Observer(space, lambda scene: {"x": task.features(scene)})
        return task.make_env(itertools.cycle(STATES), observer=observer)

    env = ShmemVectorEnv([make_env])
    policy = make_policy()
    env.reset()
    seen = Batch(env.step(np.array([1]))[0]).x.copy()
    env.close()
    return policy, {"obs": seen}


class Doubling(DummyEnvWorker):
    def send(self, action, **kwargs):
        super().send(action, **kwargs)
        if action is not None:
            observation, reward, done, info = self.result
            self.result = observation, 2 * reward, done, info


class DoublingVectorEnv(BaseVectorEnv):
    def __init__(self, env_fns):
        super().__init__(env_fns, Doubling)


class FiniteDoubling(FiniteVectorEnv, DoublingVectorEnv):
    pass


def own_workers():
    policy, result = make_policy(), {}
    for name, cls, options in (
        ("function", FiniteVectorEnv, {"worker_fn": Doubling}),
        ("class", FiniteDoubling, {}),
        ("process", FiniteVectorEnv, {"worker_fn": lambda make: SubprocEnvWorker(make, share_memory=True)}),
    ):
        recorder = task.Recorder()
        env = cls([recorder], [lambda: task.make_env(STATES[:2]), lambda: task.make_env(STATES[2:])], **options)
        with env.collector_guard():
            Collector(policy.eval(), env).collect(n_step=1000)
        env.close()
        assert isinstance(env.workers[0], (Doubling, SubprocEnvWorker))
        result[name] = [[*game[:2], sum(paid)] for game, paid in zip(recorder.played, recorder.rewards)]
    return policy, result


SCENARIOS = {
    **scenarios.SCENARIOS,
    **{
        program.__name__: program
        for program in (
            *(ddpg, ddpg_subclass, td3, sac, sac_fixed_alpha, discrete_sac, discrete_sac_fixed_alpha, sac_prioritised),
            *(c51, qrdqn, rainbow, layers_by_position, heads_on_own_trunk, gaussian_nets, recurrent_net),
            *(old_batches, previous_step, preprocessed, preprocessed_dicts),
            *(plain_dummy, plain_subproc, plain_shmem, own_workers),
        )
    },
}
